-- What each chosen cell's test replies are like, in percent. Only those that have answered every sample are here.
CREATE OR REPLACE VIEW stored.rates AS
WITH pairs AS MATERIALIZED (
    FROM stored.pairs
),

replies AS (
    SELECT cell, input, runtime, is_cut FROM stored.supplemented SEMI JOIN pairs USING (cell, input)
),

counted AS (
    SELECT
        *,
        count(answer) OVER (PARTITION BY manifest, study, model, dataset, cell, answer) AS alike,
        count(baseline_answer) OVER (PARTITION BY manifest, study, model, dataset, cell, baseline_answer) AS baseline_alike
    FROM pairs
    LEFT JOIN replies USING (cell, input, runtime)
)

SELECT
    manifest, study, model, dataset, cell,
    100 * (count(*) FILTER (outcome = 'unparsed') / count(*)) AS unparsed_rate,
    100 * (count(*) FILTER (baseline_outcome = 'unparsed') / count(*)) AS baseline_unparsed_rate,
    100 * avg(if(baseline_outcome = 'unparsed', score, 0)) AS format_gain,
    100 * avg(recall) AS recall,
    100 * avg(baseline_recall) AS baseline_recall,
    first(answer ORDER BY alike DESC, answer) AS top_answer,
    100 * (nullif(max(alike), 0) / count(*)) AS top_share,
    100 * (nullif(max(baseline_alike), 0) / count(*)) AS baseline_top_share,
    CASE WHEN count(is_looping) = count(*) THEN 100 * avg(is_looping::INTEGER) END AS looping_rate,
    CASE WHEN count(is_cut) = count(*) AND any_value(metric) != 'likelihood' THEN 100 * avg(is_cut::INTEGER) END AS cut_rate
FROM counted
GROUP BY manifest, study, model, dataset, cell
HAVING count(score - baseline) = count(*);
