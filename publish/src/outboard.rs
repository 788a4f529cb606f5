//! Writes a file's outboard in place of an older one, unless the file has rotted.
//!
//! The old outboard is the only record of what the file should hold. If the two differ though
//! nothing has written to the file since, a new outboard would make the damage official.

use baostream_blob::{Error, Refusal};
use baostream_encoding::{Format, Layout, Params, Ranges, ReadAt, Root};
use baostream_files::folder::refuse;
use baostream_files::local::in_place::{open_regular, read_steady};
use baostream_files::{Counted, StagedFile};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::SystemTime;

/// Which differences between a file and its old outboard are meant.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Changes {
    /// Any, if the file has been written to since. Otherwise they are [`Refusal::Damaged`].
    #[default]
    Edits,
    /// Any at all.
    Any,
    /// These bytes, appends and truncation. Others are [`Refusal::OtherChanges`].
    Listed(Ranges),
    /// The same, on the caller's word, so that only those bytes are read. If others have changed
    /// too, the hash is not the file's.
    Trusted(Ranges),
}

/// The outboard of one file. Its calls block, and replace the outboard in one step.
#[derive(Debug, Clone)]
pub struct Outboard<'a> {
    /// The tree's mode and group size.
    pub params: Params,
    /// The file.
    pub file: &'a Path,
    /// Where the outboard is.
    pub path: &'a Path,
    /// What may have changed since the outboard that is there was made.
    pub changes: Changes,
}

impl Outboard<'_> {
    /// As [`Outboard::write`], but the outboard must be there, and keeps its group size.
    pub fn update(mut self, progress: &(dyn Fn(u64) + Sync)) -> Result<Root, Error> {
        let (old, _) = open_regular(self.path).map_err(Error::at(self.path))?;
        let layout = layout_of(&old).map_err(Error::at(self.path))?;
        if layout.size() > EMPTY_SIZE {
            self.params = self.params.with_group(layout.group());
        }
        drop(old);
        self.write(progress)
    }

    /// Makes it. `progress` is called with each count of bytes read.
    pub fn write(&self, progress: &(dyn Fn(u64) + Sync)) -> Result<Root, Error> {
        // Comparing opens both, which would wait on a FIFO.
        let is_same = || same_file::is_same_file(self.file, self.path).unwrap_or(false);
        if self.file.is_file() && self.path.is_file() && is_same() {
            return Err(refuse(self.path, "this is the file itself, and not its outboard"));
        }
        let mut new =
            StagedFile::create_derived(self.path, &[self.file]).map_err(Error::at(self.path))?;
        let (root, _) = read_steady(self.file, |file| match &self.changes {
            Changes::Trusted(changed) => {
                io::copy(&mut open_regular(self.path)?.0, new.file())?;
                self.params.update(file, new.file(), changed)
            }
            _ => self.params.encode_file(Format::Outboard, Counted(file, progress), new.file()),
        })
        .map_err(Error::between(self.file, self.path))?;
        self.check(&root, new.file())?;
        new.commit().map_err(Error::at(self.path))?;
        Ok(root)
    }

    fn check(&self, root: &Root, new: &File) -> Result<(), Error> {
        let path = self.file.to_owned();
        match &self.changes {
            Changes::Edits if self.is_newer_than_file() => {
                let Some((layout, mut ranges)) = self.compare(new)? else { return Ok(()) };
                let old_len = layout.claimed_len().unverified();
                let len = root.verified_len().get();
                ranges.insert(old_len.min(len)..old_len.max(len));
                if !ranges.is_empty() {
                    return Err(Refusal::Damaged { path, ranges }.into());
                }
            }
            Changes::Listed(listed) => {
                let Some((layout, mut ranges)) = self.compare(new)? else { return Ok(()) };
                for range in listed.iter() {
                    ranges.remove(layout.cover(range));
                }
                if !ranges.is_empty() {
                    return Err(Refusal::OtherChanges { path, ranges }.into());
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn is_newer_than_file(&self) -> bool {
        let Ok(made) = self.path.metadata().and_then(|outboard| outboard.modified()) else {
            return false;
        };
        // A symlink that now points to an older file has changed too.
        let both = [self.file.metadata(), self.file.symlink_metadata()];
        both.iter().flatten().all(|file| last_touched(file) < made)
    }

    /// The old outboard's layout, and the groups that differ from it. `None` if that outboard is
    /// itself damaged, and so no record of anything.
    fn compare(&self, new: &File) -> Result<Option<(Layout, Ranges)>, Error> {
        let compare = || {
            let (old, _) = open_regular(self.path)?;
            let layout = layout_of(&old)?;
            if layout.group() == self.params.group() || layout.size() == EMPTY_SIZE {
                return Ok((layout, self.params.changes(&old, new)?));
            }
            let params = self.params.with_group(layout.group());
            let mut alike = tempfile::tempfile()?;
            params.encode_file(Format::Outboard, &open_regular(self.file)?.0, &mut alike)?;
            io::Result::Ok((layout, params.changes(&old, &alike)?))
        };
        match compare() {
            Ok(found) => Ok(Some(found)),
            Err(error)
                if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::InvalidInput) =>
            {
                Ok(None)
            }
            Err(error) => Err(Error::at(self.path)(error)),
        }
    }
}

/// The size of an outboard that has only the length.
const EMPTY_SIZE: u64 = 8;

fn layout_of(outboard: &File) -> io::Result<Layout> {
    let size = outboard.size()?;
    if size < EMPTY_SIZE || Layout::is_headerless(size) {
        let why = "this is not an outboard that starts with its file's length; make a new outboard";
        return Err(io::Error::new(ErrorKind::InvalidInput, why));
    }
    let mut head = [0; EMPTY_SIZE as usize];
    outboard.read_exact_at(0, &mut head)?;
    Ok(Layout::infer(size, &head, 0)?)
}

/// The later of its two times, since a copy or a rename may bring an old modification time.
#[cfg_attr(not(unix), expect(clippy::disallowed_methods, reason = "musl is for Linux"))]
fn last_touched(file: &Metadata) -> SystemTime {
    let modified = file.modified().unwrap_or_else(|_| SystemTime::now());
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let changed =
            std::time::Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        modified.max(SystemTime::UNIX_EPOCH + changed)
    }
    #[cfg(not(unix))]
    modified.max(file.created().unwrap_or(modified))
}
