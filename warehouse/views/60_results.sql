-- Each chosen cell against the baseline, paired sample by sample on the test split.
-- Figures are NULL until both have answered every sample.
CREATE OR REPLACE VIEW results AS
WITH families AS (
    -- Holm's correction runs over a table as planned, with the random controls apart.
    SELECT job, family, method = 'random' AS is_control, count(*) AS members
    FROM stored.slots JOIN studies USING (manifest, study)
    GROUP BY ALL
),

ranked AS (
    SELECT
        r.*, b.* EXCLUDE (manifest, study, model, dataset, cell), s.family, is_control,
        members + 1 - row_number() OVER (PARTITION BY r.job, s.family, is_control ORDER BY p_exact, id) AS weight
    FROM requests AS r
    JOIN stored.bootstrap AS b USING (manifest, study, model, dataset, cell)
    JOIN stored.studies AS s USING (manifest, study)
    JOIN families AS f ON (f.job, f.family, is_control) = (r.job, s.family, r.method = 'random')
    WHERE is_current AND split = 'test'
)

SELECT
    job, study, model, dataset, split,
    cell_id, concept, method, target, layer, alpha, params, engine, dtype,
    selected_on, tuned_on, search, n, score, baseline, gain, ci_low, ci_high, p_value, test, p_exact,
    CASE WHEN n = size THEN
        least(1, max(weight * p_exact) OVER (PARTITION BY job, family, is_control ORDER BY weight DESC))
    END AS p_holm,
    fixed, broken, size, unparsed_rate, baseline_unparsed_rate, format_gain, groups, recall, baseline_recall
FROM ranked;
