-- A concept's tokens in its backbone, on a layer's first two principal components.
CREATE OR REPLACE VIEW projections AS
SELECT job, study, model, concept, layer, sentence, token, is_anchor, x, y
FROM stored.readings
JOIN studies USING (manifest, study)
JOIN stored.points USING (recipe, layer);
