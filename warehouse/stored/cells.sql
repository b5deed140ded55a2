-- The cells that a manifest asks for on each split. Selections add to these.
CREATE TABLE stored.cells (
    manifest BIGINT NOT NULL,
    study VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    dataset VARCHAR NOT NULL,
    split VARCHAR NOT NULL,
    cell BIGINT NOT NULL,  -- the cell key
    concept VARCHAR,
    method VARCHAR NOT NULL,
    target VARCHAR,
    layer INTEGER,
    alpha DOUBLE,
    params VARCHAR NOT NULL,
    engine VARCHAR NOT NULL,
    dtype VARCHAR NOT NULL,
    vector VARCHAR,  -- the file under vectors/, or the folder under adapters/
    search VARCHAR NOT NULL
);
