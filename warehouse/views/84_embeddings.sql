-- Each item on the first two principal axes of each similarity condition's embedding.
CREATE OR REPLACE VIEW embeddings AS
SELECT DISTINCT job, study, model, condition, position, is_main, item, kind, e.size AS size_of_item, x, y
FROM stored.standing
JOIN stored.embeddings AS e USING (analysis)
JOIN stored.fits USING (analysis, condition);
