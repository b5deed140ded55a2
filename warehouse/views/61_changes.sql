-- The test samples that a chosen cell fixed or broke, with both replies.
CREATE OR REPLACE VIEW changes AS
WITH changed AS MATERIALIZED (
    SELECT *, 'test' AS split FROM stored.pairs WHERE score != baseline
),

replies AS (
    SELECT * FROM stored.replies SEMI JOIN changed USING (input)
)

SELECT
    job, study, model, dataset, cell_id, concept, method, target, layer, alpha, params,
    sample, if(score > baseline, 'fixed', 'broken') AS change, question, golds[1] AS gold, images,
    before.reply AS baseline_reply, after.reply, baseline AS baseline_score, score
FROM changed AS c
JOIN requests USING (manifest, study, model, dataset, split, cell)
JOIN stored.samples USING (manifest, model, dataset, split, sample, input)
JOIN replies AS before ON (before.cell, before.input, before.runtime) = (c.baseline_cell, c.input, c.runtime)
JOIN replies AS after ON (after.cell, after.input, after.runtime) = (c.cell, c.input, c.runtime);
