-- A concept's tokens on the first two principal components of each layer of a backbone.
CREATE TABLE stored.points (
    recipe VARCHAR NOT NULL,
    layer INTEGER NOT NULL,
    sentence VARCHAR NOT NULL,
    token VARCHAR NOT NULL,
    is_anchor BOOLEAN NOT NULL,
    x FLOAT NOT NULL,
    y FLOAT NOT NULL
);
