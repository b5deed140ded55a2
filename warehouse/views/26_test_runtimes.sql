-- A test sample can have replies from several runtimes: kinds of device, or versions of torch and transformers.
-- A study takes all of a sample's replies from one of them, so that no cell is paired with a baseline from another.
CREATE OR REPLACE VIEW stored.test_runtimes AS
WITH tested AS (
    SELECT manifest, study, model, dataset, split, cell, method FROM requests WHERE split = 'test' AND is_current
),

inputs AS (
    SELECT DISTINCT manifest, model, dataset, split, input, rubric FROM stored.samples WHERE split = 'test'
),

answered AS (
    SELECT
        manifest, study, model, dataset, split, input, rubric, runtime,
        bool_or(method = 'baseline') AS has_baseline,
        count(*) AS cells
    FROM tested
    JOIN inputs USING (manifest, model, dataset, split)
    JOIN stored.scores USING (cell, input, rubric)
    GROUP BY ALL
)

SELECT * EXCLUDE (has_baseline, cells)
FROM answered
QUALIFY row_number() OVER (
    PARTITION BY manifest, study, model, dataset, input, rubric ORDER BY has_baseline DESC, cells DESC, runtime
) = 1;
