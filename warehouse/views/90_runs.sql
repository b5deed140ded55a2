-- The latest snapshot of each run. One that was killed still reads "running"; `status` tells the two apart.
CREATE OR REPLACE VIEW runs AS
SELECT job, started_at, noted_at, state, answered, failed, remaining, rate, model_loads, stage, seconds_left
FROM stored.progress
JOIN stored.manifests USING (manifest)
QUALIFY noted_at = max(noted_at) OVER (PARTITION BY started_at);
