-- What each steered cell gains over the baseline on the train split. A cell that is not complete has no gain.
CREATE OR REPLACE VIEW heat_map AS
SELECT
    job, study, model, dataset, cell_id, concept, method, target, layer, alpha, params, search, score,
    score - max(score) FILTER (method = 'baseline') OVER (PARTITION BY job, study, model, dataset) AS gain
FROM cells
WHERE split = 'train'
QUALIFY alpha IS NOT NULL;
