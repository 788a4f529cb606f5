//! Growing trees and append proofs, against `blake3::hash` and the ordinary outboard.

use crate::cases::blob;
use baostream_encoding::{
    Checkpoint, ClaimedLen, Encoding, GroupSize, GrowingTree, Params, Piece, VerifyError,
};

/// The sizes at and next to the edges of chunks, groups and powers of two.
fn sizes() -> Vec<usize> {
    let edges = [0, 1, 2, 3, 4, 8, 15, 16, 17, 32, 48, 64, 80, 96, 112, 128, 144, 256];
    let near = |chunks: usize| (chunks * 1024).saturating_sub(1)..chunks * 1024 + 2;
    edges.into_iter().flat_map(near).collect()
}

fn piece(params: Params, data: &[u8], range: std::ops::Range<usize>) -> Piece {
    let outboard = params.outboard(data).0;
    let encoding = Encoding::outboard(params, data, &outboard[..]).unwrap();
    encoding.piece(range.start as u64..range.end as u64).unwrap()
}

#[test]
fn a_tree_that_grows_from_any_size_to_any_other_has_the_plain_hash_and_outboard() {
    let data = blob(300_000);
    for new in sizes() {
        let (outboard, root) = Params::default().outboard(&data[..new]);
        for old in sizes().into_iter().filter(|old| *old <= new) {
            let (mut tree, mut parents) = (GrowingTree::default(), Vec::new());
            tree.append(&data[..old], &mut parents);
            assert_eq!(tree.checkpoint().hash(), blake3::hash(&data[..old]));
            tree.append(&data[old..new], &mut parents);
            let checkpoint = tree.checkpoint();
            assert_eq!(checkpoint.hash(), root.hash(), "{old} to {new}");
            assert_eq!(checkpoint.tree_size(), parents.len() as u64);

            parents.extend(checkpoint.trailer());
            let skipped = old % outboard.len();
            let parts = checkpoint.locate(skipped as u64..u64::MAX);
            let parts = parts.flat_map(|part| &parents[part.start as usize..part.end as usize]);
            assert!(parts.eq(&outboard[skipped..]), "{old} to {new}");
        }
    }
}

#[test]
fn the_piece_with_the_old_last_byte_gives_the_old_hash() {
    let data = blob(300_000);
    for group in [GroupSize::BAO, GroupSize::DEFAULT, "64k".parse().unwrap()] {
        let params = Params::default().with_group(group);
        for new in sizes() {
            let hash = blake3::hash(&data[..new]);
            for old in sizes().into_iter().filter(|old| *old <= new) {
                let first = old.saturating_sub(1);
                for range in [first..old, first.saturating_sub(40_000)..old + 40_000] {
                    let proved = piece(params, &data[..new], range).prefix_hash(hash, old as u64);
                    assert_eq!(proved, Ok(blake3::hash(&data[..old])), "{old} of {new}, {group}");
                }
            }
        }
    }
}

#[test]
fn a_proof_fails_with_the_wrong_piece_and_differs_after_any_earlier_change() {
    let (mut data, params) = (blob(100_000), Params::default());
    let (old, hash) = (blake3::hash(&data[..70_000]), blake3::hash(&data));
    for elsewhere in [0..1, 99_999..100_000] {
        let result = piece(params, &data, elsewhere).prefix_hash(hash, 70_000);
        assert!(matches!(result, Err(VerifyError::Truncated { .. })));
    }
    assert!(piece(params, &data, 99_999..100_000).prefix_hash(hash, 100_001).is_err());
    assert!(piece(params, &data, 69_999..70_000).prefix_hash(old, 70_000).is_err());
    for offset in [0, 20_000, 65_535, 65_536, 69_999] {
        data[offset] ^= 1;
        let proved = piece(params, &data, 69_999..70_000).prefix_hash(blake3::hash(&data), 70_000);
        assert_ne!(proved.unwrap(), old);
        data[offset] ^= 1;
    }
}

#[test]
fn an_edge_that_does_not_lead_down_from_the_hash_is_refused() {
    let mut tree = GrowingTree::default();
    tree.append(&blob(7 * 16384 + 5), &mut Vec::new());
    let checkpoint = tree.checkpoint();
    let (hash, len, edge) = (checkpoint.hash(), checkpoint.claimed_len(), checkpoint.edge());
    assert_eq!(Checkpoint::new(hash, len, edge).as_ref(), Ok(&checkpoint));
    for index in 0..edge.len() {
        let mut changed = edge.to_vec();
        changed[index] ^= 1;
        assert!(Checkpoint::new(hash, len, &changed).is_err());
        assert!(Checkpoint::new(hash, len, &edge[..index]).is_err());
    }
    assert!(Checkpoint::new(hash, ClaimedLen::new(7 * 16384), edge).is_err());
}

#[test]
fn an_outboard_is_located_from_any_of_its_bytes_on() {
    let (data, mut tree, mut parents) = (blob(300_000), GrowingTree::default(), Vec::new());
    tree.append(&data, &mut parents);
    let (checkpoint, outboard) = (tree.checkpoint(), Params::default().outboard(&data).0);
    parents.extend(checkpoint.trailer());
    for start in 0..outboard.len() {
        let parts = checkpoint.locate(start as u64..u64::MAX);
        let parts = parts.flat_map(|part| &parents[part.start as usize..part.end as usize]);
        assert!(parts.eq(&outboard[start..]), "{start}");
    }
}
