-- The results that a manifest is to yield, so that one that is not there yet can be shown as missing.
CREATE TABLE stored.slots (
    manifest BIGINT NOT NULL,
    study VARCHAR NOT NULL,
    position INTEGER NOT NULL,  -- in the order of the job's models, datasets, methods and targets
    model VARCHAR NOT NULL,
    dataset VARCHAR NOT NULL,
    concept VARCHAR NOT NULL,
    method VARCHAR NOT NULL,
    target VARCHAR,  -- NULL if it has none, or if that is part of the choice
    params VARCHAR,  -- the same
    tuned_on VARCHAR NOT NULL,
    metric VARCHAR NOT NULL,
    checkpoint VARCHAR NOT NULL,  -- the model's hub id or folder name
    source VARCHAR NOT NULL,  -- the dataset's
    tuning_source VARCHAR NOT NULL,
    by_column VARCHAR  -- by which the result is broken down
);
