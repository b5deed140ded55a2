-- Pairs that failed and have had no reply since, with their latest error.
CREATE OR REPLACE VIEW stored.unanswered AS
SELECT cell, input, arg_max(error, failed_at) AS error
FROM stored.failures
ANTI JOIN stored.replies USING (cell, input)
GROUP BY ALL;
