-- Which analysis each study has. It is written after the analysis's own rows, and the latest stands.
CREATE TABLE stored.analyses (
    manifest BIGINT NOT NULL,
    study VARCHAR NOT NULL,
    analysis BIGINT NOT NULL,  -- the key of its judgments and settings
    noted_at TIMESTAMP NOT NULL
);
