//! Updates and diffs.

use crate::cases::*;
use baostream_encoding::{Encoding, Params, Ranges};
use proptest::prelude::*;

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
