-- For questions with a fixed set of answers: how often each answer is given to those with each gold answer.
CREATE OR REPLACE VIEW confusion AS
WITH pairs AS MATERIALIZED (
    SELECT *, 'test' AS split
    FROM stored.pairs
    QUALIFY bool_and(score - baseline IS NOT NULL) OVER (PARTITION BY manifest, study, model, dataset, cell)
),

given AS (
    SELECT manifest, study, model, dataset, split, cell, gold_label, answer, true AS is_steered FROM pairs
    UNION ALL
    SELECT manifest, study, model, dataset, split, cell, gold_label, baseline_answer, false FROM pairs
)

SELECT
    job, study, model, dataset, cell_id, concept, method, target, layer, alpha, params, gold_label AS gold, answer,
    count(*) FILTER (NOT is_steered) AS baseline_replies,
    count(*) FILTER (is_steered) AS replies
FROM given
JOIN requests USING (manifest, study, model, dataset, split, cell)
WHERE gold_label IS NOT NULL
GROUP BY ALL;
