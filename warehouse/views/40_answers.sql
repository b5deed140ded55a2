-- One row for each cell and sample of each job as it now stands.
CREATE OR REPLACE VIEW answers AS
SELECT * EXCLUDE (submitted_at, is_current)
FROM all_answers
WHERE is_current;
