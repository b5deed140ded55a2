-- Every result that a job is to yield, with what a sceptic would ask of it. One that is missing has NULL figures.
CREATE OR REPLACE VIEW entries AS
WITH scored AS MATERIALIZED (
    SELECT
        job, study, model, dataset, split, cell_id, method, engine, dtype, size, score,
        score - max(score) FILTER (method = 'baseline') OVER (PARTITION BY job, study, model, dataset, split) AS gain
    FROM cells
),

-- Where its layer and alpha, prompt or adapter were chosen: on train, or for an adapter on validation.
tuning AS (
    SELECT job, model, dataset AS tuned_on, cell_id, max(score) AS tuning_score, max(gain) AS tuning_gain
    FROM scored
    WHERE split = if(method = 'lora', 'validation', 'train')
    GROUP BY ALL
),

filled AS MATERIALIZED (
    SELECT
        job, family, study, kind, position, model, dataset, s.concept, s.method,
        concat_ws(' ', s.method, s.params ->> 'shots', s.params ->> 'seed', if((s.params ->> 'length') = 'unit', '(unit)', NULL))
            AS variant,
        s.target, layer, alpha, s.params,
        cell_id, s.engine, s.dtype, s.tuned_on, metric, search, b.size, b.baseline,
        score, gain, ci_low, ci_high, p_value, test, p_exact, p_holm, fixed, broken,
        unparsed_rate, baseline_unparsed_rate, format_gain, checkpoint, source, tuning_source,
        groups, recall, baseline_recall,
        p_beyond_format, bias_gain, bias_answer, p_beyond_bias, p_beyond_random,
        top_answer, top_share, baseline_top_share, looping_rate, cut_rate, side_effect, verdict, unchecked
    FROM stored.slot_cells AS s
    JOIN (SELECT job, study, model, dataset, size, score AS baseline FROM scored WHERE split = 'test' AND method = 'baseline')
        AS b USING (job, study, model, dataset)
    LEFT JOIN results USING (job, study, model, dataset, cell_id)
),

controls AS (
    SELECT r.job, r.position, CASE WHEN count(gain) = count(*) THEN avg(gain) END AS control_gain
    FROM stored.random_controls AS r
    JOIN filled AS c ON (c.job, c.position) = (r.job, control_position)
    GROUP BY ALL
),

-- A transfer is missing if the cell that it was to take over is.
reasons AS (
    SELECT e.job, e.position, min(reason) AS reason
    FROM filled AS e
    JOIN omissions AS o USING (job, model, concept, method)
    WHERE gain IS NULL AND o.dataset IN (e.dataset, e.tuned_on) AND (o.study = e.study OR kind = 'transfer')
        AND (o.params IS NULL OR json_merge_patch(o.params, '{"span": null}') = json_merge_patch(e.params, '{"span": null}'))
    GROUP BY ALL
)

SELECT
    job, family, study, kind, position, model, dataset, concept, method, variant, target, layer, alpha, params,
    cell_id, engine, dtype, tuned_on, metric, search, size, baseline, score, gain, ci_low, ci_high,
    p_value, test, p_exact, p_holm, fixed, broken, unparsed_rate, baseline_unparsed_rate, format_gain,
    checkpoint, source, tuning_source, tuning_score, tuning_gain, tuning_gain - gain AS "drop", control_gain,
    cells_tried, groups, reason, recall, baseline_recall,
    p_beyond_format, bias_gain, bias_answer, p_beyond_bias, p_beyond_random,
    top_answer, top_share, baseline_top_share, looping_rate, cut_rate, side_effect, verdict, unchecked
FROM filled
LEFT JOIN tuning USING (job, model, tuned_on, cell_id)
LEFT JOIN controls USING (job, position)
LEFT JOIN reasons USING (job, position)
LEFT JOIN test_use USING (job, dataset);
