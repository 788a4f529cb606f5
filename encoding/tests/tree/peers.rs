//! Byte-for-byte agreement with `bao` and `bao-tree`.

use crate::cases::*;
use bao_tree::io::outboard::PreOrderMemOutboard;
use bao_tree::{BlockSize, ChunkNum, ChunkRanges};
use baostream_encoding::{Decoder, Encoder, Encoding, Format, GroupSize, Params, Ranges, Slicer};
use proptest::prelude::*;
use std::io::{Cursor, Read, Write};

fn peer_outboard(blob: &[u8], group: GroupSize) -> PreOrderMemOutboard {
    PreOrderMemOutboard::create(
        blob,
        BlockSize::from_chunk_log((group.bytes() / 1024).ilog2() as u8),
    )
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn encodings_and_slices_at_1k_are_baos(len in offset(), start in offset(), count in offset()) {
        let blob = blob(len);
        let (encoded, root) = Params::bao().encode(&blob);
        prop_assert!((encoded.clone(), root.hash()) == bao::encode::encode(&blob));
        prop_assert!(Params::bao().outboard(&blob).0 == bao::encode::outboard(&blob).0);

        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        Encoding::combined(Params::bao(), &encoded)?.slice(&Ranges::span(start, count), GroupSize::BAO, &mut ours)?;
        bao::encode::SliceExtractor::new(Cursor::new(&encoded), start, count).read_to_end(&mut theirs)?;
        prop_assert!(ours == theirs);
    }

    #[test]
    fn slices_of_any_group_from_any_outboard_are_bao_trees(
        len in offset(), ranges in ranges(), stored in group(), group in group(),
    ) {
        let blob = blob(len);
        let (outboard, root) = Params::new(stored).outboard(&blob);
        prop_assert!(outboard[8..] == peer_outboard(&blob, stored).data);

        let mut chunks = ChunkRanges::empty();
        for range in ranges.iter() {
            chunks |= ChunkRanges::from(ChunkNum(range.start / 1024)..ChunkNum(range.end.div_ceil(1024)));
        }
        let mut theirs = len.to_le_bytes().to_vec();
        bao_tree::io::sync::encode_ranges_validated(&blob[..], peer_outboard(&blob, group), &chunks, &mut theirs)?;
        let mut ours = Vec::new();
        Encoding::outboard(Params::default(), &blob, &outboard)?.slice(&ranges, group, &mut ours)?;
        prop_assert!(ours == theirs);
        prop_assert_eq!(Slicer::new(root.verified_len(), &ranges, group).size(), ours.len() as u64);

        let mut bytes = Vec::new();
        Decoder::slice(Params::new(group), root.hash(), &ranges, &ours[..]).read_to_end(&mut bytes)?;
        prop_assert!(bytes == selected(&blob, &ranges));
    }

    #[test]
    fn irohs_outboards_are_read(len in offset(), ranges in ranges()) {
        let blob = blob(len);
        let theirs = peer_outboard(&blob, GroupSize::DEFAULT);
        let encoding = Encoding::outboard(Params::bao(), &blob, &theirs.data)?;
        let (mut slice, mut bytes) = (Vec::new(), Vec::new());
        encoding.slice(&ranges, GroupSize::BAO, &mut slice)?;
        Decoder::slice(Params::bao(), theirs.root, &ranges, &slice[..]).read_to_end(&mut bytes)?;
        prop_assert!(bytes == selected(&blob, &ranges));

        bytes.clear();
        Decoder::with_layout(Params::bao(), theirs.root, encoding.layout(), &blob[..], &theirs.data[..])
            .read_to_end(&mut bytes)?;
        prop_assert!(bytes == blob);
    }
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn every_way_of_encoding_gives_the_same_bytes(
        len in prop_oneof![offset(), offset().prop_map(|n| n * 8 + (4 << 20))], group in group(), threads: bool,
    ) {
        let (blob, params) = (blob(len), Params::new(group).with_threads(threads));
        prop_assert_eq!(params.hash_file(&blob)?.hash(), blake3::hash(&blob));
        for (format, (expected, root)) in [(Format::Combined, params.encode(&blob)), (Format::Outboard, params.outboard(&blob))] {
            prop_assert_eq!(root.hash(), blake3::hash(&blob));
            let mut file = vec![0xff; 100_000];
            prop_assert_eq!(params.encode_file(format, &blob, &mut file)?.hash(), root.hash());
            prop_assert!(file == expected);

            let (mut encoder, mut piped) = (Encoder::new(params, format), Vec::new());
            blob.chunks(70_001).try_for_each(|part| encoder.write_all(part))?;
            prop_assert_eq!(encoder.finish(&mut piped)?.hash(), root.hash());
            prop_assert!(piped == expected);
        }
    }
}
