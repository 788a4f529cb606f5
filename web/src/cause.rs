//! The kinds of trouble that a page is told of.

use baostream_protocol::fetch::Fault;
use serde::{Deserialize, Serialize};

/// What keeps bytes from a page. Of several mirrors' causes, the first in this order speaks for all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Tampered,
    CutShort,
    WrongHash,
    NoOutboard,
    Cors,
    Refused,
    WebPage,
    ServerError,
    NotFound,
    Stalled,
    Unreachable,
    Other,
    NotAFolder,
    BadFeed,
    StaleFeed,
    Rewritten,
}

/// What is wrong with one mirror.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Blame {
    pub url: String,
    pub cause: Cause,
    /// It is worded to follow the mirror's name.
    pub fault: String,
    /// The file of a directory that this is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

impl Blame {
    /// Whether `fault` was wrong bytes that passed for the file's, as a web page does not.
    pub fn is_tampering(&self, fault: &Fault) -> bool {
        fault.failed_verification() && self.cause != Cause::WebPage
    }
}

/// How a request failed, as far as the script could find out.
#[derive(Debug, Clone, Copy, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Outage {
    /// The host answers a request whose response the script does not ask to see.
    #[error("it answers, but CORS does not allow it to be read")]
    Cors,
    /// The host answers nothing, or the browser did not let the request out.
    #[error("it cannot be reached, or the browser blocked the request")]
    Unreachable,
    /// The body broke off.
    #[error("the connection broke")]
    Broke,
    /// The body ran too far ahead of its reader.
    #[error("it sent far more than was asked for")]
    Overflow,
}
