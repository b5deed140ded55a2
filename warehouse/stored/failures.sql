-- Every attempt that gave no reply. The next submit tries again.
CREATE TABLE stored.failures (
    cell BIGINT NOT NULL,
    input BIGINT NOT NULL,
    error VARCHAR NOT NULL,
    failed_at TIMESTAMP NOT NULL
);
