-- Every cell that was ever asked for on a split: those in a manifest, and those chosen for the test split.
CREATE OR REPLACE VIEW requests AS
WITH dated AS (
    SELECT *, chosen_at = max(chosen_at) OVER (PARTITION BY manifest, study, model, dataset) AS stands
    FROM stored.selections
),

chosen AS (
    SELECT manifest, study, model, dataset, cell, selected_on, bool_or(stands) AS stands
    FROM dated
    GROUP BY ALL
),

asked AS (
    SELECT *, NULL AS selected_on, true AS stands
    FROM stored.cells
    UNION ALL
    SELECT c.* REPLACE ('test' AS split), chosen.selected_on, chosen.stands
    FROM chosen
    JOIN stored.cells AS c USING (manifest, study, model, dataset, cell)
    WHERE c.split = chosen.selected_on
)

SELECT
    job,
    printf('%016x', cell) AS cell_id,
    asked.* EXCLUDE (stands) REPLACE (params::JSON AS params),
    submitted_at,
    stands AND manifest IN (SELECT manifest FROM jobs) AS is_current
FROM asked
JOIN stored.manifests USING (manifest);
