-- Each sample's group, which is the unit of every test and interval. Questions on one image are not independent,
-- nor is a question that is asked twice.
CREATE OR REPLACE VIEW stored.sample_groups AS
SELECT
    manifest, model, dataset, split, sample,
    CASE
        WHEN group_name IS NOT NULL THEN 'group ' || group_name
        WHEN len(images) > 0 THEN 'images ' || array_to_string(list_sort(list_distinct(images)), ' ')
        ELSE 'text ' || regexp_replace(lower(question), '\s', '', 'g')
    END AS unit,
    metric IN ('choice', 'number', 'exact', 'opening', 'relaxed', 'chair') AS is_binary  -- whether a score is right or wrong
FROM stored.samples;
