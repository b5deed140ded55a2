-- Each result on the test samples that share a value of the column that `by` names.
CREATE OR REPLACE VIEW breakdown AS
WITH asked AS (
    SELECT DISTINCT manifest, study, model, dataset, by_column FROM stored.slots WHERE by_column IS NOT NULL
),

labelled AS (
    SELECT p.*, 'test' AS split, by_column, map_extract(extra, by_column)[1] AS value
    FROM stored.pairs AS p
    JOIN asked USING (manifest, study, model, dataset)
    JOIN (FROM stored.samples WHERE split = 'test') USING (manifest, model, dataset, sample)
),

parts AS (
    SELECT
        manifest, study, model, dataset, split, cell, by_column, value,
        count(*) AS size,
        count(score - baseline) = count(*) AS is_complete,
        100 * avg(score) AS score,
        100 * avg(baseline) AS baseline,
        count(*) FILTER (labelled.score > labelled.baseline) AS fixed,
        count(*) FILTER (labelled.score < labelled.baseline) AS broken
    FROM labelled
    GROUP BY manifest, study, model, dataset, split, cell, by_column, value
)

SELECT
    job, study, model, dataset, cell_id, concept, method, target, layer, alpha, params, by_column, value, size,
    if(is_complete, parts.score, NULL) AS score,
    if(is_complete, parts.baseline, NULL) AS baseline,
    if(is_complete, parts.score - parts.baseline, NULL) AS gain,
    if(is_complete, parts.fixed, NULL) AS fixed,
    if(is_complete, parts.broken, NULL) AS broken
FROM parts
JOIN requests USING (manifest, study, model, dataset, split, cell);
