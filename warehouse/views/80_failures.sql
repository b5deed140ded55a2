-- Samples that some cell asked for and that still have no reply.
CREATE OR REPLACE VIEW failures AS
SELECT job, model, dataset, split, sample, error, count(DISTINCT cell) AS cells
FROM stored.unanswered
JOIN stored.samples USING (input)
JOIN requests USING (manifest, model, dataset, split, cell)
WHERE is_current
GROUP BY ALL;
