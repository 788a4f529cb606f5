-- The tables that say what keeps a blob, and that format 1 lacks. This may run twice.

-- A row for each add, put or upload. A blob that has one is `added`.
CREATE TABLE IF NOT EXISTS holds (
    hash         BLOB,
    -- The admins are ''.
    holder       TEXT,
    -- The BLAKE3 hash of the name that was set with it, or empty.
    made_with    BLOB,
    -- In microseconds since 1970.
    since        INTEGER NOT NULL,
    -- False if it may be there only because an earlier release once served the blob's path.
    is_confirmed INTEGER NOT NULL,
    PRIMARY KEY (hash, holder, made_with)
) WITHOUT ROWID;

-- The uploader that held a blob before anyone else did.
CREATE TABLE IF NOT EXISTS first_holders (hash BLOB PRIMARY KEY, holder TEXT NOT NULL) WITHOUT ROWID;

-- What feeds have named, and until when that stays readable, in seconds since 1970.
CREATE TABLE IF NOT EXISTS earlier_states (
    hash  BLOB,
    feed  TEXT,
    until INTEGER NOT NULL,
    PRIMARY KEY (hash, feed)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS earlier_states_by_age ON earlier_states (until);
