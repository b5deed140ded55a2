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
