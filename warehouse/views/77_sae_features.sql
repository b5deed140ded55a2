-- The features that were candidates for each SAE vector, and why each was kept or not.
CREATE OR REPLACE VIEW sae_features AS
SELECT job, study, model, concept, layer, f.feature, f.kept, anchor_share, control_share, judge, explanation, reply
FROM stored.readings
JOIN studies USING (manifest, study)
JOIN (SELECT DISTINCT * FROM stored.features WHERE feature IS NOT NULL) AS f USING (recipe)
LEFT JOIN stored.verdicts USING (verdict);
