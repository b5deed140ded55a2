-- How far each cell moves the model's predictions on the neutral prompts.
CREATE TABLE stored.side_effects (
    cell BIGINT NOT NULL,
    prompts INTEGER NOT NULL,  -- their version
    divergence DOUBLE NOT NULL
);
