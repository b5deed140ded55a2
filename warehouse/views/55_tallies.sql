-- The pairs of each chosen cell, added up, with a 95% interval for the gain. NULL until every sample is answered.
CREATE OR REPLACE VIEW stored.tallies AS
WITH sums AS (
    SELECT
        manifest, study, model, dataset, cell,
        count(score - baseline) AS n,
        count(*) AS size,
        CASE WHEN count(score) = size THEN 100 * avg(score) END AS score,
        CASE WHEN count(baseline) = size THEN 100 * avg(baseline) END AS baseline,
        CASE WHEN n = size THEN 100 * avg(score - baseline) END AS gain,
        CASE WHEN n = size THEN count(*) FILTER (score > baseline) END AS fixed,
        CASE WHEN n = size THEN count(*) FILTER (score < baseline) END AS broken,
        CASE WHEN n = size THEN 100 * avg((outcome = 'unparsed')::INTEGER) END AS unparsed_rate,
        CASE WHEN n = size THEN 100 * avg((baseline_outcome = 'unparsed')::INTEGER) END AS baseline_unparsed_rate,
        CASE WHEN n = size THEN 100 * avg(if(baseline_outcome = 'unparsed', score, 0)) END AS format_gain,
        CASE WHEN n = size THEN list(score - baseline ORDER BY sample) END AS differences,
        bool_and(score IN (0, 1) AND baseline IN (0, 1)) AS is_binary,
        100 * stddev_samp(score - baseline) / sqrt(n) AS standard_error
    FROM stored.pairs
    GROUP BY manifest, study, model, dataset, cell
),

intervals AS (
    SELECT
        *,
        -- Right or wrong: Agresti and Min's interval for paired proportions. Graded: Student's, whose quantile comes
        -- from the Cornish-Fisher series.
        if(is_binary, 100 * (fixed - broken) / (n + 2), gain) AS centre,
        if(
            is_binary,
            195.9964 * sqrt(fixed + broken + 1 - (fixed - broken) ^ 2 / (n + 2)) / (n + 2),
            (1.959964 + 2.372272 / (n - 1) + 2.822499 / (n - 1) ^ 2 + 2.555850 / (n - 1) ^ 3) * standard_error
        ) AS half_width
    FROM sums
)

SELECT
    row_number() OVER (ORDER BY manifest, study, model, dataset, cell) AS id,
    * EXCLUDE (standard_error, centre, half_width),
    if(is_binary AND centre - half_width < -100, -100, centre - half_width) AS ci_low,
    if(is_binary AND centre + half_width > 100, 100, centre + half_width) AS ci_high
FROM intervals;
