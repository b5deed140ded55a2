-- Each contrast added up, with a 95% interval for the gain. NULL until every sample is answered.
CREATE OR REPLACE VIEW stored.tallies AS
WITH units AS (
    SELECT
        manifest, study, model, dataset, cell, rival, rival_number, unit,
        min(sample) AS first_sample,
        bool_and(is_binary OR (is_own AND score IN (0, 1) AND rival_score IN (0, 1))) AS is_binary,
        bool_and(is_bounded) AS is_bounded,
        count(*) AS members,
        count(score - rival_score) AS paired,
        count(score) AS scored,
        count(rival_score) AS rival_scored,
        sum(score) AS points,
        sum(rival_score) AS rival_points,
        sum(score - rival_score) AS difference,
        count(*) FILTER (score > rival_score) AS fixes,
        count(*) FILTER (score < rival_score) AS breaks
    FROM stored.contrasts
    GROUP BY manifest, study, model, dataset, cell, rival, rival_number, unit
),

sums AS (
    SELECT
        manifest, study, model, dataset, cell, rival, rival_number,
        bool_and(is_binary) AS is_binary,
        bool_and(is_bounded) AS is_bounded,
        sum(paired)::BIGINT AS n,
        sum(members)::BIGINT AS size,
        count(*) AS groups,
        CASE WHEN sum(scored) = size THEN 100 * (sum(points) / size) END AS score,
        CASE WHEN sum(rival_scored) = size THEN 100 * (sum(rival_points) / size) END AS rival_score,
        CASE WHEN n = size THEN 100 * (sum(difference) / n) END AS gain,
        CASE WHEN n = size THEN sum(fixes)::BIGINT END AS fixed,
        CASE WHEN n = size THEN sum(breaks)::BIGINT END AS broken,
        CASE WHEN n = size THEN list(difference ORDER BY first_sample) END AS differences,  -- of each group
        list(members ORDER BY first_sample) AS sizes,
        count(*) FILTER (difference > 0) AS groups_up,
        count(*) FILTER (difference < 0) AS groups_down,
        -- Where all groups that moved did so by as much, counting them gives a test's answer exactly.
        bool_and(is_binary) AND count(DISTINCT abs(difference)) FILTER (difference != 0) <= 1 AS is_countable
    FROM units
    GROUP BY manifest, study, model, dataset, cell, rival, rival_number
),

-- Right or wrong: Agresti and Min's interval. It adds two groups of the mean size: half of one is fixed, half of
-- one is broken, and one is unchanged. Graded: Student's interval, with a standard error that is clustered by group.
centres AS (
    SELECT
        *,
        n / groups AS mean_size,
        if(is_binary, (fixed - broken) / (n + 2 * mean_size), gain / 100) AS centre,
        list_sum([(difference - centre * sizes[place]) ^ 2 FOR difference, place IN differences]) AS squares,
        nullif(groups - 1, 0) AS freedom
    FROM sums
),

intervals AS (
    SELECT
        *,
        -- Student's quantile, by the Cornish-Fisher series
        1.959964 + 2.372272 / freedom + 2.822499 / freedom ^ 2 + 2.555850 / freedom ^ 3 AS quantile,
        if(
            is_binary,
            1.959964 * sqrt(squares + mean_size ^ 2 * (1 + 2 * centre ^ 2)) / (n + 2 * mean_size),
            quantile * sqrt(squares * groups / freedom) / n
        ) AS half_width
    FROM centres
)

SELECT
    row_number() OVER (ORDER BY manifest, study, model, dataset, cell, rival, rival_number) AS id,
    * EXCLUDE (sizes, mean_size, centre, squares, freedom, quantile, half_width),
    100 * if(is_bounded AND centre - half_width < -1, -1, centre - half_width) AS ci_low,
    100 * if(is_bounded AND centre + half_width > 1, 1, centre + half_width) AS ci_high
FROM intervals;
