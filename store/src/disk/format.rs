//! The catalogue's format: making its tables, and bringing older ones up to date.

use super::change::now;
use super::connection::Fault;
use super::record::has_table;
use rusqlite::{Connection, Transaction, TransactionBehavior};
use std::path::Path;

/// The version of the format in which a store on disk is made.
pub(super) const FORMAT: u32 = 2;

/// 0 for a catalogue that has no tables yet.
pub(super) fn format_of(connection: &Connection) -> rusqlite::Result<u32> {
    connection.query_row("PRAGMA user_version", [], |row| row.get(0))
}

/// Adds what the catalogue lacks of [`FORMAT`], in one commit. Returns the format that it then has,
/// which another process may have made newer.
pub(super) fn upgrade(connection: &Connection, root: &Path) -> Result<u32, Fault> {
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    let format = format_of(connection)?;
    if format >= FORMAT {
        return Ok(format);
    }
    if format == 0 {
        connection.execute_batch(include_str!("schema.sql"))?;
    }
    connection.execute_batch(include_str!("cache.sql"))?;
    upgrade_holds(connection)?;
    upgrade_names(connection)?;
    super::packs::record_all(connection, root)?;
    connection.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()?;
    Ok(FORMAT)
}

/// Format 1 has no times. It has a table of holders only once there has been an uploader, and no
/// row for a blob that the admins alone hold.
fn upgrade_holds(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(
        "DROP TRIGGER IF EXISTS holds_end_with_blob;
         DROP TRIGGER IF EXISTS holds_end_with_add;
         DROP TRIGGER IF EXISTS first_holders_end_with_blob;",
    )?;
    let has_old_rows = has_table(db, "holds")? && !has_times(db, "holds")?;
    if has_old_rows {
        db.execute_batch("ALTER TABLE holds RENAME TO old_holds")?;
    }
    db.execute_batch(include_str!("holds.sql"))?;
    let since = now();
    if has_old_rows {
        db.execute("INSERT INTO holds SELECT hash, holder, x'', ?, 1 FROM old_holds", [since])?;
        db.execute_batch("DROP TABLE old_holds")?;
    }
    db.execute(
        "INSERT INTO holds
         SELECT hash, '', x'', ?, NOT ((in_place OR directory) AND hash IN (SELECT hash FROM origins))
         FROM blobs WHERE added AND hash NOT IN (SELECT hash FROM holds)",
        [since],
    )?;
    Ok(())
}

fn upgrade_names(db: &Connection) -> rusqlite::Result<()> {
    if has_times(db, "names")? {
        return Ok(());
    }
    db.execute_batch(&format!(
        "ALTER TABLE names ADD COLUMN since INTEGER NOT NULL DEFAULT {};
         ALTER TABLE names ADD COLUMN owner TEXT;",
        now()
    ))
}

fn has_times(db: &Connection, table: &str) -> rusqlite::Result<bool> {
    db.prepare("SELECT 1 FROM pragma_table_info(?) WHERE name = 'since'")?.exists([table])
}
