-- What replies from before format 5 lack, found by running their pairs again.
CREATE TABLE stored.supplements (
    cell BIGINT NOT NULL,
    input BIGINT NOT NULL,
    logprobs MAP(VARCHAR, FLOAT),
    is_cut BOOLEAN NOT NULL
);
