-- How well each similarity condition's judgments embed. With fewer judgments than items, the figures are NULL.
CREATE OR REPLACE VIEW fits AS
SELECT DISTINCT * EXCLUDE (analysis)
FROM stored.standing JOIN stored.fits USING (analysis);
