//! The pin of a local folder, which lies beside it.

use super::{PinOptions, PinWriter, Pinned, PinnedFile};
use crate::folder::{locate, refuse};
use crate::local::in_place::{self, changed, open_regular, read_steady};
use crate::{Counted, Scan, ScannedFile};
use baostream_blob::Error;
use baostream_encoding::{Format, Params};
use baostream_protocol::pin::{Note, Place, Stamp};
use baostream_protocol::{Directory, Member, Pin};
use std::path::{Path, PathBuf};

/// The pin is no more readable than the first so many of the folder's private files.
const PRIVATE_SOURCES: usize = 256;

impl PinWriter {
    /// Where the pin of `folder` goes: `FOLDER.pin`.
    pub fn path_beside(folder: &Path) -> Result<PathBuf, Error> {
        let named = match folder.file_name() {
            Some(name) => folder.with_file_name(name),
            None => locate(folder)?.0,
        };
        if named.file_name().is_none_or(|name| name.to_str().is_none()) {
            return Err(refuse(
                folder,
                "a pin is named after its folder, so the folder needs a name that is UTF-8",
            ));
        }
        Ok(named.with_added_extension(Pin::EXTENSION))
    }

    /// Writes the pin of `folder` [beside it](PinWriter::path_beside). It reads, on all cores, the
    /// files of `scan` that are new or have been touched. `progress` gets each count of bytes.
    pub fn for_folder(
        folder: &Path,
        scan: &Scan,
        options: PinOptions,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(Pinned, Directory), Error> {
        let path = Self::path_beside(folder)?;
        let private = scan.files.iter().filter(|file| file.is_private).take(PRIVATE_SOURCES);
        let sources = private.map(|file| file.path.clone()).collect();
        let writer = Self::open_derived(&path, options, sources)?;
        writer.check_sizes(scan.files.iter().map(|file| file.size))?;
        let (directory, mut files) = scan.read(|file| {
            let pinned = writer.read_local(file, progress)?;
            let size = pinned.layout.claimed_len();
            let member = Member::new(&*file.member, pinned.hash, size, file.executable);
            Ok((member, (file.member.clone(), pinned)))
        })?;
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let files = Vec::from_iter(files.into_iter().map(|(_, pinned)| pinned));
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let places = vec![Place::Beside(name.to_string())];
        Ok((writer.finish_folder(&name, &directory, &files, places)?, directory))
    }

    fn read_local(
        &self,
        file: &ScannedFile,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<PinnedFile, Error> {
        let (_, before) = open_regular(&file.path).map_err(Error::at(&file.path))?;
        let note = note_of(&before);
        if let Some(known) = self.known(&file.member).filter(|known| known.note == note) {
            progress(known.size());
            return Ok(known);
        }
        let params = Params::new(self.layout(before.len).group());
        let mut outboard = Vec::new();
        let (root, after) = read_steady(&file.path, |input| {
            params.encode_file(Format::Outboard, Counted(input, progress), &mut outboard)
        })
        .map_err(Error::at(&file.path))?;
        if after.stamp != before {
            return Err(Error::at(&file.path)(changed()));
        }
        self.add(&file.member, root.hash(), note, &outboard)
    }
}

fn note_of(stamp: &in_place::Stamp) -> Note {
    let facts = [&stamp.len.to_le_bytes()[..], &stamp.digest].concat();
    Note::new(None, Some(Stamp::of(&facts)))
}
