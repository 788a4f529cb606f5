//! The verifier and fetch planning, for browsers.
