//! The body of an error response.

use serde::{Deserialize, Serialize};

/// An error as RFC 9457 writes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// The status code's usual phrase.
    pub title: String,
    /// The status code.
    pub status: u16,
    /// The cause, and what to try.
    pub detail: String,
}

impl Problem {
    /// Its media type.
    pub const MEDIA_TYPE: &str = "application/problem+json";

    /// A problem.
    pub fn new(status: u16, title: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { title: title.into(), status, detail: detail.into() }
    }
}
