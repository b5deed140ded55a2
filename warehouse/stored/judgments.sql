-- What an LLM made of a reply, under the metric `judge`. A failed call leaves no row.
CREATE TABLE stored.judgments (
    judgment BIGINT NOT NULL,  -- the key of the judge and of all that it was shown
    judge VARCHAR NOT NULL,
    rubric VARCHAR NOT NULL,
    question VARCHAR NOT NULL,
    reply VARCHAR NOT NULL,
    grade DOUBLE,  -- NULL if the judge declined
    verdict VARCHAR NOT NULL,
    judged_at TIMESTAMP NOT NULL
);
