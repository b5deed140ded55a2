-- Replies, with what those of older formats lack.
CREATE OR REPLACE VIEW stored.supplemented AS
WITH supplements AS (
    SELECT cell, input, any_value(logprobs) AS logprobs, bool_or(is_cut) AS is_cut FROM stored.supplements GROUP BY ALL
)

SELECT r.* REPLACE (coalesce(r.logprobs, s.logprobs) AS logprobs, coalesce(r.is_cut, s.is_cut) AS is_cut)
FROM stored.replies AS r
LEFT JOIN supplements AS s USING (cell, input);
