-- Every verdict of an LLM on an SAE feature.
CREATE OR REPLACE VIEW verdicts AS
SELECT * EXCLUDE (verdict)
FROM stored.verdicts;
