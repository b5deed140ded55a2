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
        s.job, s.family, s.study, s.kind, rank() OVER (PARTITION BY s.job ORDER BY s.position, p.position) AS position,
        p.model, p.dataset, p.concept, p.method,
        concat_ws(' ', p.method, p.params ->> 'shots', p.params ->> 'seed', if((p.params ->> 'length') = 'unit', '(unit)', NULL))
            AS variant,
        coalesce(r.target, p.target) AS target, r.layer, r.alpha, coalesce(r.params, p.params::JSON) AS params,
        r.cell_id, b.engine, b.dtype, p.tuned_on, p.metric, r.search, b.size, b.score AS baseline,
        r.score, r.gain, ci_low, ci_high, p_value, r.test, p_exact, p_holm, fixed, broken,
        unparsed_rate, baseline_unparsed_rate, format_gain, checkpoint, source, tuning_source,
        groups, recall, baseline_recall
    FROM stored.slots AS p
    JOIN studies AS s USING (manifest, study)
    JOIN scored AS b
        ON (b.job, b.study, b.model, b.dataset) = (s.job, s.study, p.model, p.dataset)
        AND b.split = 'test' AND b.method = 'baseline'
    LEFT JOIN results AS r
        ON (r.job, r.study, r.model, r.dataset) = (s.job, s.study, p.model, p.dataset)
        AND (r.concept, r.method) = (p.concept, p.method)
        AND (p.target IS NULL OR p.target = r.target)
        -- The span is chosen, as the layer is.
        AND (p.params IS NULL OR json_merge_patch(p.params, '{"span": null}') = json_merge_patch(r.params, '{"span": null}'))
),

-- Random vectors as long as the real one, under the same search: in a transfer, that includes the target.
controls AS (
    SELECT e.job, e.position, CASE WHEN count(c.gain) = count(*) THEN avg(c.gain) END AS control_gain
    FROM filled AS e
    JOIN filled AS c USING (job, kind, model, dataset, concept, tuned_on, engine, dtype)
    WHERE c.method = 'random' AND (kind = 'transfer' OR c.target = e.target)
        AND (c.params ->> 'length') = if(e.method IN ('probe', 'pca', 'sae'), 'unit', e.method)
        AND (c.params ->> 'operation') IS NOT DISTINCT FROM (e.params ->> 'operation')
        AND (c.params ->> 'keep_norm') IS NOT DISTINCT FROM (e.params ->> 'keep_norm')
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
    filled.* EXCLUDE (groups, recall, baseline_recall),
    tuning_score, tuning_gain, tuning_gain - gain AS "drop", control_gain, cells_tried, groups, reason,
    recall, baseline_recall
FROM filled
LEFT JOIN tuning USING (job, model, tuned_on, cell_id)
LEFT JOIN controls USING (job, position)
LEFT JOIN reasons USING (job, position)
LEFT JOIN test_use USING (job, dataset);
