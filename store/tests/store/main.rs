//! The store's tests, as one program.

#![cfg(all(feature = "disk", feature = "bucket"))]

mod behaviour;
mod bucket;
mod cases;
#[cfg(target_os = "linux")]
mod crashes;
mod disk;
mod evictable;
mod files;
mod holds;
mod index;
mod model;
mod packer;
mod partial;
mod publish;
mod recovery;
mod writers;
