-- Every grade that an LLM has given a reply, under the metric `judge`.
CREATE OR REPLACE VIEW judgments AS
SELECT * EXCLUDE (judgment)
FROM stored.judgments;
