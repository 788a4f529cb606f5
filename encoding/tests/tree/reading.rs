//! Seeking, and keeping what was read as pieces.

use crate::cases::*;
use baostream_encoding::{
    Assembler, Decoder, Encoding, GroupSize, Params, Piece, Ranges, VerifyError,
};
use proptest::prelude::*;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};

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
    fn a_slice_assembles_into_its_whole_groups(len in offset(), ranges in ranges(), group in group(), split in prop_oneof![1..90_000usize, Just(700_000)]) {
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
    fn an_outboard_and_data_assemble_apart(len in offset(), start in offset(), count in offset(), group in group(), split in prop_oneof![1..90_000usize, Just(700_000)]) {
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

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn decoding_on_all_cores_gives_the_bytes_and_the_fault_that_a_decoder_does(
        len in offset(), start in offset(), count in prop_oneof![offset(), Just(u64::MAX)], group in group(),
        (is_apart, damage, at) in (any::<bool>(), 0..3, any::<proptest::sample::Index>()),
    ) {
        let (blob, params) = (blob(len), Params::new(group));
        let ((encoded, root), (outboard, _)) = (params.encode(&blob), params.outboard(&blob));
        let (hash, layout) = (root.hash(), baostream_encoding::Layout::new(root.verified_len(), group));
        let (stored, header) = if is_apart { (blob, 0) } else { (encoded, 8) };
        let stored = match damage {
            1 if len > 0 => flipped(&stored, header + at.index(stored.len() - header), 3),
            2 if len > 0 => stored[..header + at.index(stored.len() - header)].to_vec(),
            _ => stored,
        };
        let (encoding, mut decoder) = match is_apart {
            true => (
                Encoding::with_layout(params, layout, &stored, &outboard),
                Decoder::outboard(params, hash, Cursor::new(&stored), Cursor::new(&outboard)),
            ),
            false => (Encoding::combined(params, &stored)?, Decoder::combined(params, hash, Cursor::new(&stored))),
        };
        let (mut ours, mut theirs, count) = (Vec::new(), Vec::new(), count.max(1));
        let result = encoding.decode(hash, start..start.saturating_add(count), &mut ours);
        let expected = decoder.seek(SeekFrom::Start(start)).and_then(|_| decoder.take(count).read_to_end(&mut theirs));
        prop_assert!(ours == theirs);
        let fault = |error| VerifyError::from_io(&error).expect("a verification failure");
        prop_assert_eq!(result.err().map(fault), expected.err().map(fault));
    }
}

#[test]
fn a_file_that_shrinks_while_it_is_decoded_gives_its_good_groups_and_then_an_error() {
    struct Cutting<'a>(&'a File, Vec<u8>);
    impl Write for Cutting<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.set_len(9_000_000).and_then(|()| self.1.write(bytes))
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (blob, mut file) = (blob(12 << 20), tempfile::tempfile().unwrap());
    file.write_all(&blob).unwrap();
    let (outboard, root) = Params::default().outboard(&blob);
    let encoding = Encoding::outboard(Params::default(), &file, &outboard).unwrap();
    let mut output = Cutting(&file, Vec::new());
    let error = encoding.decode(root.hash(), 0..u64::MAX, &mut output).unwrap_err();
    assert_eq!(VerifyError::from_io(&error), Some(VerifyError::Truncated { offset: 549 * 16384 }));
    assert!(output.1 == blob[..549 * 16384]);
}

#[test]
fn pieces_share_large_fragments_and_hold_nothing_from_a_fault_on() {
    let (blob, params) = (blob(1_000_000), Params::default());
    let (outboard, root) = params.outboard(&blob);
    let layout = Encoding::outboard(params, &blob, &outboard).unwrap().layout();
    let gapped: Ranges = [0..20 << 14, 25 << 14..1_000_000].into_iter().collect();
    for ranges in [Ranges::from(0..1_000_000), gapped] {
        for (split, is_sound) in [(1 << 18, true), (150_001, true), (200_000, false)] {
            let proof = selected(&outboard, &layout.proof_of(&ranges).into_iter().collect());
            let sent = if is_sound { blob.clone() } else { flipped(&blob, (50 << 14) + 9, 0) };
            let data = bytes::Bytes::from(selected(&sent, &ranges));
            let mut assembler = Assembler::outboard_of(params, root.hash(), &layout, &ranges);
            let (mut proof, mut pieces) = (&proof[..], Vec::new());
            let result = data.chunks(split).try_for_each(|part| {
                assembler.feed_shared(&mut proof, &data.slice_ref(part), &mut pieces)
            });
            let end = if is_sound { 1_000_000 } else { 50 << 14 };
            assert_eq!(result.err(), (!is_sound).then_some(VerifyError::Data { offset: end }));
            assert_eq!(check_pieces(&pieces, &blob), ranges.within(0..end).collect());
            assert_eq!(pieces[0].verify(root.hash()).unwrap().as_ptr(), data.as_ptr());
        }
    }
}

#[test]
fn pieces_of_an_outboard_with_other_groups_are_copies() {
    let data = bytes::Bytes::from(blob(300_000));
    for group in [1 << 10, 64 << 10] {
        let params = Params::default().with_group(GroupSize::from_bytes(group).unwrap());
        let (outboard, root) = params.outboard(&data);
        let layout = Encoding::outboard(params, &data[..], &outboard).unwrap().layout();
        let (mut assembler, mut pieces) =
            (Assembler::outboard(params, root.hash(), &layout, 0..300_000), Vec::new());
        assembler.feed_shared(&mut &outboard[8..], &data, &mut pieces).unwrap();
        assert_eq!(check_pieces(&pieces, &data), Ranges::from(0..300_000));
        assert!(data.is_unique(), "groups of {group}");
    }
}

#[test]
fn decoding_ends_with_the_failure_of_its_output() {
    let blob = blob(6 << 20);
    let (encoded, root) = Params::bao().encode(&blob);
    let mut room = vec![0; 700_000];
    let encoding = Encoding::combined(Params::bao(), &encoded).unwrap();
    let error = encoding.decode(root.hash(), 0..u64::MAX, &mut room[..]).unwrap_err();
    assert!(error.kind() == io::ErrorKind::WriteZero && blob.starts_with(&room));
}
