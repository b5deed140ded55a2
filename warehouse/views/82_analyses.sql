-- The analysis that each study now has.
CREATE OR REPLACE VIEW stored.standing AS
SELECT job, study, arg_max(analysis, noted_at) AS analysis
FROM stored.analyses JOIN main.studies USING (manifest, study)
GROUP BY ALL;
