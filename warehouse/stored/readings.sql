-- The projections and SAE layers that a manifest asks for.
CREATE TABLE stored.readings (
    manifest BIGINT NOT NULL,
    study VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    concept VARCHAR NOT NULL,
    layer INTEGER NOT NULL,
    recipe VARCHAR NOT NULL  -- its method and key; for an SAE layer, also its file under vectors/
);
