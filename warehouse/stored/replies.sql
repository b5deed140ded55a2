-- What the model said. The one writer never repeats a cell, input and runtime;
-- an index would cost five times the time and size.
CREATE TABLE stored.replies (
    cell BIGINT NOT NULL,
    input BIGINT NOT NULL,
    reply VARCHAR NOT NULL,
    margin FLOAT,  -- for the baseline: how far its first token led the runner-up, in logits
    probabilities FLOAT[],  -- of the sample's watched words
    runtime VARCHAR DEFAULT ''  -- for a test reply: the kind of device, and the versions of torch and transformers
);
