//! What stopped each mirror, and the errors that carry that.

use crate::Error;
use baostream_encoding::Hash;
use baostream_protocol::fetch::{Failure, Fault};
use baostream_protocol::{FeedError, Mirror};
use std::fmt;

/// Where a fetch stopped, and what stopped each mirror.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The first wanted byte that could not be had.
    pub offset: u64,
    /// Each mirror with its fault.
    pub faults: Vec<(Mirror, Fault)>,
    /// Those of them whose file may yet be right as a whole.
    pub unproven: Vec<usize>,
    work: Work,
}

/// What the mirrors were asked for.
#[derive(Debug, Clone, Copy)]
enum Work {
    Download,
    /// Of one of a source's blobs, which its reader may not know by name.
    Read(Hash),
    Upload,
    Listing,
    Feed,
    /// Of a list of files with their hashes.
    List,
}

impl Report {
    /// What the fault of a connection says if the host's certificate has an unknown signer.
    pub const UNTRUSTED: &str =
        "its certificate is not signed by an authority that is trusted here";

    /// Whether it is a feed that could not be had, and not a blob.
    pub fn is_of_feed(&self) -> bool {
        matches!(self.work, Work::Feed)
    }

    /// Whether it is a download that failed, which goes on where it stopped if it is run again.
    pub fn is_of_download(&self) -> bool {
        matches!(self.work, Work::Download)
    }

    /// Whether trusting one more authority might help, which it does not with a certificate
    /// that has expired or is for another name.
    pub fn lacks_authority(&self) -> bool {
        let is_untrusted = |why: &str| why.contains(Self::UNTRUSTED);
        self.faults.iter().any(|(_, it)| matches!(it, Fault::Connection(why) if is_untrusted(why)))
    }

    pub(crate) fn next_step(&self) -> &'static str {
        let has = |fault| self.faults.iter().any(|(_, other)| *other == fault);
        // A wrong hash already fails at the root, whose offset is 0.
        let is_past_the_root = |fault: &Fault| {
            matches!(
                fault,
                Fault::WrongData(1..)
                    | Fault::WrongProof(1..)
                    | Fault::Mismatch(1..)
                    | Fault::WrongPiece(_)
            )
        };
        let of_feed = self.faults.iter().find_map(|(_, fault)| match fault {
            Fault::Feed(error) => Some(error),
            _ => None,
        });
        if let Some(error) = of_feed {
            match error {
                FeedError::OtherSigner(_) => "check that the signer is the publisher's key",
                FeedError::OtherRoot(_) => {
                    "check that the signer is the publisher's root, and not a key that it certified"
                }
                FeedError::Certificate(_) | FeedError::CertificateEarly(_) => {
                    "ask the publisher to certify the key again, and to sign the feed again"
                }
                FeedError::Revoked { .. } => {
                    "the host is out of date, or the old key was stolen; add another mirror, or tell the publisher"
                }
                FeedError::Ahead { .. } => {
                    "correct the clock that is wrong; if it was the signer's, have the feed signed again"
                }
                FeedError::Expired(_) | FeedError::CertificateExpired(_) => {
                    "check this machine's clock, or have the feed signed again"
                }
                FeedError::Behind { .. } | FeedError::Superseded(_) => {
                    "try again later, or add a mirror that is up to date; if the publisher uses this key and name for another product too, ask for a separate feed name for each product"
                }
                FeedError::NewerFormat(_) => "upgrade baostream",
                FeedError::SignedTwice(_) => "ask the publisher to sign a new feed",
                FeedError::Rewritten(_) => {
                    "the publisher has started the file again, or the local bytes are from another file"
                }
                _ => "check the URL, or add another mirror",
            }
        } else if self.faults.iter().any(|(mirror, fault)| mirror.is_pin() && fault.is_lie()) {
            "get an undamaged copy of the pin"
        } else if self.faults.iter().any(|(mirror, _)| mirror.is_place()) {
            "the file there has changed since it was pinned; give a mirror that has the pinned version"
        } else if has(Fault::LfsPointer) {
            "use the URL that downloads the file, such as one with /resolve/ or /raw/ on the forge's own host"
        } else if has(Fault::Page) {
            "open the URL in a browser, to see if it wants a login or links to the file"
        } else if self.faults.iter().any(|(_, fault)| is_past_the_root(fault)) {
            "that copy is damaged or incomplete; add another mirror"
        } else if has(Fault::WrongFile) {
            "check the hash or checksum, or add another mirror"
        } else {
            "check the hash, or add another mirror"
        }
    }

    pub(crate) fn what_failed(&self) -> String {
        match self.work {
            Work::Download => self.cause(),
            Work::Read(hash) => format!("{} ({hash})", self.cause()),
            Work::Upload => {
                "the upload failed, and running it again sends only what is missing".into()
            }
            Work::Listing => "cannot list what the server holds".into(),
            Work::Feed => "no mirror has a good feed".into(),
            Work::List => "cannot read the list of hashes".into(),
        }
    }

    /// What the faults of a download or a read come to.
    fn cause(&self) -> String {
        let faults = || self.faults.iter().map(|(_, fault)| fault);
        let is_wrong = faults().any(Fault::failed_verification);
        match self.offset {
            0 if is_wrong => "no mirror has a copy that matches".into(),
            offset if is_wrong => format!("no mirror has the right bytes at offset {offset}"),
            _ if faults().all(|it| matches!(it, Fault::Status(404 | 410))) => {
                "no mirror has the file".into()
            }
            _ if faults().any(|it| matches!(it, Fault::Status(401 | 403))) => {
                "access to the file was refused".into()
            }
            0 => "the download failed".into(),
            offset => format!("the download stopped at offset {offset}"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = self.faults.iter().map(|(mirror, fault)| format!("{mirror} {fault}"));
        f.write_str(&faults.collect::<Vec<_>>().join("; "))
    }
}

impl Error {
    /// The error for a fetch from `mirrors` that could not go on.
    pub fn from_failure(failure: Failure, mirrors: &[Mirror]) -> Self {
        let lacks_proof = failure.faults.contains(&Fault::NoProof);
        let failed_verification = failure.failed_verification();
        let mut faults = Vec::from_iter(mirrors.iter().cloned().zip(failure.faults));
        // Pins come last, so the other mirrors keep their numbers.
        faults.retain(|(_, fault)| *fault != Fault::OnlyProofs);
        let report = Report {
            offset: failure.offset,
            faults,
            unproven: failure.unproven,
            work: Work::Download,
        };
        match (failed_verification, lacks_proof) {
            (true, _) => Self::Verification(report),
            (false, true) => Self::NoProof(report),
            (false, false) => Self::Unavailable(report),
        }
    }

    /// The error for a `server` that has failed too often.
    pub fn of_upload(server: &Mirror, fault: Fault) -> Self {
        let faults = vec![(server.clone(), fault)];
        Self::Unavailable(Report { offset: 0, faults, unproven: Vec::new(), work: Work::Upload })
    }

    /// The error for a list of files that cannot be had from `url`.
    pub fn of_list(url: &Mirror, fault: Fault) -> Self {
        let faults = vec![(url.clone(), fault)];
        Self::Unavailable(Report { offset: 0, faults, unproven: Vec::new(), work: Work::List })
    }

    /// The error for mirrors of which none has a good feed.
    pub fn of_feed(faults: Vec<(Mirror, Fault)>) -> Self {
        let failed_verification = faults.iter().any(|(_, fault)| fault.failed_verification());
        let report = Report { offset: 0, faults, unproven: Vec::new(), work: Work::Feed };
        if failed_verification { Self::Verification(report) } else { Self::Unavailable(report) }
    }

    /// The same failure, of a request that only asked for a list.
    pub fn of_listing(self) -> Self {
        match self {
            Self::Unavailable(report) => {
                Self::Unavailable(Report { work: Work::Listing, ..report })
            }
            other => other,
        }
    }

    /// The report, if the mirrors were the cause.
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Verification(report) | Self::Unavailable(report) | Self::NoProof(report) => {
                Some(report)
            }
            Self::Member { source, .. } => source.report(),
            _ => None,
        }
    }

    /// The same failure, of a reader that may not know the blob `hash` by name.
    pub fn of_read(mut self, hash: Hash) -> Self {
        if let Self::Verification(report) | Self::Unavailable(report) = &mut self {
            report.work = Work::Read(hash);
        }
        self
    }

    /// As a source reports it for the blob `hash`, which is not found if no mirror has it.
    pub fn of_source(self, hash: Hash) -> Self {
        let lacks_it =
            |(_, fault): &(_, _)| matches!(fault, Fault::NoProof | Fault::Status(404 | 410));
        match self.report() {
            Some(report) if report.faults.iter().all(lacks_it) => Self::NotFound(hash),
            _ => self.of_read(hash),
        }
    }
}
