//! Damaged outboards: inferring their layout, seeking, updating and comparing.

#![no_main]

use baostream_encoding::{Decoder, Encoding, Params, Ranges};
use baostream_fuzz::{Edit, blob, damaged, group, ranges};
use std::io::{Cursor, Read, Seek, SeekFrom};

libfuzzer_sys::fuzz_target!(|input: (u16, Option<u16>, u8, u16, Vec<(u16, u16)>, Vec<Edit>)| {
    let (len, new_len, choice, back, spans, edits) = input;
    let (old, params, changed) = (blob(len), Params::new(group(choice)), ranges(&spans));
    let mut new = blob(new_len.unwrap_or(len)).to_vec();
    changed.within(0..new.len() as u64).flatten().for_each(|at| new[at as usize] ^= 1);
    let ((outboard, root), (fresh, new_root)) = (params.outboard(old), params.outboard(&new));
    let outboard = damaged(outboard, &edits);

    let mut updated = outboard.clone();
    match params.update(&new, &mut updated, &changed) {
        Ok(root) => {
            assert!(root.hash() == new_root.hash() && (updated == fresh || !edits.is_empty()))
        }
        Err(_) => assert!(!edits.is_empty()),
    }

    let Ok(encoding) = Encoding::outboard(params, old, &outboard) else {
        return assert!(!edits.is_empty());
    };
    assert_eq!(encoding.layout().size(), outboard.len() as u64);
    let _ = encoding.slice(&changed, group(choice / 7), std::io::sink());

    let (data, tree) = (Cursor::new(old), Cursor::new(&outboard));
    let mut decoder = Decoder::with_layout(params, root.hash(), encoding.layout(), data, tree);
    if let Ok(at) = decoder.seek(SeekFrom::End(-i64::from(back))) {
        let mut tail = Vec::new();
        let is_whole = decoder.read_to_end(&mut tail).is_ok();
        assert!(at + u64::from(back) == len.into() && old[at as usize..].starts_with(&tail));
        assert_eq!(is_whole, tail.len() == back.into());
    }

    match encoding.diff(
        root.hash(),
        &Encoding::outboard(params, &new, &fresh).unwrap(),
        new_root.hash(),
    ) {
        Ok(found) => {
            let same: Ranges = found.gaps(0..old.len().max(new.len()) as u64);
            let parts = same.iter().map(|range| range.start as usize..range.end as usize);
            parts.for_each(|part| assert!(old[part.clone()] == new[part]));
        }
        Err(_) => assert!(!edits.is_empty()),
    }
});
