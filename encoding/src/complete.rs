//! Checks a complete subtree of small groups in one go.
//!
//! Its shape is fixed, so it needs neither a walk nor a stack, which with 1 KiB groups take a
//! fifth of the time. It says only yes or no: the verifier finds a fault node by node.

use crate::batch::{CHUNKS, Input, group_cvs};
use crate::walk::{Node, Walk};
use crate::{CHUNK_LEN, Cv, PARENT_LEN, Params, Parent, lanes};
use alloc::{vec, vec::Vec};

/// Fewer would leave too many lanes empty.
const MIN_GROUPS: u64 = 64;

/// A subtree with a power of two of whole groups, all of which is wanted and has arrived.
///
/// Its nodes are numbered as in a heap: the top is 1, and the children of `n` are `2n` and `2n + 1`.
pub(crate) struct Complete {
    pub top: Node,
    group_len: u64,
    groups: usize,
}

impl Complete {
    /// The subtree under the upcoming node, if it is such a one.
    #[inline(always)]
    pub fn upcoming(params: &Params, walk: &Walk, input: &Input<'_>) -> Option<Self> {
        let group_len = params.group.bytes();
        let sizes = MIN_GROUPS * group_len..=(CHUNKS * CHUNK_LEN) as u64;
        let top = walk.peek().filter(|top| sizes.contains(&top.len))?;
        let data = top.len as usize;
        let groups = (top.len / group_len) as usize;
        let parents = (groups - 1) * PARENT_LEN;
        let has_arrived = match input.data {
            Some(apart) => apart.len() >= data && input.tree.len() >= parents,
            None => input.tree.len() >= parents + data,
        };
        (has_arrived && top.len.is_power_of_two() && !top.is_root() && walk.wants_whole_subtree())
            .then_some(Self { top, group_len, groups })
    }

    /// Whether every node in `input` hashes to what its parent says, and the top to `expected`.
    pub fn matches(&self, params: &Params, mut input: Input<'_>, expected: &Cv) -> bool {
        let mut parents: Vec<&Parent> = vec![&[0; PARENT_LEN]; self.groups - 1];
        let mut chunks = Vec::with_capacity(CHUNKS);
        self.visit(&mut input, |number, node, bytes| match node.is_parent {
            true => parents[number - 1] = &bytes.as_chunks().0[0],
            false => chunks.extend(bytes.as_chunks().0.iter().zip(node.start / CHUNK_LEN as u64..)),
        });
        let below = group_cvs(params, &chunks);
        let mut cvs = Vec::with_capacity(2 * self.groups);
        lanes::parent_cvs(params, &parents, &mut cvs);
        cvs.extend_from_slice(&below);
        cvs[0] == *expected
            && (cvs[1..].as_chunks::<2>().0.iter().zip(parents))
                .all(|(pair, parent)| pair == parent.as_chunks().0)
    }

    /// Takes its nodes out of `input`, and gives them in pre-order with their numbers.
    #[inline(always)]
    pub fn visit<'a>(&self, input: &mut Input<'a>, mut each: impl FnMut(usize, &Node, &'a [u8])) {
        for lowest in self.groups..2 * self.groups {
            let start = self.top.start + (lowest - self.groups) as u64 * self.group_len;
            let mut take = |height: u32, is_parent| {
                let number = lowest >> height;
                let len = self.group_len << height;
                let depth = self.top.depth + number.ilog2() as u8;
                let side = if number == 1 { self.top.side } else { number as u8 % 2 };
                let node = Node { start, len, depth, side, is_parent };
                let stream = input.stream(&node);
                let bytes = node.size();
                each(number, &node, &stream[..bytes]);
                *stream = &stream[bytes..];
            };
            // Before a group come the parents of which it is the first.
            for height in (1..lowest.trailing_zeros() + 1).rev() {
                take(height, true);
            }
            take(0, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::walk::Unit;
    use crate::{GroupSize, HEADER_LEN};

    /// The verifier would pass without this, node by node, so its own tests cannot tell.
    #[test]
    fn a_subtree_is_taken_once_its_last_byte_has_arrived_and_then_matches() {
        for (group, kib, is_fit) in
            [(1, 32, false), (1, 64, true), (1, 256, true), (1, 512, false), (4, 256, true)]
        {
            let group = GroupSize::from_bytes(group << 10).unwrap();
            let params = Params::default().with_group(group);
            let half = kib << 10;
            let blob = Vec::from_iter((0..2 * half).map(|index| (index % 251) as u8));
            let combined = params.encode(&blob).0;
            let outboard = params.outboard(&blob).0;
            let mut walk = Walk::new(blob.len() as u64, Some(0..u64::MAX), group, Unit::Group);
            let all = Input::combined(&combined[HEADER_LEN..]);
            assert!(Complete::upcoming(&params, &walk, &all).is_none(), "the root has no CV");

            // The right half, whose chunks do not count from 0.
            walk.next();
            walk.skip_subtree();
            let (root, below) = outboard[HEADER_LEN..].split_at(PARENT_LEN);
            let tree = &below[below.len() / 2..];
            let data = &blob[half..];
            let both = &combined[combined.len() - tree.len() - data.len()..];
            for input in [Input::combined(both), Input::apart(tree, data)] {
                let subtree = Complete::upcoming(&params, &walk, &input);
                let matches = subtree.map(|it| it.matches(&params, input, &root.as_chunks().0[1]));
                assert_eq!(matches, is_fit.then_some(true), "{kib} KiB in groups of {group}");
            }
            if let Some(subtree) = Complete::upcoming(&params, &walk, &Input::combined(both)) {
                let mut nodes = Vec::new();
                subtree.visit(&mut Input::combined(both), |_, node, _| nodes.push(*node));
                assert_eq!(nodes, Vec::from_iter(walk.clone()));
            }
            let short = [
                Input::combined(&both[1..]),
                Input::apart(&tree[1..], data),
                Input::apart(tree, &data[1..]),
            ];
            assert!(short.iter().all(|it| Complete::upcoming(&params, &walk, it).is_none()));
        }
    }
}
