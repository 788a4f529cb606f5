//! Tests of the tree library through its public API.

mod cases;
mod editing;
mod peers;
mod reading;
