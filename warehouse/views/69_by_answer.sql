-- Recall and F1 for each gold answer of a fixed set, before and after steering.
CREATE OR REPLACE VIEW by_answer AS
WITH counts AS MATERIALIZED (
    FROM confusion
),

given AS (
    SELECT job, study, model, dataset, cell_id, answer, sum(baseline_replies) AS baseline_times, sum(replies) AS times
    FROM counts
    GROUP BY ALL
),

asked AS (
    SELECT
        * EXCLUDE (gold, answer, baseline_replies, replies),
        gold AS answer,
        sum(replies)::BIGINT AS size,
        sum(if(gold = counts.answer, baseline_replies, 0)) AS baseline_hits,
        sum(if(gold = counts.answer, replies, 0)) AS hits
    FROM counts
    GROUP BY ALL
)

SELECT
    asked.* EXCLUDE (baseline_hits, hits),
    100 * (baseline_hits / size) AS baseline_recall,
    100 * (hits / size) AS recall,
    200 * (baseline_hits / (size + coalesce(baseline_times, 0))) AS baseline_f1,
    200 * (hits / (size + coalesce(times, 0))) AS f1
FROM asked
LEFT JOIN given USING (job, study, model, dataset, cell_id, answer);
