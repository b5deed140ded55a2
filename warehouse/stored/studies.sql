-- The studies of a manifest.
CREATE TABLE stored.studies (
    manifest BIGINT NOT NULL,
    study VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    family VARCHAR NOT NULL,  -- the table that it is reported in: its own name, or that of the LoRA study it transfers
    position INTEGER NOT NULL,  -- in the job file
    test VARCHAR NOT NULL  -- exact or bootstrap
);
