//! What a run has read so far, in `NAME.pin.baostream.part`.
//!
//! An entry is a digest, a line of JSON and the bytes that this announces. Entries are only
//! appended, and are never synced: the first that does not match its digest ends the journal.

use super::{PinnedFile, Stored};
use crate::StagedFile;
use baostream_encoding::{ClaimedLen, GroupSize, Hash, Layout, Mode, ReadAt, WriteAt};
use baostream_protocol::Pin;
use baostream_protocol::pin::Note;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

const MAX_LINE: u64 = 64 << 10;

#[derive(Debug)]
pub(super) struct Journal {
    /// It holds the lock, and removes the file if that is left empty.
    _staged: StagedFile,
    file: File,
    end: Mutex<u64>,
    /// The files that an earlier run did not finish.
    unfinished: HashMap<String, Unfinished>,
}

/// How far the reading of one file has come.
#[derive(Debug, Clone)]
pub struct Progress {
    /// The layout of its outboard, which has the size that is claimed for it.
    pub layout: Layout,
    /// What it is being read against.
    pub note: Note,
    /// How many of its bytes have been hashed.
    pub offset: u64,
    /// The saved state of its encoder.
    pub tree: Vec<u8>,
    /// That of its checksum.
    pub digests: Vec<u8>,
}

#[derive(Debug)]
struct Unfinished {
    /// Without its tree, which lies in these parts of the journal.
    progress: Progress,
    tree: Vec<Range<u64>>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    path: String,
    size: u64,
    group: u64,
    note: Note,
    /// How many bytes follow the line.
    bytes: u64,
    state: State,
}

#[derive(Serialize, Deserialize)]
enum State {
    /// Its outboard follows.
    Read { hash: String },
    /// The part of its encoder's state follows that comes after the `known` bytes.
    Reading { offset: u64, known: u64, digests: Vec<u8> },
}

impl Journal {
    /// Also gives the files that earlier runs have finished.
    pub fn open(mut staged: StagedFile) -> io::Result<(Self, HashMap<String, PinnedFile>)> {
        let file = staged.file().try_clone()?;
        let mut read = HashMap::new();
        let mut unfinished = HashMap::new();
        let mut input = BufReader::new(&file);
        input.rewind()?;
        let mut end = 0;
        while let Some((entry, bytes)) = read_entry(&mut input, end)? {
            end = bytes.end;
            let Some(group) = GroupSize::from_bytes(entry.group) else { continue };
            let layout = Layout::new(ClaimedLen::new(entry.size), group);
            let earlier: Option<Unfinished> = unfinished.remove(&entry.path);
            let note = entry.note;
            match entry.state {
                State::Read { hash } => {
                    let Ok(hash) = Hash::from_hex(hash) else { continue };
                    let outboard = Stored::InJournal(bytes.start);
                    read.insert(entry.path, PinnedFile { hash, layout, note, outboard });
                }
                State::Reading { offset, known, digests } => {
                    let mut tree = earlier.filter(|_| known > 0).map_or(Vec::new(), |it| it.tree);
                    tree.push(bytes);
                    let progress = Progress { layout, note, offset, tree: Vec::new(), digests };
                    unfinished.insert(entry.path, Unfinished { progress, tree });
                }
            }
        }
        file.set_len(end)?;
        Ok((Self { _staged: staged, file, end: end.into(), unfinished }, read))
    }

    pub fn add(
        &self,
        path: &str,
        hash: Hash,
        note: Note,
        outboard: &dyn ReadAt,
    ) -> io::Result<PinnedFile> {
        let mut bytes = vec![0; outboard.size()? as usize];
        outboard.read_exact_at(0, &mut bytes)?;
        let layout = Layout::infer(bytes.len() as u64, &bytes, 0)?;
        bytes.truncate(Pin::stored_len(&layout) as usize);
        let state = State::Read { hash: hash.to_string() };
        let start = self.append(path, &layout, &note, state, &bytes)?;
        Ok(PinnedFile { hash, layout, note, outboard: Stored::InJournal(start) })
    }

    pub fn progress(&self, path: &str) -> Option<Progress> {
        let unfinished = self.unfinished.get(path)?;
        let mut tree = Vec::new();
        for part in &unfinished.tree {
            let known = tree.len();
            tree.resize(known + (part.end - part.start) as usize, 0);
            self.read(part.start, &mut tree[known..]).ok()?;
        }
        Some(Progress { tree, ..unfinished.progress.clone() })
    }

    pub fn note_progress(&self, path: &str, progress: &Progress, known: u64) -> io::Result<()> {
        let Progress { layout, note, offset, tree, digests } = progress;
        let state = State::Reading { offset: *offset, known, digests: digests.clone() };
        self.append(path, layout, note, state, tree).map(drop)
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(offset, buffer)
    }

    /// A journal that stays is only out of date, so a failure does no harm.
    pub fn clear(&self) {
        self.file.set_len(0).ok();
    }

    /// Gives the offset of `bytes`.
    fn append(
        &self,
        path: &str,
        layout: &Layout,
        note: &Note,
        state: State,
        bytes: &[u8],
    ) -> io::Result<u64> {
        let entry = Entry {
            path: path.into(),
            size: layout.claimed_len().unverified(),
            group: layout.group().bytes(),
            note: note.clone(),
            bytes: bytes.len() as u64,
            state,
        };
        let mut line = serde_json::to_vec(&entry)?;
        line.push(b'\n');
        let digest = Mode::PLAIN.hasher().update(&line).update(bytes).finalize();
        let whole = [digest.as_bytes(), &line[..], bytes].concat();
        let mut end = self.end.lock().unwrap_or_else(PoisonError::into_inner);
        self.file.try_clone()?.write_all_at(*end, &whole)?;
        *end += whole.len() as u64;
        Ok(*end - bytes.len() as u64)
    }
}

/// The entry at `offset`, and where its bytes are, unless it is cut or damaged.
fn read_entry(input: &mut impl BufRead, offset: u64) -> io::Result<Option<(Entry, Range<u64>)>> {
    let mut digest = Vec::new();
    input.take(32).read_to_end(&mut digest)?;
    let mut line = Vec::new();
    input.take(MAX_LINE).read_until(b'\n', &mut line)?;
    let Ok(entry) = serde_json::from_slice::<Entry>(&line) else { return Ok(None) };
    let mut hasher = Mode::PLAIN.hasher();
    io::copy(&mut input.take(entry.bytes), hasher.update(&line))?;
    if hasher.finalize().as_bytes() != &digest[..] {
        return Ok(None);
    }
    let start = offset + (digest.len() + line.len()) as u64;
    let bytes = start..start + entry.bytes;
    Ok(Some((entry, bytes)))
}

impl Progress {
    /// The size that is claimed for the file.
    pub fn size(&self) -> u64 {
        self.layout.claimed_len().unverified()
    }
}
