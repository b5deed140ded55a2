-- A small copy of each image, so that the file stands alone.
CREATE TABLE stored.thumbnails (
    image VARCHAR NOT NULL,
    jpeg BLOB  -- NULL if the image cannot be decoded
);
