-- One row for each version of a job. It is written after its cells and samples, and makes them visible.
CREATE TABLE stored.manifests (
    manifest BIGINT NOT NULL,  -- rises with time
    job VARCHAR NOT NULL,
    digest BIGINT NOT NULL,  -- of all that the manifest holds
    submitted_at TIMESTAMP NOT NULL,  -- UTC, as are all times
    is_whole BOOLEAN NOT NULL,  -- Otherwise it replaces only its own studies.
    resolved VARCHAR NOT NULL  -- JSON: the job with its defaults and model revisions
);
