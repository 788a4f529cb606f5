//! Seeking, and keeping what was read as pieces.

use crate::cases::*;
use baostream_encoding::{Assembler, Decoder, Encoding, GroupSize, Params, Piece, Ranges};
use proptest::prelude::*;
use std::io::{Cursor, Read, Seek, SeekFrom};

pub fn seeks() -> impl Strategy<Value = Vec<(SeekFrom, u64)>> {
    let delta =
        (offset(), any::<bool>()).prop_map(|(n, back)| if back { -(n as i64) } else { n as i64 });
    let seek = prop_oneof![
        offset().prop_map(SeekFrom::Start),
        delta.clone().prop_map(SeekFrom::End),
        delta.prop_map(SeekFrom::Current),
    ];
    proptest::collection::vec((seek, offset()), 1..10)
}

pub fn replay(
    mut reader: impl Read + Seek,
    seeks: &[(SeekFrom, u64)],
) -> Vec<(Option<u64>, Vec<u8>)> {
    let step = |&(seek, count): &(SeekFrom, u64)| {
        let (position, mut bytes) = (reader.seek(seek).ok(), Vec::new());
        reader.by_ref().take(count).read_to_end(&mut bytes).unwrap();
        (position, bytes)
    };
    seeks.iter().map(step).collect()
}

/// Checks that pieces are what a 16 KiB outboard would give, and returns their ranges.
fn check_pieces(pieces: &[Piece], blob: &[u8]) -> Ranges {
    let (outboard, root) = Params::default().outboard(blob);
    for piece in pieces {
        assert!(piece.verify(root.hash()).unwrap() == selected(blob, &piece.range().into()));
        let runs: Vec<_> = piece.outboard_runs().collect();
        assert_eq!(runs.len(), piece.layout().proof(piece.range()).len());
        for (offset, bytes) in runs {
            assert_eq!(&outboard[offset as usize..][..bytes.len()], bytes);
        }
    }
    pieces.iter().map(Piece::range).collect()
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn any_seek_sequence_equals_the_same_on_plain_bytes(len in offset(), group in group(), seeks in seeks()) {
        let (blob, params) = (blob(len), Params::new(group));
        let expected = replay(Cursor::new(&blob), &seeks);
        let (encoded, root) = params.encode(&blob);
        prop_assert!(replay(Decoder::combined(params, root.hash(), Cursor::new(encoded)), &seeks) == expected);
        let outboard = Cursor::new(params.outboard(&blob).0);
        prop_assert!(replay(Decoder::outboard(params, root.hash(), Cursor::new(&blob), outboard), &seeks) == expected);
    }

    #[test]
    fn a_slice_assembles_into_its_whole_groups(len in offset(), ranges in ranges(), group in group(), split in 1..90_000usize) {
        let (blob, params) = (blob(len), Params::new(group));
        let (encoded, root) = params.encode(&blob);
        let mut slice = Vec::new();
        Encoding::combined(params, &encoded)?.slice(&ranges, group, &mut slice)?;
        let (mut assembler, mut pieces) = (Assembler::slice(params, root.hash(), &ranges), Vec::new());
        slice.chunks(split).try_for_each(|part| assembler.feed(part, &mut pieces))?;
        assembler.finish()?;

        let fine = baostream_encoding::Layout::new(root.verified_len(), GroupSize::BAO);
        let chunks: Ranges = ranges.iter().map(|range| fine.cover(range)).collect();
        let groups = (0..len).step_by(16384).map(|start| start..len.min(start + 16384));
        let whole: Ranges = groups.filter(|group| chunks.gaps(group.clone()).is_empty()).collect();
        prop_assert_eq!(check_pieces(&pieces, &blob), whole);
    }

    #[test]
    fn an_outboard_and_data_assemble_apart(len in offset(), start in offset(), count in offset(), group in group(), split in 1..90_000usize) {
        let (blob, params) = (blob(len), Params::new(group));
        let (outboard, root) = params.outboard(&blob);
        let layout = Encoding::outboard(params, &blob, &outboard)?.layout();
        let range = baostream_encoding::Layout::new(root.verified_len(), group.max(GroupSize::DEFAULT)).cover(start..start + count);
        let proof = selected(&outboard, &layout.proof(range.clone()).into_iter().collect());
        let data = selected(&blob, &range.clone().into());

        let (mut assembler, mut pieces) = (Assembler::outboard(params, root.hash(), &layout, range.clone()), Vec::new());
        let mut proof = &proof[..];
        for mut part in data.chunks(split).chain([&[][..]]) {
            assembler.feed_apart(&mut proof, &mut part, &mut pieces)?;
            prop_assert!(part.is_empty());
        }
        assembler.finish()?;
        prop_assert!(!pieces.is_empty());
        prop_assert_eq!(check_pieces(&pieces, &blob), Ranges::from(range));
    }
}
