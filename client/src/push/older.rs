//! Finds what a blob has in common with its older version on the server, from their trees alone.

use crate::{Blob, Error, Hash, Remote};
use baostream_blob::gather;
use baostream_encoding::{Diff, DiffStep, GroupSize, Layout, Ranges, Tree};
use baostream_protocol::Directory;
use bytes::Bytes;
use futures_util::TryStreamExt;
use std::collections::HashMap;

const FIRST_READ: u64 = 16 << 10;
const LONGEST_READ: u64 = 1 << 20;

/// For each file of `new`, the file that the directory `old` has at the same path.
pub(super) async fn older_members(
    remote: &Remote,
    old: Hash,
    new: &Directory,
) -> Result<HashMap<Hash, Hash>, Error> {
    let old = remote.blob(old).await?.directory().await?;
    let by_path: HashMap<&str, Hash> =
        old.members().iter().map(|member| (member.path.as_str(), member.hash)).collect();
    let mut pairs = HashMap::new();
    for member in new.members() {
        if let Some(older) = by_path.get(member.path.as_str()) {
            pairs.insert(member.hash, *older);
        }
    }
    Ok(pairs)
}

/// The groups of `new` that `old` has at the same offsets.
pub(super) async fn unchanged(new: &Blob, old: &Blob) -> Result<Ranges, Error> {
    let mut diff = Diff::new(tree_of(new).await?, tree_of(old).await?);
    let mut outboards = [new, old].map(|blob| Outboard { blob, start: 0, bytes: Bytes::new() });
    let mut same = Ranges::from(0..new.verified_len().get());
    while let Some(step) = diff.step() {
        match step {
            DiffStep::Differs(range) => same.remove(range),
            DiffStep::Read { side, offset, .. } => {
                let parent = outboards[side as usize].parent(offset).await?;
                diff.supply(side, &parent).map_err(Error::Slice)?;
            }
        }
    }
    Ok(same)
}

async fn tree_of(blob: &Blob) -> Result<Tree, Error> {
    let len = blob.verified_len();
    let last = blob.pieces(len.get()..len.get()).try_next().await?;
    let last = last.ok_or(Error::lost(blob.hash()))?;
    Tree::new(blob.hash(), Layout::new(len, GroupSize::DEFAULT), &last).map_err(Error::Slice)
}

/// A blob's outboard, which is read from front to back.
struct Outboard<'a> {
    blob: &'a Blob,
    /// Where `bytes` are in it.
    start: u64,
    bytes: Bytes,
}

impl Outboard<'_> {
    async fn parent(&mut self, offset: u64) -> Result<[u8; 64], Error> {
        if let Some(parent) = self.held(offset) {
            return Ok(parent);
        }
        // Reads that follow one another mean that much differs, so this reads further ahead.
        let held = self.bytes.len() as u64;
        let follows = offset < self.start + 2 * held;
        let len = if follows { (2 * held).clamp(FIRST_READ, LONGEST_READ) } else { FIRST_READ };
        self.bytes = gather(self.blob.outboard(offset..offset + len)).await?;
        self.start = offset;
        self.held(offset).ok_or(Error::lost(self.blob.hash()))
    }

    fn held(&self, offset: u64) -> Option<[u8; 64]> {
        let inside = usize::try_from(offset.checked_sub(self.start)?).ok()?;
        self.bytes.get(inside..)?.first_chunk().copied()
    }
}
