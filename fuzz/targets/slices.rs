//! Slices of any ranges and group sizes, through the verifier and the assembler.

#![no_main]

use baostream_encoding::{Assembler, Encoding, Params, Ranges, Slicer, Verifier};
use baostream_fuzz::{Edit, blob, damaged, group, ranges};

libfuzzer_sys::fuzz_target!(|input: (u16, [u8; 2], u16, Vec<(u16, u16)>, Vec<Edit>)| {
    let (len, groups, fragment, spans, edits) = input;
    let (blob, ranges, [stored, params]) =
        (blob(len), ranges(&spans), groups.map(group).map(Params::new));
    let (encoded, root) = stored.encode(blob);
    let mut slice = Vec::new();
    Encoding::combined(stored, &encoded)
        .unwrap()
        .slice(&ranges, params.group(), &mut slice)
        .unwrap();
    assert_eq!(
        Slicer::new(root.verified_len(), &ranges, params.group()).size(),
        slice.len() as u64
    );

    // Cutting from a damaged encoding may fail, but must end.
    let bad = damaged(encoded, &edits);
    let _ = Encoding::combined(stored, &bad)
        .and_then(|it| it.slice(&ranges, params.group(), std::io::sink()));

    let mut verifier = Verifier::new(params, root.hash(), &ranges);
    let mut assembler = Assembler::slice(params, root.hash(), &ranges);
    let (mut released, mut pieces) = (Ranges::new(), Vec::new());
    for fragment in damaged(slice, &edits).chunks(usize::from(fragment) + 1) {
        let fed = verifier.feed(fragment, |at, bytes| {
            assert!(blob[at as usize..].starts_with(bytes) && !released.contains(at));
            released.insert(at..at + bytes.len() as u64);
        });
        assert_eq!(assembler.feed(fragment, &mut pieces), fed.map(drop));
    }
    let wanted: Ranges = ranges.within(0..len.into()).collect();
    match verifier.finish() {
        Ok(()) => assert_eq!(released, wanted),
        Err(_) => {
            assert!(!edits.is_empty() && released.iter().all(|it| wanted.gaps(it).is_empty()))
        }
    }
    assert!(verifier.verified_len().is_none_or(|len| len == root.verified_len()));

    let outboard = Params::default().outboard(blob).0;
    for piece in pieces {
        let range = piece.range();
        assert!(
            piece.verify(root.hash()).unwrap() == blob[range.start as usize..range.end as usize]
        );
        assert!(piece.outboard_runs().all(|(at, run)| outboard[at as usize..].starts_with(run)));
    }
});
