//! Runs the protocol's IO-free `Session` for one blob.
//!
//! The `driver` makes its requests, `readers` shares it among those who read the blob, and `blob`
//! offers that as a [`Blob`](crate::Blob). Its `task` runs it, and `sharing` leaves to other processes
//! what they are fetching into the same cache. `unverified` reads the files that have no proof.

mod blob;
pub(crate) mod driver;
pub(crate) mod readers;
mod sharing;
mod task;
pub(crate) mod unverified;
