-- The bias control of a study's baseline on one dataset. The latest fit stands.
CREATE TABLE stored.offsets (
    manifest BIGINT NOT NULL,
    study VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    dataset VARCHAR NOT NULL,
    offsets MAP(VARCHAR, DOUBLE) NOT NULL,  -- on the log-probability of each answer
    favoured VARCHAR,  -- the answer that they make more frequent by the most
    samples VARCHAR[] NOT NULL,  -- of the test split
    scores DOUBLE[] NOT NULL,  -- of the baseline with these offsets, on each of them
    fitted_at TIMESTAMP NOT NULL
);
