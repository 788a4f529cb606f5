//! A pack's index: what is accepted is within the limits, and is read the same once written.

#![no_main]

use baostream_protocol::pack::{HEADER_LEN, Index, MAX_PREFIX, MAX_SPAN, listing_parts};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_eq!(listing_parts(input).collect::<Vec<_>>().concat(), input);
    let _ = Index::parse(input, [0; 32].into());
    // With a right header and hash in front, the input reaches the rest of the parser.
    let len = (HEADER_LEN + 32 + input.len()) as u32;
    let pack = [b"baopack1", &len.to_le_bytes()[..], &[0; 32], input].concat();
    let Ok(index) = Index::parse(&pack, [0; 32].into()) else { return };
    for frame in &index.frames {
        let prefix: u64 = frame.prefix.iter().map(|(_, range)| range.end - range.start).sum();
        assert!(frame.span.end - frame.span.start <= MAX_SPAN && prefix <= MAX_PREFIX);
    }
    assert_eq!(Index::parse(&index.to_bytes().unwrap(), index.hash), Ok(index));
});
