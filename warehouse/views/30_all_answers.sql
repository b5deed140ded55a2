-- Answers under every manifest, past and present.
CREATE OR REPLACE VIEW all_answers AS
WITH attempts AS (
    SELECT s.*, cell, reply, outcome, score, NULL AS error
    FROM stored.scores
    JOIN stored.replies USING (cell, input)
    JOIN stored.samples AS s USING (input, rubric)
    UNION ALL
    SELECT s.*, cell, NULL, 'failed', NULL, error
    FROM stored.unanswered
    JOIN stored.samples AS s USING (input)
)

SELECT
    job, study, model, dataset, split, sample,
    cell_id, concept, method, target, layer, alpha, params, engine, dtype,
    reply, outcome, score, error, question, golds[1] AS gold, golds, images,
    submitted_at, is_current
FROM attempts
JOIN requests USING (manifest, model, dataset, split, cell);
