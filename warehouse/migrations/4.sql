ALTER TABLE stored.replies ADD COLUMN logprobs MAP(VARCHAR, FLOAT);

ALTER TABLE stored.progress ADD COLUMN stage VARCHAR;
ALTER TABLE stored.progress ADD COLUMN seconds_left DOUBLE;
