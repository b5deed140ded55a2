-- What the model said. The one writer never repeats a cell, input and runtime;
-- an index would cost five times the time and size.
CREATE TABLE stored.replies (
    cell BIGINT NOT NULL,
    input BIGINT NOT NULL,
    reply VARCHAR NOT NULL,
    margin FLOAT,  -- only from before format 4: how far the baseline's first token led the runner-up, in logits
    probabilities FLOAT[],  -- of the sample's watched words
    runtime VARCHAR DEFAULT '',  -- for a test reply: the kind of device, and the versions of torch and transformers
    logprobs MAP(VARCHAR, FLOAT),  -- of the question's fixed answers, at the first token that begins one
    is_cut BOOLEAN  -- whether it ran into max_new_tokens; NULL from before format 5
);
