//! Tests of the tree library through its public API.

mod caching;
mod cancelling;
mod cases;
mod editing;
mod faults;
mod growing;
mod huge;
mod peers;
mod reading;
mod vectors;
