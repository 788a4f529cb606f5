//! Updates and diffs.

use crate::cases::*;
use baostream_encoding::{Encoding, Mode, Params, Ranges, ReadAt, VerifyError};
use proptest::prelude::*;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The blob with `changed` flipped, cut or extended to `len`.
fn edited(blob: &[u8], changed: &Ranges, len: u64) -> Vec<u8> {
    let mut edited = blob.to_vec();
    edited.resize(len as usize, 7);
    changed.within(0..len).flatten().for_each(|at| edited[at as usize] ^= 1);
    edited
}

fn changes() -> impl Strategy<Value = Ranges> {
    prop_oneof![1 => Just(Ranges::new()), 4 => ranges()]
}

/// Bytes that count how many of them are read.
struct Metered<'a>(&'a [u8], AtomicUsize);

impl ReadAt for Metered<'_> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.1.fetch_add(buffer.len(), Relaxed);
        self.0.read_exact_at(offset, buffer)
    }
}

#[test]
fn an_update_and_a_diff_read_only_around_the_change() -> io::Result<()> {
    let (params, changed) =
        (Params::bao().with_mode(Mode::keyed(&[1; 32])), Ranges::span(300_000, 1));
    let old = blob(1 << 20);
    let new = edited(&old, &changed, 1 << 20);
    let (old_tree, old_root) = params.outboard(&old);
    let (data, mut tree) = (Metered(&new, 0.into()), old_tree.clone());
    let root = params.update(&data, &mut tree, &changed)?;
    assert_eq!(root.hash(), blake3::keyed_hash(&[1; 32], &new));
    assert_eq!(data.1.into_inner(), 3 * 1024, "the changed chunk, the first and the last");

    let tree = Metered(&tree, 0.into());
    let (a, b) =
        (Encoding::outboard(params, &old, &old_tree)?, Encoding::outboard(params, &new, &tree)?);
    assert_eq!(a.diff(old_root.hash(), &b, root.hash())?, Ranges::span(292 * 1024, 1024));
    assert_eq!(tree.1.load(Relaxed), 8 + 2 * 10 * 64, "the length and two paths");
    Ok(())
}

#[test]
fn a_false_outboard_is_refused_before_anything_is_written() {
    let (params, changed) = (Params::bao(), Ranges::span(0, 1));
    let old = blob(32 * 1024);
    let new = edited(&old, &changed, 32 * 1024);
    let (good, root) = params.outboard(&old);
    let with_len = |len: u64| [&len.to_le_bytes(), &good[8..]].concat();
    for bad in [
        params.outboard(&vec![0; old.len()]).0,
        // Twice the length at twice the group size has the same parents.
        with_len(64 * 1024),
        with_len(32 * 1024 - 1),
        flipped(&good, 8, 0),
        flipped(&good, 8 + 32, 0),
        flipped(&good, 8 + 4 * 64 + 40, 0),
    ] {
        let mut outboard = bad.clone();
        let error = params.update(&new, &mut outboard, &changed).unwrap_err();
        assert!(VerifyError::from_io(&error).is_some() && outboard == bad, "{error}");

        let (a, (tree, new_root)) =
            (Encoding::outboard(params, &old, &bad).unwrap(), params.outboard(&new));
        assert!(
            a.diff(root.hash(), &Encoding::outboard(params, &new, &tree).unwrap(), new_root.hash())
                .is_err()
        );
    }
    assert!(params.update(&new, &mut good[..1000].to_vec(), &changed).is_err());
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn no_damage_to_an_outboard_leads_an_update_to_a_wrong_hash(
        len in offset(), new_len in proptest::option::of(offset()), changed in changes(), group in group(),
        at in prop_oneof![0..3usize, 0..2000usize], bit in 0..8u8,
    ) {
        let (old, params) = (blob(len), Params::new(group));
        let new = edited(&old, &changed, new_len.unwrap_or(len));
        let (outboard, _) = params.outboard(&old);
        if let Ok(root) = params.update(&new, &mut flipped(&outboard, at % outboard.len(), bit), &changed) {
            prop_assert_eq!(root.hash(), blake3::hash(&new));
        }
    }
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn an_updated_outboard_equals_a_fresh_one(
        len in offset(), new_len in proptest::option::of(offset()), changed in changes(), group in group(),
    ) {
        let (old, params) = (blob(len), Params::new(group));
        let new = edited(&old, &changed, new_len.unwrap_or(len));
        let (mut outboard, _) = params.outboard(&old);
        let root = params.update(&new, &mut outboard, &changed)?;
        prop_assert_eq!(root.hash(), blake3::hash(&new));
        prop_assert!(outboard == params.outboard(&new).0);
    }

    #[test]
    fn a_diff_is_the_groups_that_differ(
        len in offset(), new_len in proptest::option::of(offset()), changed in changes(), groups in (group(), group()),
    ) {
        let a = blob(len);
        let b = edited(&a, &changed, new_len.unwrap_or(len));
        let ((tree_a, root_a), (tree_b, root_b)) = (Params::new(groups.0).outboard(&a), Params::new(groups.1).outboard(&b));
        let (x, y) = (Encoding::outboard(Params::bao(), &a, &tree_a)?, Encoding::outboard(Params::bao(), &b, &tree_b)?);
        let found = x.diff(root_a.hash(), &y, root_b.hash())?;

        let longer = a.len().max(b.len());
        let differing = |size: usize| -> Ranges {
            let part = |blob: &'_ [u8], at: usize| blob[at.min(blob.len())..(at + size).min(blob.len())].to_vec();
            let starts = (0..longer).step_by(size).filter(|&at| part(&a, at) != part(&b, at));
            starts.map(|at| at as u64..(at + size).min(longer) as u64).collect()
        };
        let coarse = differing(x.layout().group().max(y.layout().group()).bytes() as usize);
        prop_assert!(found.iter().all(|range| coarse.gaps(range).is_empty()), "{found:?} exceeds {coarse:?}");
        prop_assert!(differing(1024).iter().all(|range| found.gaps(range).is_empty()));
    }
}
