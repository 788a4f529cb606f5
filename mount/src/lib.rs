//! Mounts a directory, a pin or a feed as a read-only folder, through FUSE on Linux.
//!
//! Any program can then open, map and run its files, and gets verified bytes or `EIO`. The reading
//! is that of the client's [`OpenFolder`](baostream_client::OpenFolder), so give the remote a cache.
//!
//! ```no_run
//! use baostream_client::{Client, read_location};
//! use baostream_mount::{Mount, MountOptions};
//!
//! # async fn mount(stop: impl Future<Output = ()>) -> Result<(), Box<dyn std::error::Error>> {
//! let remote = Client::new()?.remote([read_location("model.pin".as_ref())?]);
//! let mount = Mount::start(remote.version(None), "model", MountOptions::default()).await?;
//! println!("{:?} is ready", mount.path());
//! mount.serve(stop).await?;
//! # Ok(()) }
//! ```

#![cfg(target_os = "linux")]

mod filesystem;
mod mount;
mod point;
mod reads;
mod signals;
mod tree;

pub use mount::{Mount, MountOptions};

use std::sync::{Mutex, MutexGuard, PoisonError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
