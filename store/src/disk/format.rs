//! The catalogue's format: making its tables, and bringing older ones up to date.

use super::connection::Fault;
use rusqlite::{Connection, Transaction, TransactionBehavior};

/// The version of the format in which a store on disk is made.
pub(super) const FORMAT: u32 = 2;

/// 0 for a catalogue that has no tables yet.
pub(super) fn format_of(connection: &Connection) -> rusqlite::Result<u32> {
    connection.query_row("PRAGMA user_version", [], |row| row.get(0))
}

/// Adds what the catalogue lacks of [`FORMAT`], in one commit. Returns the format that it then has,
/// which another process may have made newer.
pub(super) fn upgrade(connection: &Connection) -> Result<u32, Fault> {
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    let format = format_of(connection)?;
    if format >= FORMAT {
        return Ok(format);
    }
    if format == 0 {
        connection.execute_batch(include_str!("schema.sql"))?;
    }
    connection.execute_batch(include_str!("cache.sql"))?;
    connection.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()?;
    Ok(FORMAT)
}
