-- Snapshots of each run that had work to do.
CREATE TABLE stored.progress (
    manifest BIGINT NOT NULL,
    started_at TIMESTAMP NOT NULL,
    noted_at TIMESTAMP NOT NULL,
    state VARCHAR NOT NULL,  -- running, finished or stopped
    answered BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    remaining BIGINT NOT NULL,  -- expected, in the whole job
    rate DOUBLE,  -- answers a second, lately
    model_loads INTEGER NOT NULL,  -- by all workers together
    stage VARCHAR,  -- the most urgent one that is running
    seconds_left DOUBLE
);
