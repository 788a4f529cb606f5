//! The store's tests, as one program.

#![cfg(all(feature = "disk", feature = "bucket"))]

mod behaviour;
mod bucket;
mod cases;
