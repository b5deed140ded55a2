-- One row for each current cell and test sample. The score is NULL until the sample's runtime has answered.
CREATE OR REPLACE VIEW stored.test_scores AS
WITH tested AS (
    SELECT * FROM requests WHERE split = 'test' AND is_current
),

scores AS (
    SELECT * FROM stored.scores SEMI JOIN (FROM stored.samples WHERE split = 'test') USING (input)
)

SELECT
    manifest, study, model, dataset, split, cell, method, engine, dtype, selected_on,
    sample, input, runtime, outcome, score, parsed, recall, is_looping,
    metric, gold_label,
    coalesce(map_extract(answer_labels, parsed)[1], map_extract(answer_labels, lower(rtrim(parsed, '.')))[1], parsed)
        AS answer
FROM tested
JOIN stored.samples USING (manifest, model, dataset, split)
LEFT JOIN stored.test_runtimes USING (manifest, study, model, dataset, split, input, rubric)
LEFT JOIN scores USING (cell, input, rubric, runtime);
