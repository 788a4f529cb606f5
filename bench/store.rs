//! Benchmarks of the store.

pub const SUITES: &[crate::Suite] = &[];
