//! Writes a pin, in place of an older one of the same data.
//!
//! Whoever reads the data first asks what is [known](PinWriter::known) of each file, from the older
//! pin or from a run that was cut short. What it does read goes into a journal at once, so memory
//! holds no outboards, and the next run need not read it again.

mod folder;
mod journal;
mod old;

pub use journal::Progress;

use crate::StagedFile;
use crate::folder::refuse;
use baostream_blob::{Error, Refusal};
use baostream_encoding::{ClaimedLen, GroupSize, Hash, Layout, Mode, Params, ReadAt};
use baostream_protocol::pin::{Change, ChangeKind, Kind, Note, PinHead, Place};
use baostream_protocol::{Directory, Pin, PinError};
use journal::Journal;
use old::OldPin;
use std::collections::{HashMap, HashSet};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// How a pin is written.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PinOptions {
    /// The group size of all outboards. Without it an older pin's stays, or else each file gets the
    /// smallest that keeps its outboard within 1 MiB.
    pub group: Option<GroupSize>,
    /// Whether files of an older pin may change or go, which is otherwise
    /// [refused](Refusal::PinChanges).
    pub accepts_changes: bool,
    /// More places that have the data.
    pub places: Vec<Place>,
}

/// A pin that is being made. Its calls block, and several threads may make them.
#[derive(Debug)]
pub struct PinWriter {
    path: PathBuf,
    options: PinOptions,
    /// Files that the pin is to be no more readable than.
    sources: Vec<PathBuf>,
    old: Option<OldPin>,
    journal: Journal,
    /// By their paths. That of a lone file is empty.
    known: HashMap<String, PinnedFile>,
}

/// A file that has been read.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PinnedFile {
    /// Its hash.
    pub hash: Hash,
    /// The layout of its outboard, which has its size.
    pub layout: Layout,
    /// What it was read against.
    pub note: Note,
    outboard: Stored,
}

/// Where an outboard starts.
#[derive(Debug, Clone, Copy)]
enum Stored {
    InOldPin(u64),
    InJournal(u64),
}

/// A pin that has been written.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Pinned {
    /// The hash of its file or directory.
    pub hash: Hash,
    /// Where it is.
    pub path: PathBuf,
    /// How many files it covers.
    pub files: u64,
    /// Their bytes together.
    pub size: u64,
    /// Its places.
    pub places: Vec<Place>,
    /// How it differs from the pin that it has replaced, if there was one.
    pub changes: Option<Vec<Change>>,
}

impl PinWriter {
    /// Starts on the pin at `path`. It refuses to replace anything but a sound pin, and fails while
    /// another process is making the same one.
    pub fn open(path: &Path, options: PinOptions) -> Result<Self, Error> {
        Self::open_derived(path, options, Vec::new())
    }

    fn open_derived(
        path: &Path,
        mut options: PinOptions,
        sources: Vec<PathBuf>,
    ) -> Result<Self, Error> {
        if !path.file_name().is_some_and(|name| Pin::is_name(&name.to_string_lossy())) {
            return Err(Error::Options(format!("{path:?}: the name of a pin ends in .pin")));
        }
        if path.exists() && !path.is_file() {
            return Err(refuse(path, "this is not a file, so it cannot be the pin"));
        }
        let staged = StagedFile::resume_derived(path, &as_paths(&sources));
        let (journal, read) = staged.and_then(Journal::open).map_err(Error::at(path))?;
        let old = OldPin::open(path)?;
        let mut known = HashMap::new();
        if let Some(old) = &old {
            options.group = options.group.or(old.pin.head().group);
            known = old.files().map_err(Error::at(path))?;
        }
        known.extend(read);
        Ok(Self { path: path.to_owned(), options, sources, old, journal, known })
    }

    /// The layout that a file of `size` bytes gets.
    pub fn layout(&self, size: u64) -> Layout {
        Pin::layout(ClaimedLen::new(size), self.options.group)
    }

    /// Fails if files of these sizes would take the pin over its limit.
    pub fn check_sizes(&self, sizes: impl IntoIterator<Item = u64>) -> Result<(), Error> {
        let lens = sizes.into_iter().map(|size| Pin::stored_len(&self.layout(size)));
        if lens.fold(0, u64::saturating_add) > Pin::MAX_LEN {
            Err(self.too_large())
        } else {
            Ok(())
        }
    }

    /// The file at `path` as it was last read, if that can be used again. A lone file has the empty
    /// path. It is for the caller to tell by the note whether it has changed.
    pub fn known(&self, path: &str) -> Option<PinnedFile> {
        let known = self.known.get(path)?;
        let file = &PinnedFile { layout: self.layout(known.size()), ..known.clone() };
        if file.layout.size() != known.layout.size() {
            return None;
        }
        if Pin::stored_len(&file.layout) > 0 {
            let outboard = self.outboard(file).ok()?;
            let has_len = outboard.starts_with(&file.size().to_le_bytes());
            if !has_len || Params::default().hash_of_outboard(&outboard).ok()? != Some(file.hash) {
                return None;
            }
        }
        Some(file.clone())
    }

    /// Takes in a file that has been read, with its outboard of the right [layout](Self::layout).
    pub fn add(
        &self,
        path: &str,
        hash: Hash,
        note: Note,
        outboard: &dyn ReadAt,
    ) -> Result<PinnedFile, Error> {
        let file = self.journal.add(path, hash, note, outboard).map_err(Error::at(&self.path))?;
        // An outboard without parents does not show its group size.
        Ok(PinnedFile { layout: self.layout(file.size()), ..file })
    }

    /// How far an earlier run got with the file at `path`, if it did not finish that.
    pub fn progress(&self, path: &str) -> Option<Progress> {
        self.journal.progress(path).filter(|it| it.layout == self.layout(it.size()))
    }

    /// Notes how far this run has got. Its `tree` is what follows the `known` bytes of earlier calls.
    pub fn note_progress(&self, path: &str, progress: &Progress, known: u64) -> Result<(), Error> {
        self.journal.note_progress(path, progress, known).map_err(Error::at(&self.path))
    }

    /// Writes the pin of one file, which lies at `places`.
    pub fn finish_file(
        self,
        name: &str,
        file: PinnedFile,
        places: Vec<Place>,
    ) -> Result<Pinned, Error> {
        let head = PinHead::new(Kind::File, file.hash, file.layout.claimed_len(), name.into());
        self.finish(head, Vec::new(), &[file], places)
    }

    /// Writes the pin of a folder. `files` are its members, in their order.
    pub fn finish_folder(
        self,
        name: &str,
        directory: &Directory,
        files: &[PinnedFile],
        places: Vec<Place>,
    ) -> Result<Pinned, Error> {
        let listing = directory.to_bytes();
        let hash = Mode::PLAIN.hasher().update(&listing).finalize();
        let size = ClaimedLen::new(listing.len() as u64);
        self.finish(PinHead::new(Kind::Directory, hash, size, name.into()), listing, files, places)
    }

    fn finish(
        self,
        mut head: PinHead,
        listing: Vec<u8>,
        files: &[PinnedFile],
        places: Vec<Place>,
    ) -> Result<Pinned, Error> {
        let mut seen = HashSet::new();
        let distinct = Vec::from_iter(files.iter().filter(|file| seen.insert(file.hash)));
        let mut record = Vec::new();
        for file in files {
            file.note.write(&mut record);
        }
        for place in places.iter().chain(&self.options.places) {
            if !head.places.contains(place) {
                head.places.push(place.clone());
            }
        }
        head.group = self.options.group;
        head.outboards_len = distinct.iter().map(|file| Pin::stored_len(&file.layout)).sum();
        head.record_len = record.len() as u64;
        let start = head.to_bytes().map_err(|_| self.too_large())?;

        let listing = bytes::Bytes::from(listing);
        let new = PinHead::parse(&start).and_then(|head| Pin::new(head, listing.clone()));
        let new = new.map_err(|why| Error::Pin { name: format!("{:?}", self.path), why })?;
        let changes = self.old.as_ref().map(|old| old.pin.changes(&new));
        if let Some(changes) = &changes
            && changes.iter().any(|change| change.kind != ChangeKind::Added)
            && !self.options.accepts_changes
        {
            return Err(Refusal::PinChanges { pin: self.path, changes: changes.clone() }.into());
        }
        self.write(&[&start, &listing], &distinct, &record).map_err(Error::at(&self.path))?;
        self.journal.clear();
        Ok(Pinned {
            hash: head.hash,
            path: self.path,
            files: files.len() as u64,
            size: files.iter().map(PinnedFile::size).fold(0, u64::saturating_add),
            places: head.places,
            changes,
        })
    }

    fn write(&self, front: &[&[u8]], files: &[&PinnedFile], record: &[u8]) -> io::Result<()> {
        let mut staged = StagedFile::create_derived(&self.path, &as_paths(&self.sources))?;
        let mut output = BufWriter::with_capacity(256 << 10, staged.file());
        for part in front {
            output.write_all(part)?;
        }
        for file in files {
            output.write_all(&self.outboard(file)?)?;
        }
        output.write_all(record)?;
        output.flush()?;
        drop(output);
        staged.commit()
    }

    /// As the pin has it, which is not at all for a file of one group.
    fn outboard(&self, file: &PinnedFile) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; Pin::stored_len(&file.layout) as usize];
        match (file.outboard, &self.old) {
            (Stored::InOldPin(offset), Some(old)) => old.file.read_exact_at(offset, &mut bytes)?,
            (Stored::InOldPin(_), None) => return Err(io::ErrorKind::InvalidInput.into()),
            (Stored::InJournal(offset), _) => self.journal.read(offset, &mut bytes)?,
        }
        Ok(bytes)
    }

    fn too_large(&self) -> Error {
        Error::Pin { name: format!("{:?}", self.path), why: PinError::TooLarge }
    }
}

impl PinnedFile {
    /// Its size.
    pub fn size(&self) -> u64 {
        self.layout.claimed_len().unverified()
    }
}

fn as_paths(paths: &[PathBuf]) -> Vec<&Path> {
    paths.iter().map(PathBuf::as_path).collect()
}
