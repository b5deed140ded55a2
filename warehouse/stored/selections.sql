-- Chosen cells. Those with the latest time stand: a choice can change once failed samples are answered.
CREATE TABLE stored.selections (
    manifest BIGINT NOT NULL,
    study VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    dataset VARCHAR NOT NULL,
    split VARCHAR NOT NULL,  -- on which it is to run. From here on, as in `cells`.
    cell BIGINT NOT NULL,
    concept VARCHAR,
    method VARCHAR NOT NULL,
    target VARCHAR,
    layer INTEGER,
    alpha DOUBLE,
    params VARCHAR NOT NULL,
    engine VARCHAR NOT NULL,
    dtype VARCHAR NOT NULL,
    vector VARCHAR,
    search VARCHAR NOT NULL,
    selected_on VARCHAR NOT NULL,  -- the split of its last contest
    tuned_on VARCHAR NOT NULL,  -- the dataset that settled its layer and alpha, prompt or adapter
    chosen_at TIMESTAMP NOT NULL
);
