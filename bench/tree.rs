//! Benchmarks of the tree.

pub const SUITES: &[crate::Suite] = &[];
