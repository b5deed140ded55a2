-- Every cell that was ever asked for on a split: those in a manifest, and those chosen since.
CREATE OR REPLACE VIEW requests AS
WITH dated AS (
    SELECT *, chosen_at = max(chosen_at) OVER (PARTITION BY manifest, study, model, dataset, split) AS stands
    FROM stored.selections
),

chosen AS (
    SELECT * EXCLUDE (chosen_at)
    FROM dated
    QUALIFY chosen_at = max(chosen_at) OVER (PARTITION BY manifest, study, model, dataset, split, cell)
),

asked AS (
    SELECT *, NULL AS selected_on, NULL AS tuned_on, true AS stands
    FROM stored.cells ANTI JOIN chosen USING (manifest, study, model, dataset, split, cell)
    UNION ALL
    SELECT * FROM chosen
)

SELECT
    m.job,
    printf('%016x', cell) AS cell_id,
    asked.* EXCLUDE (stands) REPLACE (params::JSON AS params),
    submitted_at,
    stands AND studies.manifest IS NOT NULL AS is_current
FROM asked
JOIN stored.manifests AS m USING (manifest)
LEFT JOIN studies USING (manifest, study);
