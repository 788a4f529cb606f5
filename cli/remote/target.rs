//! What a command reads: the blob that a hash or a pin names, or what a feed names now or from now on.

use super::options::{Location, PIN_IT, no_hash};
use crate::exit::usage;
use crate::input;
use baostream_client::{Hash, Mirror, Remote, Signers, Versions};
use baostream_protocol::pin::PinLocation;
use std::path::{Path, PathBuf};

impl Location {
    /// What to read from `remote`, which was made from `mirrors` and whose agreed hash is `hash`.
    pub fn versions(
        &self,
        remote: &Remote,
        mirrors: &[Mirror],
        hash: Option<Hash>,
    ) -> anyhow::Result<Versions> {
        match self.feed_or_pin(remote, mirrors, hash)? {
            Some(versions) => Ok(versions),
            None if hash.is_some() => Ok(remote.version(hash)),
            None => Err(self
                .not_believed()
                .unwrap_or_else(|| usage(format!("{}; {PIN_IT}", no_hash())))),
        }
    }

    /// Whether its URL has the name of a pin.
    pub fn is_pin(&self) -> bool {
        PinLocation::of(&self.url).is_some()
    }

    /// As [`Location::versions`], if that is a feed or may be a pin.
    pub fn feed_or_pin(
        &self,
        remote: &Remote,
        mirrors: &[Mirror],
        hash: Option<Hash>,
    ) -> anyhow::Result<Option<Versions>> {
        let signer = Mirror::agreed_signers(signers(&self.signer)?, hash, mirrors);
        match signer.map_err(|error| usage(error.to_string()))? {
            Some(_) if self.url.is_local() => {
                Err(usage("a local pin is not a feed; leave out --signer"))
            }
            Some(signer) => Ok(Some(remote.versions(signer, self.follow)?)),
            None if self.follow => {
                Err(usage("--follow needs a feed: PREFIX/feeds/NAME, with --signer KEY.pub"))
            }
            None if self.trust
                && hash.is_none()
                && !self.is_pin()
                && self.url.store_name().is_none() =>
            {
                Err(usage("--trust is for a pin, whose URL ends in .pin, or for SERVER/names/NAME"))
            }
            None if self.trust && hash.is_none() => Ok(Some(remote.trusted())),
            None if self.is_pin() => Ok(Some(remote.version(hash))),
            None => Ok(None),
        }
    }

    /// The error for a feed's URL without a signer, a name's without `--trust`, or a URL whose hash
    /// is in the wrong place.
    pub fn not_believed(&self) -> Option<anyhow::Error> {
        if self.url.store_name().is_some() {
            return Some(usage(
                "only the server can say which hash a name has; take its word with --trust, or use the blob's own URL",
            ));
        }
        let segments = Vec::from_iter(self.url.url().path().split('/'));
        if segments.windows(2).any(|pair| pair[0] == "blobs" && pair[1].parse::<Hash>().is_ok()) {
            return Some(usage(
                "a /blobs/HASH URL cannot have a path after the name; for a file inside a folder, \
                 use SERVER/dirs/HASH/PATH, or else give the file's own hash with --hash",
            ));
        }
        self.url.feed().map(|_| {
            usage(
                "a feed can be verified only with its signer's key; give the public key, from \
                 someone you trust, with --signer KEY.pub or as URL#signer=SHA256:…",
            )
        })
    }
}

/// All the keys of the `--signer` flags, if there are any.
pub fn signers(arguments: &[PathBuf]) -> anyhow::Result<Option<Signers>> {
    let each = arguments.iter().map(|argument| keys_in(argument));
    Ok(each.collect::<anyhow::Result<Vec<_>>>()?.into_iter().reduce(Signers::and))
}

/// Keys or their fingerprints, as text or in a file.
fn keys_in(argument: &Path) -> anyhow::Result<Signers> {
    let text = argument.to_string_lossy();
    let parsed =
        match ["SHA256:", "ssh-"].iter().any(|it| text.starts_with(it)) && !argument.exists() {
            true => text.parse(),
            false => String::from_utf8_lossy(&input::file(argument)?).parse(),
        };
    parsed.map_err(|error| usage(format!("--signer {argument:?}: {error}")))
}
