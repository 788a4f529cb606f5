//! The next step after a failed download, in terms of `get`'s flags.

use crate::exit::{Code, Exit, usage};
use baostream_client::{Error, Fault, FeedError};
use std::io;

/// Adds what to try, where that is a matter of this command's flags.
pub(super) fn advise(error: Error, to_disk: bool) -> anyhow::Error {
    let mut faults = error.report().into_iter().flat_map(|report| &report.faults);
    if to_disk && faults.any(|(_, fault)| matches!(fault, Fault::Feed(FeedError::Rewritten(_)))) {
        return Exit(Code::Verification, format!("{error}; --force replaces the output")).into();
    }
    let cause = if let Error::Member { source, .. } = &error { &**source } else { &error };
    let advice = match cause {
        Error::Exists(_) => "use --force to replace it, or -o to choose another name",
        Error::IsSha256(_) => {
            return usage(match &error {
                Error::Member { path, .. } => format!(
                    "{path:?}: the list has this file's SHA-256 where it says BLAKE3; name the list SHA256SUMS, or write #sha256= in its URLs"
                ),
                _ => format!("{cause}, with --checksum in place of --hash"),
            });
        }
        Error::MassDelete { .. } => {
            "check that it is the right folder; --dry-run lists the files, and --allow-mass-delete deletes them"
        }
        Error::Protected(_) => {
            "choose another place with -o, or, in a folder download, leave that path out with --exclude"
        }
        Error::InTheWay(_) => {
            "--delete removes it, unless it is a mount, this command depends on it, or --include or --exclude leaves some of it out"
        }
        Error::UnsafeLink(_) => {
            "--unsafe-links creates the link anyway, and --exclude leaves it out"
        }
        Error::Io { path, source }
            if source.kind() == io::ErrorKind::NotADirectory && path.is_file() =>
        {
            return usage(format!("{path:?} is a file; remove it, or name a folder with -o"));
        }
        Error::TooLarge { .. } => "raise --max-size to allow it",
        Error::Io { source, .. } if source.kind() == io::ErrorKind::StorageFull => {
            "make room, then run the same command to resume"
        }
        _ => return error.into(),
    };
    Exit(Code::Other, format!("{:#}; {advice}", anyhow::Error::from(error))).into()
}
