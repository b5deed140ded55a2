-- Each chosen cell against the baseline, paired sample by sample on the test split.
-- Figures are NULL until both have answered every sample.
CREATE OR REPLACE VIEW results AS
WITH tested AS (
    SELECT * FROM requests WHERE is_current AND split = 'test'
),

scores AS (
    SELECT * FROM stored.scores SEMI JOIN tested USING (cell)
),

pairs AS (
    SELECT c.manifest, c.study, c.model, c.dataset, c.cell, steered.score, unsteered.score AS baseline
    FROM tested AS c
    JOIN tested AS b USING (manifest, study, model, dataset, split)
    JOIN stored.samples AS s USING (manifest, model, dataset, split)
    LEFT JOIN scores AS steered ON (steered.cell, steered.input, steered.rubric) = (c.cell, s.input, s.rubric)
    LEFT JOIN scores AS unsteered ON (unsteered.cell, unsteered.input, unsteered.rubric) = (b.cell, s.input, s.rubric)
    WHERE c.selected_on IS NOT NULL AND b.method = 'baseline'
),

tallies AS (
    SELECT
        manifest, study, model, dataset, cell,
        count(score - baseline) AS n,
        count(*) AS size,
        CASE WHEN count(score) = size THEN 100 * avg(score) END AS score,
        CASE WHEN count(baseline) = size THEN 100 * avg(baseline) END AS baseline,
        CASE WHEN n = size THEN count(*) FILTER (score > baseline) END AS fixed,
        CASE WHEN n = size THEN count(*) FILTER (score < baseline) END AS broken,
        bool_and(score IN (0, 1) AND baseline IN (0, 1)) AS is_binary,
        avg(score - baseline) AS difference,
        stddev_samp(score - baseline) / sqrt(n) AS standard_error
    FROM pairs
    GROUP BY manifest, study, model, dataset, cell
),

tests AS (
    SELECT
        *,
        fixed + broken AS changed,
        -- The exact sign test, which for right and wrong is McNemar's: the chance of at least this many fixes, if
        -- each change were a coin toss.
        list_sum([
            exp(lgamma(changed + 1) - lgamma(k + 1) - lgamma(changed - k + 1) - changed * ln(2))
            FOR k IN generate_series(fixed, changed)
        ]) AS tail,
        -- Agresti and Min's interval for a difference of paired proportions.
        -- Graded scores get the normal interval of the mean difference.
        if(is_binary, (fixed - broken) / (n + 2), difference) AS centre,
        1.959964 * if(is_binary, sqrt(changed + 1 - (fixed - broken) ^ 2 / (n + 2)) / (n + 2), standard_error) AS half_width
    FROM tallies
)

SELECT
    job, study, model, dataset, split,
    cell_id, concept, method, target, layer, alpha, params, engine, dtype,
    selected_on, tuned_on, search, n, score, baseline,
    CASE WHEN n = size THEN 100 * difference END AS gain,
    CASE WHEN n = size THEN 100 * if(is_binary, greatest(centre - half_width, -1), centre - half_width) END AS ci_low,
    CASE WHEN n = size THEN 100 * if(is_binary, least(centre + half_width, 1), centre + half_width) END AS ci_high,
    -- Many small gains and a few large losses are no improvement.
    CASE WHEN n = size THEN if(is_binary OR difference > 0, least(tail, 1), 1) END AS p_value,
    fixed, broken, size
FROM tested
JOIN tests USING (manifest, study, model, dataset, cell);
