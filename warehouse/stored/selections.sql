-- Chosen cells. Those with the latest time stand: a choice can change once failed samples are answered.
CREATE TABLE stored.selections (
    manifest BIGINT NOT NULL,
    study VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    dataset VARCHAR NOT NULL,
    cell BIGINT NOT NULL,
    selected_on VARCHAR NOT NULL,  -- the split
    chosen_at TIMESTAMP NOT NULL
);
