//! The newest feed of each signer and name that this user has seen, or has signed.

use crate::filesystem;
use baostream_blob::Error;
use baostream_encoding::{Hash, WriteAt};
use baostream_protocol::feed::Mark;
use baostream_protocol::{FeedName, Signer};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// One file, with a sequence and a digest on its one line. Its calls block.
#[derive(Debug, Clone)]
pub struct Ledger(PathBuf);

impl Ledger {
    /// The file under `kind` in the `state` folder, or else in the user's own.
    pub fn new(
        state: Option<&Path>,
        kind: &str,
        signer: Signer,
        name: &FeedName,
    ) -> Result<Self, Error> {
        let usual = filesystem::state_folder();
        let state = state.map(Path::to_owned).or(usual).ok_or(Error::Unsupported(
            "there is no folder to remember feeds in; set XDG_STATE_HOME to one",
        ))?;
        // The name is hashed too, since some file systems ignore case.
        let mut hasher = baostream_encoding::Mode::PLAIN.hasher();
        let id = hasher.update(signer.as_bytes()).update(name.as_str().as_bytes()).finalize();
        Ok(Self(state.join(kind).join(format!("{name}-{}", &id.to_hex()[..32]))))
    }

    /// Gives `update` what is noted, and durably notes what that returns, if it is newer.
    /// Returns the newest. No other process comes in between.
    pub fn update(
        &self,
        update: impl FnOnce(Option<Mark>) -> Option<Mark>,
    ) -> Result<Option<Mark>, Error> {
        self.try_update(update).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::InvalidData => "remove it",
                _ => "set XDG_STATE_HOME to a folder that can be written to",
            };
            let why = format!("cannot remember the feed's sequence here: {error}; {advice}");
            Error::at(&self.0)(io::Error::new(error.kind(), why))
        })
    }

    fn try_update(
        &self,
        update: impl FnOnce(Option<Mark>) -> Option<Mark>,
    ) -> io::Result<Option<Mark>> {
        let folder = filesystem::folder_of(&self.0);
        filesystem::create_folder(folder)?;
        let mut file = filesystem::open_or_create(&self.0)?;
        while filesystem::try_lock(&file, &self.0)? == filesystem::Lock::Busy {
            std::thread::sleep(std::time::Duration::from_millis(2));
            file = filesystem::open_or_create(&self.0)?;
        }
        let text = io::read_to_string(&file)?;
        let old = if text.is_empty() { None } else { Some(parse(&text)?) };
        let is_newer = |new: &Mark| old.is_none_or(|old| new.sequence > old.sequence);
        let Some(new) = update(old).filter(is_newer) else { return Ok(old) };
        // The line always has one length and lies in one sector, so it is replaced whole.
        file.write_all_at(0, format!("{:016} {}\n", new.sequence, new.digest).as_bytes())?;
        filesystem::sync_data(&file)?;
        if old.is_none() {
            filesystem::sync_folder(folder)?;
        }
        Ok(Some(new))
    }
}

fn parse(text: &str) -> io::Result<Mark> {
    let mark = text.trim().split_once(' ').and_then(|(sequence, digest)| {
        Some(Mark { sequence: sequence.parse().ok()?, digest: Hash::from_hex(digest).ok()? })
    });
    mark.ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "the file is damaged"))
}
