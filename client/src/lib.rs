//! Verified reads from mirrors.
