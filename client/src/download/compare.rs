//! Resume, repair and update are one thing: finding the groups of a local file that
//! the remote tree vouches for.

use crate::Error;
use crate::download::sink::Sink;
use crate::pack::Prefixes;
use crate::session::readers::Shared;
use baostream_blob::unblock;
use baostream_encoding::{
    Diff, DiffStep, Encoding, Format, GroupSize, Hash, Layout, Params, Piece, Ranges, ReadAt, Root,
    Side, Tree, WriteAt,
};
use baostream_files::FileStart;
use baostream_protocol::fetch::OutboardPart;
use bytes::Bytes;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs::File, io, ops::Range};

/// A file up to this size has its outboard in memory, which takes 256 KiB.
const IN_MEMORY: u64 = 64 << 20;
const FIRST_READ: u64 = 64;
const MAX_READ: u64 = 1 << 20;

/// A local file with the outboard of whatever it holds.
pub(crate) struct Local {
    pub root: Root,
    pub path: PathBuf,
    pub file: File,
    outboard: Box<dyn ReadAt + Send>,
    /// The hash of the image at the start of a device, if that is known.
    pub image: Option<Hash>,
}

impl Local {
    /// Hashes `file`, which is at `path`.
    pub async fn hash(file: File, path: &Path) -> Result<Arc<Self>, Error> {
        let owned = path.to_owned();
        let local = unblock(move || match file.size()? {
            len @ ..=IN_MEMORY => Self::encode(file, len, owned, Vec::new()),
            len => Self::encode(file, len, owned, tempfile::tempfile()?),
        });
        Ok(Arc::new(local.await.map_err(Error::at(path))?))
    }

    /// Hashes the first `len` bytes of a device. The outboard is kept in memory, since a machine that
    /// updates its partitions may have no other place to write. This blocks.
    pub fn of_device(device: File, len: u64, path: PathBuf) -> io::Result<Self> {
        Self::encode(device, len, path, Vec::new())
    }

    fn encode(
        file: File,
        len: u64,
        path: PathBuf,
        mut outboard: impl WriteAt + Send + 'static,
    ) -> io::Result<Self> {
        let start = FileStart { file: &file, len };
        let root = Params::default().encode_file(Format::Outboard, start, &mut outboard)?;
        Ok(Self { root, path, file, outboard: Box::new(outboard), image: None })
    }

    /// The hash of its first `len` bytes, if it has so many and they can be read. This blocks.
    pub fn hash_of_first(&self, len: u64) -> Option<Hash> {
        let piece = self.encoding().piece(len.checked_sub(1)?..len).ok()?;
        piece.prefix_hash(self.root.hash(), len).ok()
    }

    fn is(&self, hash: Hash) -> bool {
        self.root.hash() == hash || self.image == Some(hash)
    }

    fn encoding(&self) -> Encoding<&File, &dyn ReadAt> {
        let layout = Layout::new(self.root.verified_len(), GroupSize::DEFAULT);
        Encoding::with_layout(Params::default(), layout, &self.file, &*self.outboard)
    }

    /// Copies `ranges` to `sink`, and gives those that it could. They are verified again on
    /// the way, in case the file has changed since it was hashed.
    pub fn copy(&self, ranges: &Ranges, sink: &Sink) -> Result<Ranges, Error> {
        let encoding = self.encoding();
        let mut copied = Ranges::new();
        for mut range in ranges.iter() {
            while !range.is_empty() {
                let Ok(piece) = encoding.piece(range.clone()) else { return Ok(copied) };
                let end = piece.range().end.min(range.end);
                let Ok(bytes) = piece.verify_part(self.root.hash(), range.start..end) else {
                    return Ok(copied);
                };
                sink.write(range.start, &bytes)?;
                copied.insert(range.start..end);
                range.start = end;
            }
        }
        Ok(copied)
    }

    /// The groups that are the same in this file and the remote blob. `last` is that blob's final
    /// piece, which proves its length, and `layout` is that of its outboard.
    ///
    /// It descends the remote tree, and reads ahead in it to save round trips. `bandwidth_delay` gives the
    /// number of bytes that take as long as one round trip.
    pub async fn matching(
        self: &Arc<Self>,
        hash: Hash,
        (last, layout): (&Piece, Layout),
        remote: &Shared,
        bandwidth_delay: impl Fn() -> u64,
    ) -> Result<Ranges, Error> {
        let len = last.range().end;
        let local = self.clone();
        let ours = unblock(move || local.encoding().tree(local.root.hash()))
            .await
            .map_err(Error::at(&self.path))?;
        let Ok(theirs) = Tree::new(hash, layout, last) else { return Ok(Ranges::new()) };
        let mut walk =
            Comparison { diff: Diff::new(ours, theirs), same: Ranges::from(0..len), part: None };
        let mut read_len = FIRST_READ;
        loop {
            let local = self.clone();
            let previous = walk.part.as_ref().map(|(start, part)| start + part.bytes.len() as u64);
            let need;
            (walk, need) = unblock(move || {
                let need = walk.advance(&*local.outboard);
                (walk, need)
            })
            .await;
            let (offset, start) = match need.map_err(Error::at(&self.path))? {
                Need::Nothing => return Ok(walk.same),
                Need::Parent { offset, start } => (offset, start),
                Need::Another { offset, start, liar } => {
                    remote.reject_outboard(liar, start);
                    (offset, start)
                }
            };
            // Reads that follow one another mean that much differs, so read further ahead.
            let follows = previous.is_some_and(|end| offset < end + read_len.max(1024));
            read_len = if follows { read_len * 2 } else { FIRST_READ };
            read_len = read_len.max(2 * bandwidth_delay()).min(MAX_READ);
            let part = remote.outboard_part(Some(layout.group()), offset..offset + read_len);
            walk.part = part.await?.map(|part| (offset, part));
            if walk.part.is_none() {
                walk.same.remove(start..u64::MAX);
                return Ok(walk.same);
            }
        }
    }
}

impl Prefixes for Vec<Arc<Local>> {
    fn has(&self, hash: Hash) -> bool {
        self.iter().any(|local| local.is(hash))
    }

    fn read(&self, hash: Hash, offset: u64, buffer: &mut [u8]) {
        if let Some(local) = self.iter().find(|local| local.is(hash)) {
            local.file.read_exact_at(offset, buffer).ok();
        }
    }
}

struct Comparison {
    diff: Diff,
    /// The remote blob, less what has been found to differ.
    same: Ranges,
    /// The latest part of the remote outboard, with its offset.
    part: Option<(u64, OutboardPart)>,
}

/// What a comparison needs next: the parent at `offset` of the remote outboard, whose subtree
/// begins at byte `start` of the blob. It needs `Another` copy if the mirror `liar` sent a wrong
/// one.
enum Need {
    Nothing,
    Parent { offset: u64, start: u64 },
    Another { offset: u64, start: u64, liar: usize },
}

impl Comparison {
    /// Compares until it needs more of the remote outboard.
    fn advance(&mut self, local: &dyn ReadAt) -> io::Result<Need> {
        while let Some(step) = self.diff.step() {
            match step {
                DiffStep::Differs(range) => self.same.remove(range),
                DiffStep::Read { side: Side::A, offset, .. } => {
                    let mut parent = [0; 64];
                    local.read_exact_at(offset, &mut parent)?;
                    self.diff.supply(Side::A, &parent)?;
                }
                DiffStep::Read { side: Side::B, offset, under: Range { start, .. } } => {
                    let found = self.part.as_ref().and_then(|(at, part)| {
                        Some((parent_at(&part.bytes, offset - at)?, part.mirror))
                    });
                    let Some((parent, liar)) = found else {
                        return Ok(Need::Parent { offset, start });
                    };
                    if self.diff.supply(Side::B, parent).is_err() {
                        return Ok(Need::Another { offset, start, liar });
                    }
                }
            }
        }
        Ok(Need::Nothing)
    }
}

fn parent_at(bytes: &Bytes, offset: u64) -> Option<&[u8; 64]> {
    bytes.get(usize::try_from(offset).ok()?..)?.first_chunk()
}
