-- What an LLM said of a feature and a concept. A failed call leaves no row.
CREATE TABLE stored.verdicts (
    verdict BIGINT NOT NULL,  -- the key of the question and the judge
    judge VARCHAR NOT NULL,
    definition VARCHAR NOT NULL,
    source VARCHAR NOT NULL,  -- the SAE, as Neuronpedia names it
    feature INTEGER NOT NULL,
    explanation VARCHAR,
    examples VARCHAR[] NOT NULL,
    kept BOOLEAN NOT NULL,
    reply VARCHAR NOT NULL,
    judged_at TIMESTAMP NOT NULL
);
