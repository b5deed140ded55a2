-- Every result that a job is to yield, with its cell once that is chosen.
CREATE OR REPLACE VIEW stored.slot_cells AS
WITH tested AS MATERIALIZED (
    SELECT * FROM requests WHERE is_current AND split = 'test'
)

SELECT
    s.job, s.family, s.kind, rank() OVER (PARTITION BY s.job ORDER BY s.position, p.position) AS position,
    p.manifest, p.study, p.model, p.dataset, p.concept, p.method,
    coalesce(r.target, p.target) AS target, coalesce(r.params, p.params::JSON) AS params,
    r.cell, r.cell_id, b.engine, b.dtype, p.tuned_on, p.metric, checkpoint, source, tuning_source
FROM stored.slots AS p
JOIN main.studies AS s USING (manifest, study)
JOIN (FROM tested WHERE method = 'baseline') AS b USING (manifest, study, model, dataset)
LEFT JOIN (FROM tested WHERE selected_on IS NOT NULL) AS r
    ON (r.manifest, r.study, r.model, r.dataset) = (p.manifest, p.study, p.model, p.dataset)
    AND (r.concept, r.method) = (p.concept, p.method)
    AND (p.target IS NULL OR p.target = r.target)
    -- The span is chosen, as the layer is.
    AND (p.params IS NULL OR json_merge_patch(p.params, '{"span": null}') = json_merge_patch(r.params, '{"span": null}'));

-- Random vectors as long as a result's own, under the same search: in a transfer, that includes the target.
CREATE OR REPLACE VIEW stored.random_controls AS
WITH slots AS MATERIALIZED (
    FROM stored.slot_cells
)

SELECT
    e.job, e.position, e.manifest, e.study, model, dataset, e.cell,
    c.position AS control_position, c.manifest AS control_manifest, c.study AS control_study, c.cell AS control_cell
FROM slots AS e
JOIN slots AS c USING (job, kind, model, dataset, concept, tuned_on, engine, dtype)
WHERE c.method = 'random' AND (kind = 'transfer' OR c.target = e.target)
    AND (c.params ->> 'length') = if(e.method IN ('probe', 'pca', 'sae'), 'unit', e.method)
    AND (c.params ->> 'operation') IS NOT DISTINCT FROM (e.params ->> 'operation')
    AND (c.params ->> 'keep_norm') IS NOT DISTINCT FROM (e.params ->> 'keep_norm')
    AND (c.params ->> 'alphas') IS NOT DISTINCT FROM (e.params ->> 'alphas');
