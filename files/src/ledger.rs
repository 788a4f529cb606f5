//! The newest feed of each signer and name that this user has seen, or has signed.

use crate::{StagedFile, filesystem};
use baostream_blob::Error;
use baostream_encoding::WriteAt;
use baostream_protocol::feed::Mark;
use baostream_protocol::{FeedName, Signer};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// One file with a [`Mark`] on its one line, and perhaps a note beside it. Its calls block.
///
/// The file is never empty, so one that is has been damaged. The first releases kept a file with no
/// ending, which could be empty. That is read until there is a mark to write.
#[derive(Debug, Clone)]
pub struct Ledger {
    /// The files' path, less their endings.
    stem: PathBuf,
    signer: Signer,
}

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
        Ok(Self { stem: state.join(kind).join(format!("{name}-{}", &id.to_hex()[..32])), signer })
    }

    /// Gives `update` what is noted, and durably notes what that returns, if it is newer.
    /// Returns the newest. No other process comes in between.
    pub fn update(
        &self,
        update: impl FnOnce(Option<Mark>) -> Option<Mark>,
    ) -> Result<Option<Mark>, Error> {
        let path = self.stem.with_added_extension("mark");
        let _lock = self.lock().map_err(unusable(&path))?;
        let present = read_if_any(&path).map_err(unusable(&path))?;
        let old = match &present {
            Some(text) => Some(self.parse(text).map_err(unusable(&path))?),
            None => self.first_format().map_err(unusable(&self.stem))?,
        };
        let new = match (update(old), old) {
            (Some(new), Some(old)) if new.is_after(&old) => new,
            (Some(new), None) => new,
            _ => return Ok(old),
        };
        let line = format!("{new}\n");
        let written = match present {
            // The line always has one length and lies in one sector, so it is replaced whole.
            Some(_) => File::options().write(true).open(&path).and_then(|mut file| {
                file.write_all_at(0, line.as_bytes())?;
                filesystem::sync_data(&file)
            }),
            None => write_whole(&path, &line),
        };
        written.map_err(unusable(&path))?;
        Ok(Some(new))
    }

    /// The text that was last given to [`Ledger::set_note`].
    pub fn note(&self) -> Result<Option<String>, Error> {
        let path = self.stem.with_added_extension("note");
        read_if_any(&path).map_err(unusable(&path))
    }

    /// Keeps `text` durably beside the mark.
    pub fn set_note(&self, text: &str) -> Result<(), Error> {
        let path = self.stem.with_added_extension("note");
        write_whole(&path, text).map_err(unusable(&path))
    }

    fn lock(&self) -> io::Result<File> {
        let path = self.stem.with_added_extension("lock");
        filesystem::create_folder(filesystem::folder_of(&path))?;
        loop {
            let file = filesystem::open_or_create(&path)?;
            if filesystem::try_lock(&file, &path)? != filesystem::Lock::Busy {
                return Ok(file);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn first_format(&self) -> io::Result<Option<Mark>> {
        match read_if_any(&self.stem)? {
            Some(text) if !text.is_empty() => self.parse(&text).map(Some),
            _ => Ok(None),
        }
    }

    fn parse(&self, text: &str) -> io::Result<Mark> {
        Mark::read(text, self.signer)
            .ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "the file is damaged"))
    }
}

fn read_if_any(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let mut staged = StagedFile::create_clearing(path)?;
    staged.file().write_all(text.as_bytes())?;
    staged.commit()?;
    filesystem::hand_over(path)
}

/// For `map_err`: adds what the file is for, and what to do.
fn unusable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        let advice = match error.kind() {
            ErrorKind::InvalidData => {
                "restore it, or remove it if you are sure that the next feed will be the newest"
            }
            _ => "set XDG_STATE_HOME to a folder that can be written to",
        };
        let why = format!("cannot remember the feed's sequence here: {error}; {advice}");
        Error::at(path)(io::Error::new(error.kind(), why))
    }
}
