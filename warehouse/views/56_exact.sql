-- The default test: the chance of so large a gain, if each group's change were as likely to have gone the other way.
CREATE OR REPLACE VIEW stored.exact AS
WITH tallies AS MATERIALIZED (
    SELECT *, groups_up + groups_down AS changed FROM stored.tallies
),

-- Changes of unequal size: 8,192 seeded flips of the signs. One hash tosses a group's coin for 64 of them.
differences AS (
    SELECT id, generate_subscripts(differences, 1) AS place, unnest(differences) AS difference
    FROM tallies
    WHERE NOT is_countable
),

coins AS (
    SELECT place, block, md5_number_lower(place || ' ' || block) AS tosses
    FROM (SELECT DISTINCT place FROM differences WHERE difference != 0), range(128) AS blocks(block)
),

flips AS (
    SELECT id, sum(difference * ((tosses & bit) != 0)::INTEGER) AS flipped
    FROM differences JOIN coins USING (place), (SELECT 1::UBIGINT << range::UBIGINT AS bit FROM range(64))
    WHERE difference != 0
    GROUP BY id, block, bit
),

permuted AS (
    SELECT id, (1 + count(*) FILTER (flipped <= 1e-9)) / (1 + count(*)) AS share
    FROM flips
    GROUP BY id
)

SELECT
    tallies.*,
    CASE
        WHEN n < size THEN NULL
        WHEN NOT is_countable THEN coalesce(share, 1)
        -- Changes of one size: McNemar's binomial tail counts all the flips.
        ELSE least(1, list_sum([
            exp(lgamma(changed + 1) - lgamma(k + 1) - lgamma(changed - k + 1) - changed * ln(2))
            FOR k IN generate_series(groups_up, changed)
        ]))
    END AS p_exact
FROM tallies
LEFT JOIN permuted USING (id);
