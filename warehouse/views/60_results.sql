-- Each chosen cell against the baseline and its controls, paired sample by sample on the test split.
-- Figures are NULL until both have answered every sample.
CREATE OR REPLACE VIEW results AS
WITH tests AS MATERIALIZED (
    FROM stored.bootstrap
),

families AS (
    -- Holm's correction runs over a table as planned, with the random controls apart.
    SELECT job, family, method = 'random' AS is_control, count(*) AS members
    FROM stored.slots JOIN studies USING (manifest, study)
    GROUP BY ALL
),

ranked AS (
    SELECT
        r.*, t.* EXCLUDE (manifest, study, model, dataset, cell), s.family, is_control,
        members + 1 - row_number() OVER (PARTITION BY r.job, s.family, is_control ORDER BY p_exact, id) AS weight
    FROM requests AS r
    JOIN tests AS t USING (manifest, study, model, dataset, cell)
    JOIN stored.studies AS s USING (manifest, study)
    JOIN families AS f ON (f.job, f.family, is_control) = (r.job, s.family, r.method = 'random')
    WHERE is_current AND split = 'test' AND rival = 'baseline'
),

controls AS (
    SELECT
        manifest, study, model, dataset, cell,
        max(gain) FILTER (rival = 'baseline') - max(gain) FILTER (rival = 'bias') AS bias_gain,
        max(p_value) FILTER (rival = 'bias') AS p_beyond_bias,
        max(p_value) FILTER (rival = 'format') AS p_format,
        -- It has to beat each random vector.
        CASE WHEN bool_and(n = size) FILTER (rival = 'random') THEN max(p_value) FILTER (rival = 'random') END
            AS p_beyond_random
    FROM tests
    GROUP BY manifest, study, model, dataset, cell
),

answer_sets AS (
    -- For samples from before format 5, only the metric can tell.
    SELECT
        manifest, model, dataset,
        bool_or(if(answer_labels IS NULL, metric IN ('choice', 'number', 'exact'), gold_label IS NOT NULL)) AS is_fixed
    FROM stored.samples
    WHERE split = 'test'
    GROUP BY ALL
),

side_effects AS (
    SELECT cell, arg_max(divergence, prompts) AS side_effect FROM stored.side_effects GROUP BY ALL
),

joined AS (
    SELECT
        *,
        CASE WHEN n = size THEN
            least(1, max(weight * p_exact) OVER (PARTITION BY job, family, is_control ORDER BY weight DESC))
        END AS p_holm,
        coalesce(p_format, p_value) AS p_beyond_format
    FROM ranked
    JOIN controls USING (manifest, study, model, dataset, cell)
    JOIN answer_sets USING (manifest, model, dataset)
    LEFT JOIN stored.rates USING (manifest, study, model, dataset, cell)
    LEFT JOIN (SELECT manifest, study, model, dataset, favoured FROM stored.bias_controls) USING (manifest, study, model, dataset)
    LEFT JOIN side_effects USING (cell)
)

SELECT
    job, study, model, dataset, split,
    cell_id, concept, method, target, layer, alpha, params, engine, dtype,
    selected_on, tuned_on, search, n, score, rival_score AS baseline, gain, ci_low, ci_high, p_value, test, p_exact, p_holm,
    fixed, broken, size, unparsed_rate, baseline_unparsed_rate, format_gain, groups, recall, baseline_recall,
    p_beyond_format, bias_gain, favoured AS bias_answer, p_beyond_bias, p_beyond_random,
    top_answer, top_share, baseline_top_share, looping_rate, cut_rate, side_effect,
    CASE
        WHEN p_holm IS NULL OR is_control THEN NULL
        WHEN p_holm >= 0.05 THEN 'no evidence'
        WHEN p_beyond_format >= 0.05 THEN 'format'
        WHEN p_beyond_bias >= 0.05 THEN 'bias'
        WHEN p_beyond_random >= 0.05 THEN 'not specific'
        ELSE 'holds'
    END AS verdict,
    CASE WHEN verdict IS NOT NULL THEN nullif(concat_ws(
        ', ',
        CASE WHEN is_fixed AND p_beyond_bias IS NULL THEN 'bias' END,
        CASE WHEN vector LIKE '%.safetensors' AND p_beyond_random IS NULL THEN 'random' END
    ), '') END AS unchecked
FROM joined;
