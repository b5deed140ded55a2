-- What each run's workers were running, which on a cluster may differ from the submitter's.
CREATE TABLE stored.software (
    manifest BIGINT NOT NULL,
    hardware VARCHAR NOT NULL,
    library VARCHAR NOT NULL,
    version VARCHAR NOT NULL
);
