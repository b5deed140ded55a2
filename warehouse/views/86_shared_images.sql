-- How many of a dataset's test images also appear in a split on which cells are chosen.
CREATE OR REPLACE VIEW shared_images AS
WITH images AS (
    SELECT job, dataset, split, unnest(images) AS image
    FROM stored.samples
    JOIN (SELECT DISTINCT job, manifest FROM studies) USING (manifest)
),

shared AS (
    SELECT job, dataset, image FROM images GROUP BY ALL HAVING bool_or(split = 'test') AND bool_or(split != 'test')
)

SELECT job, dataset, count(*) AS shared FROM shared GROUP BY ALL;
