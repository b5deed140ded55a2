-- The candidates for each SAE vector. A run that died before it wrote the vector's file repeats them.
CREATE TABLE stored.features (
    recipe VARCHAR NOT NULL,
    feature INTEGER,  -- NULL in the one row of a layer that had no candidate
    anchor_share DOUBLE,  -- of the sentences, those on whose anchor it fires
    control_share DOUBLE,  -- of the control tokens
    kept BOOLEAN NOT NULL,
    verdict BIGINT  -- NULL if no LLM judged it
);
