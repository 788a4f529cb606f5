//! Tells from a mirror's fault, and from what else was seen of it, what a person must put right.

use crate::cause::{Blame, Cause, Outage};
use baostream_protocol::fetch::{Fault, Head, Request};
use baostream_protocol::{FeedError, Mirror};

/// What a mirror's responses for one blob have shown, beyond what a fetch needs to know.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sight {
    /// It sent part of a file without a `Content-Range` to be seen.
    hides_ranges: bool,
    /// Its last answer for the file itself, which is asked for with `HEAD` if there is no outboard.
    file: Option<Seen>,
    /// Its last answer for the outboard or a slice.
    proof: Option<Seen>,
    /// The size of its file, if that ends before what its outboard covers.
    short_size: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
struct Seen {
    status: u16,
    is_page: bool,
}

/// What a request to a mirror is for.
#[derive(Debug, Clone, Copy)]
pub enum Asked {
    /// The file itself, up to this offset.
    File(u64),
    Proof,
}

/// What is known of the blob that a mirror has failed to supply.
#[derive(Debug, Clone, Copy, Default)]
pub struct Subject<'a> {
    /// Its path, if it is a file of a directory.
    pub path: Option<&'a str>,
    /// Its hash is from a verified directory, feed or pin, so the user cannot have got it wrong.
    pub is_vouched_for: bool,
    /// Its length is verified, which also shows that the hash is a real one.
    pub is_sized: bool,
}

impl Asked {
    /// `is_file` says that `request` is for the URL of the file itself.
    pub fn of(request: &Request, is_file: bool) -> Self {
        if !is_file {
            return Self::Proof;
        }
        Self::File(request.ranges.iter().next_back().map_or(0, |range| range.end))
    }
}

impl Sight {
    pub fn note(&mut self, asked: Asked, head: &Head) {
        if head.status == 206 {
            self.hides_ranges = head.range.is_none();
        }
        let is_page = head.status == 200 && head.has_type("text/html");
        let seen = Seen { status: head.status, is_page };
        match asked {
            Asked::Proof => self.proof = Some(seen),
            Asked::File(end) => {
                self.file = Some(seen);
                if let Some(size) = head.size().filter(|size| *size < end) {
                    self.short_size = Some(size);
                }
            }
        }
    }

    /// Whether `fault` shows that the mirror itself sent wrong bytes, if no cache is to blame.
    pub fn is_lie(self, fault: &Fault, cause: Cause) -> bool {
        match fault {
            _ if cause == Cause::WebPage => false,
            // If the data and the outboard are both its own, it does not matter which is wrong.
            Fault::Mismatch(_) => cause == Cause::Tampered && self.proof.is_some_and(Seen::is_ok),
            _ => fault.is_lie(),
        }
    }

    pub fn blame(self, mirror: &Mirror, fault: &Fault, subject: Subject) -> Blame {
        let name = subject.path.or(mirror.file_name()).unwrap_or_default();
        let (cause, fault) = match fault {
            Fault::NoProof | Fault::OtherRange if self.hides_ranges => {
                (Cause::Cors, format!("{fault} (its CORS headers must expose Content-Range)"))
            }
            _ if self.has_sent_page(fault, name) => (Cause::WebPage, Fault::Page.to_string()),
            Fault::NoProof => self.without_proof(),
            Fault::Status(401 | 403) if self.file.is_some_and(Seen::is_ok) => self.without_proof(),
            Fault::Feed(error) if is_out_of_date(error) => (Cause::StaleFeed, fault.to_string()),
            Fault::Feed(_) => (Cause::BadFeed, fault.to_string()),
            _ if fault.failed_verification() => self.with_wrong_bytes(fault, subject),
            _ => (cause_of_outage(fault), fault.to_string()),
        };
        Blame { url: mirror.to_string(), cause, fault, path: subject.path.map(str::to_owned) }
    }

    /// Whether a web page, such as a notice of maintenance, has stood in for the file `name`.
    fn has_sent_page(self, fault: &Fault, name: &str) -> bool {
        if *fault == Fault::Page {
            return true;
        }
        let is_named_as_page = name.ends_with(".html") || name.ends_with(".htm");
        let is_unusable = *fault == Fault::NoProof || fault.failed_verification();
        let is_page = self.file.or(self.proof).is_some_and(|seen| seen.is_page);
        is_page && is_unusable && !is_named_as_page
    }

    /// A fetch takes any answer but an outboard for the lack of one. The statuses say more.
    fn without_proof(self) -> (Cause, String) {
        let none = Fault::NoProof;
        let proof_status = self.proof.map_or(404, |seen| seen.status);
        if self.file.is_some_and(Seen::is_ok) {
            let answer = format!("has the file, but answers {proof_status} for its outboard");
            return match proof_status {
                401 | 403 => (Cause::NoOutboard, format!("{answer}, which is missing or private")),
                500.. => (Cause::ServerError, answer),
                _ => (
                    Cause::NoOutboard,
                    format!("{none} (the file is there, but no outboard is beside it)"),
                ),
            };
        }
        match self.file.map_or(proof_status, |seen| seen.status) {
            status @ 500.. => (Cause::ServerError, Fault::Status(status).to_string()),
            _ => (Cause::NotFound, format!("{none} (it seems not to have the blob at all)")),
        }
    }

    fn with_wrong_bytes(self, fault: &Fault, subject: Subject) -> (Cause, String) {
        // A file of a directory that is shorter than it should be may as well have been replaced.
        if let Some(size) = self.short_size.filter(|_| subject.path.is_none()) {
            return (Cause::CutShort, format!("has only the first {size} bytes of the file"));
        }
        let is_hash_real = subject.is_vouched_for || subject.is_sized;
        match fault {
            // Not even the root of its tree matches.
            Fault::WrongProof(0) | Fault::Mismatch(0) if !is_hash_real => {
                (Cause::WrongHash, fault.to_string())
            }
            Fault::Mismatch(offset) if subject.is_vouched_for => {
                (Cause::Tampered, format!("sent wrong data or a wrong proof at offset {offset}"))
            }
            _ => (Cause::Tampered, fault.to_string()),
        }
    }
}

impl Seen {
    fn is_ok(self) -> bool {
        matches!(self.status, 200 | 206)
    }
}

/// The cause of a fault that has brought no wrong bytes.
fn cause_of_outage(fault: &Fault) -> Cause {
    match fault {
        Fault::Connection(why) if *why == Outage::Cors.to_string() => Cause::Cors,
        Fault::Connection(why) if *why == Outage::Overflow.to_string() => Cause::Other,
        Fault::Connection(_) => Cause::Unreachable,
        Fault::Stalled => Cause::Stalled,
        Fault::Status(404 | 410) => Cause::NotFound,
        Fault::Status(401 | 403) => Cause::Refused,
        Fault::Status(408 | 429 | 500..) => Cause::ServerError,
        _ => Cause::Other,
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
