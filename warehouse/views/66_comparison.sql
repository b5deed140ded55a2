-- Our results beside those that Gan et al. published for the same model, benchmark and method.
CREATE OR REPLACE VIEW comparison AS
SELECT
    job, paper_table, study, position, model, dataset, e.method, e.target, size,
    e.baseline, e.score, e.gain, p_value, p_holm,
    p.baseline AS published_baseline, p.score AS published_score, p.gain AS published_gain, p.starred AS published_star,
    metric, dtype
FROM entries AS e
JOIN published AS p USING (checkpoint, source, concept, method)
WHERE tuning_source = if(concept = 'counting', 'cv_count', 'cv_relation') AND (p.target IS NULL OR p.target = e.target)
QUALIFY position = min(position) OVER (PARTITION BY job, model, dataset, e.method, p.target);
