-- What a run had to leave out, because a vector, an adapter, a judge or a model failed.
CREATE TABLE stored.omissions (
    manifest BIGINT NOT NULL,
    started_at TIMESTAMP NOT NULL,  -- of the run
    study VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    dataset VARCHAR,  -- NULL for a projection or SAE features
    concept VARCHAR,
    method VARCHAR NOT NULL,
    params VARCHAR,  -- as in `slots`
    reason VARCHAR NOT NULL
);
