-- Format 2 could keep a score whose reply was lost. The next submit runs those pairs again.
DELETE FROM stored.scores AS s
WHERE NOT EXISTS (FROM stored.replies AS r WHERE r.cell = s.cell AND r.input = s.input);

-- It did not record where a test reply came from, so its replies pair only with one another.
ALTER TABLE stored.replies ADD COLUMN runtime VARCHAR DEFAULT '';
ALTER TABLE stored.scores ADD COLUMN runtime VARCHAR DEFAULT '';

ALTER TABLE stored.samples ADD COLUMN group_name VARCHAR;

CREATE TABLE stored.omissions (
    manifest BIGINT NOT NULL,
    started_at TIMESTAMP NOT NULL,
    study VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    dataset VARCHAR,
    concept VARCHAR,
    method VARCHAR NOT NULL,
    params VARCHAR,
    reason VARCHAR NOT NULL
);
