-- Kept apart from replies, so that a corrected gold answer or metric needs no model.
CREATE TABLE stored.scores (
    cell BIGINT NOT NULL,
    input BIGINT NOT NULL,
    rubric BIGINT NOT NULL,
    outcome VARCHAR NOT NULL,
    score DOUBLE NOT NULL,
    runtime VARCHAR DEFAULT '',  -- of its reply
    parsed VARCHAR,  -- what the reply was taken to say
    recall DOUBLE,  -- under `chair`
    is_looping BOOLEAN
);
