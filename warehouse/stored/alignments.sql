-- Each embedding against each other one, and against the true and human spaces.
CREATE TABLE stored.alignments (
    analysis BIGINT NOT NULL,
    condition VARCHAR NOT NULL,
    other VARCHAR NOT NULL,
    other_position INTEGER NOT NULL,
    is_reference BOOLEAN NOT NULL,
    r2 DOUBLE NOT NULL,
    ci_low DOUBLE NOT NULL,
    ci_high DOUBLE NOT NULL
);
