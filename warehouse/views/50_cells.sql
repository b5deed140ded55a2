-- One row for each cell and split. A cell that has not answered every sample has no score.
CREATE OR REPLACE VIEW cells AS
WITH samples AS (
    SELECT * FROM stored.samples SEMI JOIN studies USING (manifest)
),

sizes AS (
    SELECT manifest, model, dataset, split, count(*) AS size
    FROM samples
    GROUP BY ALL
),

on_tuning_splits AS (
    SELECT
        manifest, model, dataset, split, cell,
        count(*) AS n, sum(score) AS points, count(*) FILTER (outcome = 'unparsed') AS unparsed
    FROM stored.scores
    JOIN samples USING (input, rubric)
    WHERE split != 'test'
    GROUP BY ALL
),

tallies AS (
    SELECT manifest, study, model, dataset, split, cell, n, points, unparsed
    FROM on_tuning_splits
    JOIN studies USING (manifest)
    UNION ALL
    SELECT manifest, study, model, dataset, split, cell, count(score), sum(score), count(*) FILTER (outcome = 'unparsed')
    FROM stored.test_scores
    GROUP BY ALL
)

SELECT
    job, study, model, dataset, split,
    cell_id, concept, method, target, layer, alpha, params, engine, dtype,
    coalesce(n, 0) AS n,
    CASE WHEN n = size THEN 100 * points / n END AS score,
    coalesce(n = size, false) AS complete,
    size,
    coalesce(unparsed, 0) AS unparsed,
    search,
    vector
FROM requests
JOIN sizes USING (manifest, model, dataset, split)
LEFT JOIN tallies USING (manifest, study, model, dataset, split, cell)
WHERE is_current;
