-- How many SAE features each layer nominated and kept. With none kept it has no vector; until it is judged, NULL.
CREATE OR REPLACE VIEW sae_layers AS
WITH counts AS (
    SELECT recipe, count(DISTINCT feature) AS candidates, count(DISTINCT feature) FILTER (kept) AS kept
    FROM stored.features
    GROUP BY ALL
)

SELECT job, study, model, concept, layer, candidates, kept
FROM stored.readings
JOIN studies USING (manifest, study)
LEFT JOIN counts USING (recipe)
WHERE starts_with(recipe, 'sae-');
