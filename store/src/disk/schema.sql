-- Every blob, whole or partial.
CREATE TABLE blobs (
    hash      BLOB PRIMARY KEY,
    -- Of a partial blob, the claim that came with its rightmost group.
    len       INTEGER NOT NULL,
    -- Of a partial blob, its ranges as pairs of little-endian u64. NULL if whole,
    -- and empty while its first pieces are being written.
    held      BLOB,
    -- Its row in `contents`. Without one, its outboard is blobs/HASH.obao.
    content   INTEGER,
    -- Whether its data is only in `origins`. Otherwise that is in `contents`, or
    -- in blobs/HASH.
    in_place  INTEGER NOT NULL,
    -- Changes whenever its files are replaced.
    edition   INTEGER NOT NULL,
    added     INTEGER NOT NULL,
    directory INTEGER NOT NULL,
    label     TEXT
) WITHOUT ROWID;

-- Small blobs, apart from their records so that those stay dense.
CREATE TABLE contents (id INTEGER PRIMARY KEY, outboard BLOB NOT NULL, data BLOB);

-- Files that were added in place, as they were when last hashed; and such folders,
-- each with its directory.
CREATE TABLE origins (
    path    TEXT PRIMARY KEY,
    hash    BLOB NOT NULL,
    len     INTEGER NOT NULL,
    stamp   BLOB NOT NULL,
    matches INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX origins_by_hash ON origins (hash);

-- Format 2 adds `since`, in microseconds since 1970, and `owner`, an uploader or NULL.
CREATE TABLE names (name TEXT PRIMARY KEY, hash BLOB NOT NULL) WITHOUT ROWID;
CREATE INDEX names_by_hash ON names (hash);

-- A member need not be in the store.
CREATE TABLE members (directory BLOB, hash BLOB, PRIMARY KEY (directory, hash)) WITHOUT ROWID;
CREATE INDEX members_by_hash ON members (hash);

-- The blobs that only the cache keeps. `used` is in microseconds since 1970.
CREATE TABLE cache (hash BLOB PRIMARY KEY, size INTEGER NOT NULL, used INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX cache_by_use ON cache (used);

CREATE TABLE cache_total (size INTEGER NOT NULL);
INSERT INTO cache_total VALUES (0);
CREATE TRIGGER cache_grows AFTER INSERT ON cache
    BEGIN UPDATE cache_total SET size = size + new.size; END;
CREATE TRIGGER cache_shrinks AFTER DELETE ON cache
    BEGIN UPDATE cache_total SET size = size - old.size; END;
