-- Each condition of a similarity analysis. With fewer judgments than items it has no embedding.
CREATE TABLE stored.fits (
    analysis BIGINT NOT NULL,
    condition VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    model VARCHAR NOT NULL,
    method VARCHAR NOT NULL,
    shots INTEGER,
    concept VARCHAR,
    is_main BOOLEAN NOT NULL,
    size INTEGER NOT NULL,
    judgments INTEGER NOT NULL,
    held_out_accuracy DOUBLE,
    variance DOUBLE[]
);
