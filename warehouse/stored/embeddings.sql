-- Each item on the first two principal axes of a condition's embedding.
CREATE TABLE stored.embeddings (
    analysis BIGINT NOT NULL,
    condition VARCHAR NOT NULL,
    item VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    size DOUBLE NOT NULL,
    x DOUBLE NOT NULL,
    y DOUBLE NOT NULL
);
