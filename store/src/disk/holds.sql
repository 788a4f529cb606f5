-- The tables that say what keeps a blob and what goes with it, which format 1 lacks. This may run twice.

-- A row for each add, put or upload. A blob that has one is `added`.
CREATE TABLE IF NOT EXISTS holds (
    hash         BLOB,
    -- An uploader; '' for an add; '*' for the upload of an admin with no name; '!' for what a
    -- replica's source has deleted.
    holder       TEXT,
    -- The BLAKE3 hash of the name that was set with it, or empty.
    made_with    BLOB,
    -- In microseconds since 1970.
    since        INTEGER NOT NULL,
    -- False for '!', and if it may be there only because an earlier release once served the
    -- blob's path.
    is_served    INTEGER NOT NULL,
    PRIMARY KEY (hash, holder, made_with)
) WITHOUT ROWID;

-- The uploader that held a blob before anyone else did.
CREATE TABLE IF NOT EXISTS first_holders (hash BLOB PRIMARY KEY, holder TEXT NOT NULL) WITHOUT ROWID;

-- What feeds have named, or with '' what names have pointed at, and until when that stays readable, in seconds since 1970.
CREATE TABLE IF NOT EXISTS earlier_states (
    hash  BLOB,
    feed  TEXT,
    until INTEGER NOT NULL,
    PRIMARY KEY (hash, feed)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS earlier_states_by_age ON earlier_states (until);

-- For each server that the store is a replica of, the marks of the holds, names and feeds that
-- came from it, 32 bytes each. `source` is the BLAKE3 hash of its URL.
CREATE TABLE IF NOT EXISTS copied (source BLOB PRIMARY KEY, marks BLOB NOT NULL);

-- The bytes of blobs/HASH.pack, and of blobs/HASH.relayed without its holes.
CREATE TABLE IF NOT EXISTS packs (
    hash       BLOB,
    is_relayed INTEGER,
    size       INTEGER NOT NULL,
    PRIMARY KEY (hash, is_relayed)
) WITHOUT ROWID;

-- The other file names that a blob was added or uploaded under.
CREATE TABLE IF NOT EXISTS other_labels (hash BLOB, label TEXT, PRIMARY KEY (hash, label)) WITHOUT ROWID;
