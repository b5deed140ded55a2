-- Each chosen cell beside its study's baseline on every test sample. Both have the same engine, dtype and runtime.
CREATE OR REPLACE VIEW stored.pairs AS
WITH scores AS MATERIALIZED (
    FROM stored.test_scores
)

SELECT
    manifest, study, model, dataset, steered.cell, unsteered.cell AS baseline_cell, sample, input, steered.runtime,
    unit, is_binary,
    steered.score, steered.outcome, unsteered.score AS baseline, unsteered.outcome AS baseline_outcome,
    steered.recall, unsteered.recall AS baseline_recall,
    steered.metric, steered.gold_label, steered.answer, unsteered.answer AS baseline_answer, steered.is_looping
FROM (FROM scores WHERE selected_on IS NOT NULL) AS steered
JOIN (FROM scores WHERE method = 'baseline') AS unsteered
    USING (manifest, study, model, dataset, split, engine, dtype, sample, input)
JOIN stored.sample_groups USING (manifest, model, dataset, split, sample);
