ALTER TABLE stored.scores ADD COLUMN parsed VARCHAR;
ALTER TABLE stored.scores ADD COLUMN recall DOUBLE;

ALTER TABLE stored.samples ADD COLUMN system VARCHAR;
ALTER TABLE stored.samples ADD COLUMN image_files VARCHAR[];
ALTER TABLE stored.samples ADD COLUMN extra MAP(VARCHAR, VARCHAR);

ALTER TABLE stored.slots ADD COLUMN by_column VARCHAR;

CREATE TABLE stored.judgments (
    judgment BIGINT NOT NULL,
    judge VARCHAR NOT NULL,
    rubric VARCHAR NOT NULL,
    question VARCHAR NOT NULL,
    reply VARCHAR NOT NULL,
    grade DOUBLE,
    verdict VARCHAR NOT NULL,
    judged_at TIMESTAMP NOT NULL
);

ALTER TABLE stored.replies ADD COLUMN is_cut BOOLEAN;
ALTER TABLE stored.scores ADD COLUMN is_looping BOOLEAN;
ALTER TABLE stored.samples ADD COLUMN answer_labels MAP(VARCHAR, VARCHAR);
ALTER TABLE stored.samples ADD COLUMN gold_label VARCHAR;

CREATE TABLE stored.supplements (
    cell BIGINT NOT NULL,
    input BIGINT NOT NULL,
    logprobs MAP(VARCHAR, FLOAT),
    is_cut BOOLEAN NOT NULL
);

CREATE TABLE stored.side_effects (
    cell BIGINT NOT NULL,
    prompts INTEGER NOT NULL,
    divergence DOUBLE NOT NULL
);

CREATE TABLE stored.offsets (
    manifest BIGINT NOT NULL,
    study VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    dataset VARCHAR NOT NULL,
    offsets MAP(VARCHAR, DOUBLE) NOT NULL,
    favoured VARCHAR,
    samples VARCHAR[] NOT NULL,
    scores DOUBLE[] NOT NULL,
    fitted_at TIMESTAMP NOT NULL
);
