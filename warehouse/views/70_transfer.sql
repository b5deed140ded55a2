-- The cross-task matrix in long form: what each concept's chosen cell gains on each dataset.
CREATE OR REPLACE VIEW transfer AS
SELECT job, study, model, method, target, dataset, concept, layer, alpha, gain, p_value, search, tuned_on, params
FROM results;
