//! Tells from a mirror's fault, and from what else was seen of it, what a person must put right.

use baostream_protocol::fetch::{Fault, Head};
use baostream_protocol::{FeedError, Mirror};
use serde::{Deserialize, Serialize};

/// What keeps bytes from a page. Of several mirrors' causes, the first in this order speaks for all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Tampered,
    WrongHash,
    NoOutboard,
    Cors,
    Refused,
    NotFound,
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

/// What a mirror's responses have shown, beyond what a fetch needs to know.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sight {
    /// It sent part of a file without a `Content-Range` to be seen.
    hides_ranges: bool,
    /// Its status for the file itself, which is asked for with `HEAD` when there is no outboard.
    file_status: Option<u16>,
}

impl Sight {
    pub fn note(&mut self, method: &str, head: &Head) {
        if head.status == 206 {
            self.hides_ranges = head.range.is_none();
        }
        if method == "HEAD" {
            self.file_status = Some(head.status);
        }
    }

    /// `is_sized` says that the blob's length is verified, so the hash is known to be a real one.
    pub fn blame(self, mirror: &Mirror, fault: &Fault, is_sized: bool) -> Blame {
        let (cause, hint) = match (fault, self.file_status) {
            (Fault::Connection(why), _) if *why == Outage::Cors.to_string() => (Cause::Cors, ""),
            (Fault::Connection(why), _) if *why == Outage::Overflow.to_string() => {
                (Cause::Other, "")
            }
            (Fault::Connection(_) | Fault::Stalled, _) => (Cause::Unreachable, ""),
            (Fault::NoProof | Fault::OtherRange, _) if self.hides_ranges => {
                (Cause::Cors, " (its CORS headers must expose Content-Range)")
            }
            (Fault::NoProof, Some(200)) => {
                (Cause::NoOutboard, " (the file is there, but no outboard is beside it)")
            }
            (Fault::NoProof, _) => (Cause::NotFound, " (it seems not to have the blob at all)"),
            (Fault::Status(404 | 410), _) => (Cause::NotFound, ""),
            (Fault::Status(401 | 403), _) => (Cause::Refused, ""),
            (Fault::Feed(error), _) if is_out_of_date(error) => (Cause::StaleFeed, ""),
            (Fault::Feed(_), _) => (Cause::BadFeed, ""),
            // Not even the root of its tree matches.
            (Fault::WrongProof(0) | Fault::Mismatch(0), _) if !is_sized => (Cause::WrongHash, ""),
            _ if fault.failed_verification() => (Cause::Tampered, ""),
            _ => (Cause::Other, ""),
        };
        Blame { url: mirror.to_string(), cause, fault: format!("{fault}{hint}") }
    }
}

/// Whether the signer has signed the feed, and only its time is wrong.
fn is_out_of_date(error: &FeedError) -> bool {
    matches!(
        error,
        FeedError::Expired(_)
            | FeedError::CertificateExpired(_)
            | FeedError::Ahead { .. }
            | FeedError::Behind { .. }
            | FeedError::Superseded(_)
    )
}
