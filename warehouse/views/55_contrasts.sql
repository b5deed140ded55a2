-- The latest bias control of each study's baseline.
CREATE OR REPLACE VIEW stored.bias_controls AS
FROM stored.offsets
QUALIFY row_number() OVER (PARTITION BY manifest, study, model, dataset ORDER BY fitted_at DESC) = 1;

-- Each chosen cell's test scores beside those of each rival that it has to beat.
CREATE OR REPLACE VIEW stored.contrasts AS
WITH pairs AS MATERIALIZED (
    SELECT
        manifest, study, model, dataset, cell, sample, input, unit, score, baseline, baseline_outcome, is_binary,
        contains(metric, ':') AS is_own,  -- a function of the user's
        metric != 'cider' AS is_bounded  -- by 0 and 1
    FROM stored.pairs
),

with_offsets AS (
    SELECT manifest, study, model, dataset, unnest(samples) AS sample, unnest(scores) AS rival_score
    FROM stored.bias_controls
)

SELECT *, 'baseline' AS rival, 0 AS rival_number, baseline AS rival_score FROM pairs

UNION ALL  -- the baseline, if its unreadable replies had been as good as the cell's
SELECT *, 'format', 0, if(baseline_outcome = 'unparsed', score, baseline) FROM pairs
QUALIFY bool_or(baseline_outcome = 'unparsed' AND score > 0) OVER (PARTITION BY manifest, study, model, dataset, cell)

UNION ALL
SELECT pairs.*, 'bias', 0, rival_score FROM pairs JOIN with_offsets USING (manifest, study, model, dataset, sample)

UNION ALL
SELECT e.*, 'random', control_position, c.score
FROM pairs AS e
JOIN stored.random_controls AS r USING (manifest, study, model, dataset, cell)
LEFT JOIN pairs AS c
    ON (c.manifest, c.study, c.cell) = (control_manifest, control_study, control_cell)
    AND (c.model, c.dataset, c.sample, c.input) = (e.model, e.dataset, e.sample, e.input);
