-- How many cells, baselines aside, have ever answered any of a test split's samples: under any job, model or wording.
CREATE OR REPLACE VIEW test_use AS
WITH samples AS (
    SELECT manifest, model, dataset, input, sample, if(len(images) > 0, images, [question]) AS subject
    FROM stored.samples
    WHERE split = 'test'
),

splits AS (
    SELECT DISTINCT job, dataset, sample, subject FROM samples JOIN studies USING (manifest)
),

inputs AS (
    SELECT DISTINCT job, splits.dataset, input FROM splits JOIN samples USING (sample, subject)
)

SELECT job, dataset, count(DISTINCT cell) AS cells_tried
FROM inputs
JOIN stored.replies USING (input)
ANTI JOIN (SELECT cell FROM stored.cells WHERE method = 'baseline') USING (cell)
GROUP BY ALL;
