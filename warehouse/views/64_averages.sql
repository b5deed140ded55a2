-- Mean gains over a table's models, its datasets, or both, where `model` or `dataset` is NULL.
-- An average with any part missing is NULL.
CREATE OR REPLACE VIEW averages AS
SELECT
    job, family, tuned_on = dataset AS in_distribution, dataset, model, variant,
    CASE WHEN count(gain) = count(*) THEN avg(gain) END AS gain
FROM entries
WHERE kind IN ('transfer', 'lora')
GROUP BY job, family, in_distribution, variant, GROUPING SETS (dataset, model, ());
