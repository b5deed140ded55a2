-- The probability that a reply opens with each watched word, as in the colour study.
CREATE OR REPLACE VIEW probabilities AS
SELECT
    job, study, model, dataset, sample, cell_id, concept, method, target, layer, alpha, reply,
    unnest(watched) AS word,
    unnest(probabilities) AS probability
FROM (FROM stored.samples WHERE len(watched) > 0)
JOIN stored.test_runtimes USING (manifest, model, dataset, split, input, rubric)
JOIN stored.replies USING (input, runtime)
JOIN requests USING (manifest, study, model, dataset, split, cell)
WHERE is_current;
