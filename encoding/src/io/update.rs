//! Brings an outboard up to date with an edited blob, hashing only what changed.

use super::encoder::encode_subtree;
use crate::encode::Peak;
use crate::mode::first_bytes;
use crate::verify::Expected;
use crate::walk::{Node, Unit, Walk};
use crate::{
    ClaimedLen, Cv, Encoding, Format, Hash, Layout, PARENT_LEN, Params, Parent, Ranges, ReadAt,
    Root, WriteAt,
};
use std::io::{self, ErrorKind};

impl Params {
    /// Updates `outboard` in place for `data`, which has been edited since.
    ///
    /// `changed` lists the overwritten bytes. Appends and truncation show in the
    /// size and need not be listed, but bytes that were cut off and written again
    /// must be. **The result is right only if nothing else has changed.**
    ///
    /// The outboard keeps its group size; that of `self` counts only if it has no
    /// parents yet. Before anything is written, the first and last unchanged groups
    /// and every parent to be built on are verified. An IO error after that leaves
    /// the outboard useless, so update a copy if it must survive one.
    ///
    /// ```
    /// use baostream_encoding::{Params, Ranges};
    ///
    /// let mut blob = vec![0; 1 << 20];
    /// let (mut outboard, _) = Params::default().outboard(&blob);
    /// blob[5000] = 1;
    /// blob.extend(b"more");
    /// let root = Params::default().update(&blob, &mut outboard, &Ranges::from(5000..5001))?;
    /// assert_eq!(root.hash(), blake3::hash(&blob));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn update(
        &self,
        data: impl ReadAt,
        outboard: &mut impl WriteAt,
        changed: &Ranges,
    ) -> io::Result<Root> {
        if Layout::is_headerless(outboard.size()?) {
            let why = "an outboard without its length in front cannot be updated";
            return Err(io::Error::new(ErrorKind::InvalidInput, why));
        }
        let stored = Encoding::outboard(*self, &data, &*outboard)?;
        let old = stored.layout();
        if old.len <= old.group.bytes() {
            return self.encode_file(Format::Outboard, data, outboard);
        }
        let params = self.with_group(old.group);
        let new = Layout::new(ClaimedLen(data.size()?), old.group);

        // The last group that both lengths share is always hashed again. What lies
        // left of it is the same complete subtrees in both trees.
        let edge = old.cover(old.len.min(new.len).saturating_sub(1)..u64::MAX).start;
        let mut dirty: Ranges = changed.within(0..new.len).collect();
        let mut unlike_old: Ranges = dirty.iter().map(|range| old.cover(range)).collect();
        if new.len < old.len {
            unlike_old.insert(old.cover(new.len..u64::MAX).start..u64::MAX);
        }
        let intact = unlike_old.gaps(0..old.len);
        let Some((first, last)) = intact.iter().next().zip(intact.iter().next_back()) else {
            return params.encode_file(Format::Outboard, data, outboard);
        };
        let root = stored.parent(old.header, 0)?;
        let hash = Hash::from(first_bytes(self.mode.parent_root(&root)));
        // No hash vouches for the root, so each of its CVs needs a group beneath it.
        for offset in [last.end - 1, first.start] {
            stored.piece(offset..offset + 1)?.verify(hash)?;
        }

        let resized = new.len != old.len;
        if resized {
            dirty.insert(edge..u64::MAX);
        }
        let kept = check_paths(&params, &stored, hash, &dirty, edge)?;
        let mut rebuild = Rebuild { params, layout: new, outboard, path: Vec::new() };
        if resized {
            rebuild.move_subtrees(&old, &kept)?;
        }
        let peak = rebuild.run(&data, &dirty, resized.then_some((edge, &kept)))?;
        Ok(peak.unwrap_or_else(|| Peak::of_parent(&params, 0..new.len, &root)).into_root())
    }
}

/// Verifies the old parents whose CVs will be reused. Returns the complete
/// subtrees to the left of `edge`, if that is dirty.
fn check_paths(
    params: &Params,
    stored: &Encoding<impl ReadAt, impl ReadAt>,
    hash: Hash,
    dirty: &Ranges,
    edge: u64,
) -> io::Result<Vec<(Node, Cv)>> {
    let layout = stored.layout();
    let mut expected = Expected::new(hash);
    let mut kept = Vec::new();
    let mut walk = Walk::new(layout.len, dirty.iter(), layout.group, Unit::Group);
    while let Some(node) = walk.peek() {
        let above_edge = node.start < edge && edge < node.end();
        if walk.wants_whole_subtree() && !above_edge {
            walk.skip_subtree();
            continue;
        }
        let parent = stored.parent(layout.offset(&node), node.start)?;
        expected.check_parent(&params.mode, &node, &parent)?;
        let [left, _] = node.children();
        if above_edge && left.end() <= edge {
            kept.push((left, *expected.cv(&left)));
        }
        walk.next();
    }
    Ok(kept)
}

struct Rebuild<'a, W> {
    params: Params,
    layout: Layout,
    outboard: &'a mut W,
    /// The parents above the current node, waiting for their children's CVs.
    path: Vec<(Node, Parent)>,
}

impl<W: WriteAt> Rebuild<'_, W> {
    /// Shifts the parents of each kept subtree to its place in the new tree, where
    /// it has more ancestors if the blob grew, and fewer if it shrank.
    fn move_subtrees(&mut self, old: &Layout, kept: &[(Node, Cv)]) -> io::Result<()> {
        const STEP: u64 = 1 << 20;
        let grew = self.layout.len > old.len;
        let mut buffer = Vec::new();
        // Go against the direction of the shift, so as not to overwrite a source.
        let in_order = |count: u64| (0..count).map(move |i| if grew { count - 1 - i } else { i });
        for (node, _) in in_order(kept.len() as u64).map(|i| &kept[i as usize]) {
            let from = old.offset(node);
            let to = Format::Outboard.offset(&self.layout, &node.range());
            let size = if from == to { 0 } else { old.group.parents(node.len) * PARENT_LEN as u64 };
            for done in in_order(size.div_ceil(STEP)).map(|i| i * STEP) {
                buffer.resize((size - done).min(STEP) as usize, 0);
                self.outboard.read_exact_at(from + done, &mut buffer)?;
                self.outboard.write_all_at(to + done, &buffer)?;
            }
        }
        self.outboard.write_all_at(0, &self.layout.len.to_le_bytes())?;
        self.outboard.set_size(self.layout.size())
    }

    /// Hashes the dirty subtrees and their ancestors. Returns the root, if any
    /// was dirty. After a resize, the parents that reach past the edge are new.
    fn run(
        &mut self,
        data: &impl ReadAt,
        dirty: &Ranges,
        resized: Option<(u64, &Vec<(Node, Cv)>)>,
    ) -> io::Result<Option<Peak>> {
        let mut walk = Walk::new(self.layout.len, dirty.iter(), self.layout.group, Unit::Group);
        let mut last = None;
        while let Some(node) = walk.peek() {
            if walk.wants_whole_subtree() {
                walk.skip_subtree();
                let params = &self.params;
                let layout = &self.layout;
                let peak = encode_subtree(
                    params,
                    Format::Outboard,
                    layout,
                    node.range(),
                    data,
                    self.outboard,
                )?;
                last = Some(self.ascend(node, peak, walk.peek().map_or(0, |next| next.depth))?);
                continue;
            }
            let mut parent = [0; PARENT_LEN];
            match resized.filter(|(edge, _)| node.end() > *edge) {
                None => self.outboard.read_exact_at(self.layout.offset(&node), &mut parent)?,
                Some((_, kept)) => {
                    let left = node.children()[0].range();
                    if let Some((_, cv)) = kept.iter().find(|(other, _)| other.range() == left) {
                        parent[..cv.len()].copy_from_slice(cv);
                    }
                }
            }
            self.path.push((node, parent));
            walk.next();
        }
        Ok(last)
    }

    /// Hands a new CV to its parent, and writes the parents from `depth` down,
    /// which are now complete.
    fn ascend(&mut self, mut node: Node, mut peak: Peak, depth: u8) -> io::Result<Peak> {
        while let Some((above, parent)) = self.path.last_mut() {
            parent.as_chunks_mut().0[usize::from(node.side)] = peak.cv;
            if above.depth < depth {
                break;
            }
            self.outboard.write_all_at(self.layout.offset(above), parent)?;
            (node, peak) = (*above, Peak::of_parent(&self.params, above.range(), parent));
            self.path.pop();
        }
        Ok(peak)
    }
}
