-- The score when the image is hidden after each layer. `regained` runs from 0 at the worst layer to 1 at the baseline.
-- The image is read where the curve climbs, so the layers from 10% regained to 90% are suggested for steering.
CREATE OR REPLACE VIEW knockout AS
WITH curves AS (
    SELECT *, max(score) FILTER (method = 'baseline') OVER curve AS baseline, bool_and(complete) OVER curve AS is_whole
    FROM cells
    WINDOW curve AS (PARTITION BY job, study, model, dataset, split)
),

shares AS (
    SELECT
        job, study, model, dataset, layer, n, score, baseline,
        min(score) OVER curve AS worst,
        CASE WHEN is_whole AND baseline > worst THEN (score - worst) / (baseline - worst) END AS regained
    FROM curves
    WHERE method = 'knockout'
    WINDOW curve AS (PARTITION BY job, study, model, dataset)
),

starts AS (
    SELECT *, max(layer) FILTER (regained <= 0.1) OVER (PARTITION BY job, study, model, dataset) AS first
    FROM shares
)

SELECT
    * EXCLUDE (worst, first),
    layer BETWEEN first AND coalesce(min(layer) FILTER (layer > first AND regained >= 0.9) OVER curve, layer) AS suggested
FROM starts
WINDOW curve AS (PARTITION BY job, study, model, dataset);
