-- Who holds each added blob. The admins are '', and alone they need a row only for a path in place.
CREATE TABLE IF NOT EXISTS holds (hash BLOB, holder TEXT, PRIMARY KEY (hash, holder)) WITHOUT ROWID;

-- The uploader that held a blob before anyone else did.
CREATE TABLE IF NOT EXISTS first_holders (hash BLOB PRIMARY KEY, holder TEXT NOT NULL) WITHOUT ROWID;

-- These also run for a release that knows nothing of holds.
CREATE TRIGGER IF NOT EXISTS holds_end_with_blob AFTER DELETE ON blobs
    BEGIN DELETE FROM holds WHERE hash = old.hash; END;
CREATE TRIGGER IF NOT EXISTS holds_end_with_add AFTER INSERT ON blobs WHEN NOT new.added
    BEGIN DELETE FROM holds WHERE hash = new.hash; END;
CREATE TRIGGER IF NOT EXISTS first_holders_end_with_blob AFTER DELETE ON blobs
    BEGIN DELETE FROM first_holders WHERE hash = old.hash; END;
