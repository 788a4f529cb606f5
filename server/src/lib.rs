//! HTTP in front of any source.
