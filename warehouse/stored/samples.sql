-- A manifest's samples, as each model is asked them.
CREATE TABLE stored.samples (
    manifest BIGINT NOT NULL,
    model VARCHAR NOT NULL,
    dataset VARCHAR NOT NULL,
    split VARCHAR NOT NULL,
    sample VARCHAR NOT NULL,
    input BIGINT NOT NULL,  -- the input key
    rubric BIGINT NOT NULL,  -- the key of the metric's version, the gold answer and the choices
    images VARCHAR[] NOT NULL,  -- SHA-256 of each
    question VARCHAR NOT NULL,
    golds VARCHAR[] NOT NULL,
    choices VARCHAR[] NOT NULL,
    metric VARCHAR NOT NULL,
    watched VARCHAR[] NOT NULL,
    group_name VARCHAR,  -- the dataset's `group` column, if it has one
    system VARCHAR,
    image_files VARCHAR[],  -- their names, without folders
    extra MAP(VARCHAR, VARCHAR),  -- the row's other columns
    answer_labels MAP(VARCHAR, VARCHAR),  -- what each of its fixed answers is counted as; NULL from before format 5
    gold_label VARCHAR
);
