//! The catalogue's rows, and the queries that read them.

use crate::store::lifetime::Claims;
use crate::{Entry, Held, Hold, Kept, Listing};
use baostream_encoding::{Hash, Mode, Ranges, VerifiedLen};
use baostream_files::local::in_place::{InPlace, Stamp};
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};
use std::path::PathBuf;

/// A row of `blobs`; the schema says what each field means.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Record {
    pub len: u64,
    pub held: Option<Ranges>,
    pub content: Option<i64>,
    pub in_place: bool,
    pub edition: i64,
    pub added: bool,
    pub is_directory: bool,
    pub label: Option<String>,
}

/// A record with what reading its blob takes, all as of one moment.
pub(super) struct Loaded {
    pub record: Record,
    pub is_cached: bool,
    pub outboard: Option<Bytes>,
    pub data: Option<Bytes>,
}

/// A query whose first columns are a [`Record`]'s.
macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT b.len, held, content, in_place, edition, added, b.directory, label", $rest)
    };
}

/// Short forms of prepared statements.
pub(super) trait Queries {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;
    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>>;
    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>>;
}

impl Queries for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.prepare_cached(sql)?.execute(params)
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.prepare_cached(sql)?.query_row(params, map).optional()
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_map(params, map)?.collect()
    }
}

impl Record {
    pub fn find(db: &Connection, hash: Hash) -> Result<Option<Self>> {
        db.one(select!(" FROM blobs b WHERE hash = ?"), [hash.as_bytes()], Self::from_row)
    }

    pub fn load(db: &Connection, hash: Hash) -> Result<Option<Loaded>> {
        let sql = select!(
            ", NOT added AND b.hash IN (SELECT hash FROM cache), outboard, data
             FROM blobs b LEFT JOIN contents ON id = content WHERE hash = ?"
        );
        db.one(sql, [hash.as_bytes()], |row| {
            let bytes = |index| Result::Ok(row.get::<_, Option<Vec<u8>>>(index)?.map(Bytes::from));
            let (outboard, data): (Result<_>, Result<_>) = (bytes(9), bytes(10));
            Ok(Loaded {
                record: Self::from_row(row)?,
                is_cached: row.get(8)?,
                outboard: outboard?,
                data: data?,
            })
        })
    }

    /// Up to `limit` records after `after`: all that hold anything, or only whole ones.
    pub fn page(
        db: &Connection,
        after: Option<Hash>,
        limit: usize,
        partial: bool,
    ) -> Result<Vec<(Hash, Self)>> {
        let sql = select!(
            ", hash FROM blobs b WHERE hash > ? AND (held IS NULL OR ? AND length(held) > 0)
             ORDER BY hash LIMIT ?"
        );
        let after = after.as_ref().map_or(&[][..], |hash| hash.as_bytes());
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        db.all(sql, params![after, partial, limit], |row| {
            Ok((hash_at(row, 8)?, Self::from_row(row)?))
        })
    }

    pub fn save(&self, db: &Connection, hash: Hash) -> Result<()> {
        let ends = |held: &Ranges| -> Vec<u8> {
            held.iter().flat_map(|run| [run.start, run.end]).flat_map(u64::to_le_bytes).collect()
        };
        let values = params![
            hash.as_bytes(),
            self.len.cast_signed(),
            self.held.as_ref().map(ends),
            self.content,
            self.in_place,
            self.edition,
            self.added,
            self.is_directory,
            self.label
        ];
        db.run("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values).map(drop)
    }

    fn from_row(row: &Row) -> Result<Self> {
        let ranges = |bytes: Vec<u8>| {
            let pairs = bytes.as_chunks::<8>().0.as_chunks::<2>().0.iter();
            pairs.map(|[start, end]| u64::from_le_bytes(*start)..u64::from_le_bytes(*end)).collect()
        };
        Ok(Self {
            len: row.get::<_, i64>(0)?.cast_unsigned(),
            held: row.get::<_, Option<_>>(1)?.map(ranges),
            content: row.get(2)?,
            in_place: row.get(3)?,
            edition: row.get(4)?,
            added: row.get(5)?,
            is_directory: row.get(6)?,
            label: row.get(7)?,
        })
    }

    pub fn held(&self) -> Held {
        let len = VerifiedLen::from_record(self.len);
        let Some(ranges) = self.held.clone() else { return Held::whole(len) };
        // A group that verifies and ends at its claim is the final one.
        let is_proved = ranges.iter().next_back().is_some_and(|last| last.end == self.len);
        Held { ranges, len: is_proved.then_some(len) }
    }

    /// Whether it only stands for files that a write has begun, or has failed to fill.
    pub fn is_blank(&self) -> bool {
        self.held.as_ref().is_some_and(Ranges::is_empty)
    }

    /// The bytes of data that the store itself holds.
    pub fn size(&self) -> u64 {
        if self.in_place { 0 } else { self.held.as_ref().map_or(self.len, Ranges::bytes) }
    }

    /// Whether it has a data file, and an outboard file.
    pub fn files(&self) -> [bool; 2] {
        [self.content.is_none() && !self.in_place, self.content.is_none()]
    }

    /// Only for a whole blob.
    pub fn listing(self, hash: Hash) -> Listing {
        let len = VerifiedLen::from_record(self.len);
        Listing { name: self.label, is_directory: self.is_directory, ..Listing::new(hash, len) }
    }

    /// The file that it is read from, if it was added in place.
    pub fn path(&self, db: &Connection, hash: Hash) -> Result<Option<PathBuf>> {
        let origins = if self.in_place { origins(db, hash)? } else { Vec::new() };
        Ok(origins.into_iter().next().map(|origin| origin.path))
    }

    pub fn entry(self, db: &Connection, hash: Hash) -> Result<Entry> {
        let path = self.path(db, hash)?;
        let held = self.held();
        let holds = super::holds::holds(db, hash)?;
        let kept = self.claims(db, hash)?.kept_with(&holds);
        Ok(Entry {
            hash,
            held,
            label: self.label,
            is_directory: self.is_directory,
            kept,
            path,
            pack_size: super::packs::pack_bytes(db, hash)?,
            uploaders: Hold::uploaders(&holds),
            holds,
        })
    }

    pub fn claims(&self, db: &Connection, hash: Hash) -> Result<Claims> {
        let exists = |sql| db.prepare_cached(sql)?.exists([hash.as_bytes()]);
        Ok(Claims {
            is_added: self.added,
            is_named: exists("SELECT 1 FROM names WHERE hash = ?")?,
            is_member: exists("SELECT 1 FROM members WHERE hash = ?")?,
            is_cached: exists("SELECT 1 FROM cache WHERE hash = ?")?,
        })
    }

    pub fn kept(&self, db: &Connection, hash: Hash) -> Result<Option<Kept>> {
        Ok(self.claims(db, hash)?.kept())
    }
}

/// The bytes of those blobs that are in the catalogue and verify. Each table is read
/// in its own order. Cached blobs are left out, since their use must be noted.
pub(super) fn small_blobs(db: &Connection, hashes: &[Hash]) -> Result<Vec<Option<Bytes>>> {
    let checked = |data: Option<Vec<u8>>, hash: Hash| {
        data.filter(|data| Mode::PLAIN.hasher().update(data).finalize() == hash).map(Bytes::from)
    };
    // One statement is its own snapshot.
    if let [hash] = *hashes {
        let sql = "SELECT data FROM blobs JOIN contents ON id = content WHERE hash = ? AND added";
        return Ok(vec![checked(
            db.one(sql, [hash.as_bytes()], |row| row.get(0))?.flatten(),
            hash,
        )]);
    }
    let _snapshot = db.unchecked_transaction()?;
    let mut order = Vec::from_iter(0..hashes.len());
    order.sort_unstable_by_key(|index| hashes[*index].as_bytes());
    let mut find = db.prepare_cached(
        "SELECT content FROM blobs WHERE hash = ?1 AND content NOT NULL
         AND (added OR NOT EXISTS (SELECT 1 FROM cache WHERE hash = ?1))",
    )?;
    let mut rows: Vec<(i64, usize)> = Vec::with_capacity(hashes.len());
    for index in order {
        let id = find.query_row([hashes[index].as_bytes()], |row| row.get(0)).optional()?;
        rows.extend(id.map(|id| (id, index)));
    }
    rows.sort_unstable();
    let mut read = db.prepare_cached("SELECT data FROM contents WHERE id = ?")?;
    let mut blobs = vec![None; hashes.len()];
    for (id, index) in rows {
        let data: Option<Vec<u8>> = read.query_row([id], |row| row.get(0)).optional()?.flatten();
        blobs[index] = checked(data, hashes[index]);
    }
    Ok(blobs)
}

pub(super) fn has_table(db: &Connection, name: &str) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = ?")?.exists([name])
}

pub(super) fn hash_at(row: &Row, index: usize) -> Result<Hash> {
    row.get::<_, [u8; 32]>(index).map(Hash::from)
}

/// The files that a blob was added from in place, the unchanged ones first.
pub(super) fn origins(db: &Connection, hash: Hash) -> Result<Vec<InPlace>> {
    let sql = "SELECT path, len, stamp, matches FROM origins WHERE hash = ? ORDER BY matches DESC";
    db.all(sql, [hash.as_bytes()], |row| {
        let stamp = Stamp { len: row.get::<_, i64>(1)?.cast_unsigned(), digest: row.get(2)? };
        Ok(InPlace { path: PathBuf::from(row.get::<_, String>(0)?), stamp, matches: row.get(3)? })
    })
}
