-- Answers under every manifest, past and present.
CREATE OR REPLACE VIEW all_answers AS
WITH attempts AS (
    SELECT s.*, cell, runtime, reply, outcome, score, NULL AS error, logprobs, parsed, recall, is_looping, is_cut
    FROM stored.scores
    JOIN stored.supplemented USING (cell, input, runtime)
    JOIN stored.samples AS s USING (input, rubric)
    UNION ALL
    SELECT s.*, cell, NULL, NULL, 'failed', NULL, error, NULL, NULL, NULL, NULL, NULL
    FROM stored.unanswered
    JOIN stored.samples AS s USING (input)
)

SELECT
    job, study, model, dataset, split, sample,
    cell_id, concept, method, target, layer, alpha, params, engine, dtype,
    reply, outcome, score, error, question, golds[1] AS gold, golds, images,
    submitted_at,
    is_current AND coalesce(attempts.runtime = standing.runtime, true) AS is_current,
    nullif(attempts.runtime, '') AS runtime,
    logprobs, parsed, recall, system, image_files, extra, is_looping, is_cut
FROM attempts
JOIN requests USING (manifest, model, dataset, split, cell)
LEFT JOIN stored.test_runtimes AS standing USING (manifest, study, model, dataset, split, input, rubric);
