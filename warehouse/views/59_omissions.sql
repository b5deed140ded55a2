-- What the latest run of each study had to leave out, and why. The next submit tries again.
CREATE OR REPLACE VIEW omissions AS
WITH runs AS (
    SELECT manifest, started_at FROM stored.progress
    UNION
    SELECT manifest, started_at FROM stored.omissions
),

latest AS (
    SELECT manifest, max(started_at) AS started_at FROM runs GROUP BY ALL
)

SELECT DISTINCT job, study, model, dataset, concept, method, params::JSON AS params, reason
FROM stored.omissions
JOIN latest USING (manifest, started_at)
JOIN studies USING (manifest, study);
