-- Each chosen cell beside its study's baseline on every test sample. Both have the same model, engine and dtype.
CREATE OR REPLACE VIEW stored.pairs AS
WITH tested AS (
    SELECT * FROM requests WHERE is_current AND split = 'test'
),

scores AS (
    SELECT * FROM stored.scores SEMI JOIN tested USING (cell)
)

SELECT
    c.manifest, c.study, c.model, c.dataset, c.cell, b.cell AS baseline_cell, s.sample, s.input,
    steered.score, steered.outcome, unsteered.score AS baseline, unsteered.outcome AS baseline_outcome
FROM tested AS c
JOIN tested AS b USING (manifest, study, model, dataset, split, engine, dtype)
JOIN stored.samples AS s USING (manifest, model, dataset, split)
LEFT JOIN scores AS steered ON (steered.cell, steered.input, steered.rubric) = (c.cell, s.input, s.rubric)
LEFT JOIN scores AS unsteered ON (unsteered.cell, unsteered.input, unsteered.rubric) = (b.cell, s.input, s.rubric)
WHERE c.selected_on IS NOT NULL AND b.method = 'baseline';
