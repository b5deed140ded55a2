-- The accuracy of each similarity condition on each dimension, and apart where size and kind disagree.
CREATE OR REPLACE VIEW similarity AS
WITH tested AS (
    SELECT r.*, concat_ws(' ', method, params ->> 'shots') AS variant
    FROM requests AS r JOIN studies USING (manifest, study)
    WHERE kind = 'similarity' AND split = 'test' AND is_current
),

triplets AS (
    SELECT *, count(DISTINCT golds) OVER (PARTITION BY manifest, study, model, sample) > 1 AS is_conflict
    FROM stored.samples
    JOIN (SELECT DISTINCT manifest, study, model, dataset, split FROM tested) USING (manifest, model, dataset, split)
),

tallies AS (
    SELECT
        job, study, model, dataset, method, variant, (params ->> 'shots')::INTEGER AS shots, layer, cell_id,
        manifest, count(score) AS n, count(*) AS size, count(*) FILTER (is_conflict) AS conflicts,
        CASE WHEN n = size THEN 100 * avg(score) END AS score,
        CASE WHEN n = size THEN 100 * avg(score) FILTER (is_conflict) END AS conflict_score,
        CASE WHEN n = size THEN count(*) FILTER (outcome = 'unparsed') END AS unparsed
    FROM tested
    JOIN triplets USING (manifest, study, model, dataset)
    JOIN (SELECT * EXCLUDE (method) FROM stored.test_scores) USING (manifest, study, model, dataset, cell, sample)
    GROUP BY job, study, model, dataset, method, variant, shots, layer, cell_id, manifest
)

SELECT
    * EXCLUDE (manifest),
    right(dataset, 4) AS concept,
    row_number() OVER (ORDER BY job, study, model, dataset DESC, list_position(
        ['baseline', 'neutral', 'zero_shot', 'in_context', 'task_vector', 'diff_mean', 'sae'], method), shots) AS position
FROM tallies;
