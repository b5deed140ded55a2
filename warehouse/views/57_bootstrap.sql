-- Under `test: bootstrap`: how often the gain is not above zero when the groups are drawn again with replacement.
CREATE OR REPLACE VIEW stored.bootstrap AS
WITH tallies AS MATERIALIZED (
    SELECT e.*, test FROM stored.exact AS e JOIN stored.studies USING (manifest, study)
),

asked AS (
    SELECT id, is_countable, differences, groups AS n, groups_up AS fixed, groups_down AS broken
    FROM tallies
    WHERE test = 'bootstrap' AND tallies.n = size
),

-- Changes of one size need no simulation: add up the multinomial chance of drawing no more fixes than breaks.
-- Counts over six standard deviations from their mean are left out.
counts AS (
    SELECT DISTINCT n, fixed, broken, 6 * ceil(sqrt(fixed + broken))::BIGINT AS reach FROM asked WHERE is_countable
),

draws AS (
    SELECT *, unnest(generate_series(greatest(f, broken - reach), broken + reach)) AS b
    FROM (SELECT *, unnest(generate_series(greatest(0, fixed - reach), fixed + reach)) AS f FROM counts)
),

summed AS (
    SELECT
        n, fixed, broken,
        sum(exp(
            lgamma(n + 1) - lgamma(f + 1) - lgamma(b + 1) - lgamma(n - f - b + 1)
            + f * ln(greatest(fixed / n, 1e-300)) + b * ln(greatest(broken / n, 1e-300))
            + (n - f - b) * ln(greatest(1 - (fixed + broken) / n, 1e-300))
        )) AS chance
    FROM draws
    WHERE f + b <= n
    GROUP BY ALL
),

-- Changes of unequal size: 2,000 seeded resamples.
differences AS (
    SELECT id, n, generate_subscripts(differences, 1) AS place, unnest(differences) AS difference
    FROM asked
    WHERE NOT is_countable
),

picks AS (
    SELECT n, resample, 1 + (md5_number_lower(place || ' ' || resample) % n::UBIGINT)::BIGINT AS place
    FROM (SELECT DISTINCT n, place FROM differences), range(2000) AS resamples(resample)
),

gaining AS (
    SELECT id, count(*) AS resamples
    FROM (
        SELECT id FROM differences JOIN picks USING (n, place) WHERE difference != 0
        GROUP BY id, resample HAVING sum(difference) > 1e-9
    )
    GROUP BY id
)

SELECT
    tallies.* REPLACE (CASE WHEN test = 'exact' AND NOT is_countable THEN 'permutation' ELSE test END AS test),
    CASE
        WHEN test = 'exact' OR tallies.n < size THEN p_exact
        WHEN is_countable THEN least(1, coalesce(chance, 0))
        ELSE 1 - coalesce(resamples, 0) / 2001
    END AS p_value
FROM tallies
LEFT JOIN summed ON (summed.n, summed.fixed, summed.broken) = (groups, groups_up, groups_down)
LEFT JOIN gaining USING (id);
