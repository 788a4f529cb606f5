-- The cache's tables that format 1 lacks. This may run twice.

-- When each MiB of a cached blob was last used, but for the final one. That goes
-- only with the blob, as does any that has no row.
CREATE TABLE IF NOT EXISTS cache_segments (
    hash   BLOB,
    number INTEGER,
    used   INTEGER NOT NULL,
    PRIMARY KEY (hash, number)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS cache_segments_by_use ON cache_segments (used);

-- It starts at 10 GiB. A cache that has more had a larger one, and keeps what it has.
CREATE TABLE IF NOT EXISTS cache_quota (id INTEGER PRIMARY KEY, bytes INTEGER NOT NULL);
INSERT OR IGNORE INTO cache_quota SELECT 0, max(size, 10737418240) FROM cache_total;

-- What readers remember beside the blobs, such as a feed's last state.
CREATE TABLE IF NOT EXISTS cache_notes (key BLOB PRIMARY KEY, about BLOB, value BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS cache_notes_by_blob ON cache_notes (about);
