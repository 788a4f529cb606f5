//! The verifier against `bao`, on damaged encodings in odd fragments.

#![no_main]

use baostream_encoding::{Params, Ranges, Verifier};
use baostream_fuzz::{Edit, blob, damaged};
use std::io::Read;

libfuzzer_sys::fuzz_target!(|input: (u16, u16, Vec<Edit>)| {
    let (blob, fragment) = (blob(input.0), usize::from(input.1) + 1);
    let (encoded, hash) = bao::encode::encode(blob);
    assert!(Params::bao().encode(blob).0 == encoded);
    let encoded = damaged(encoded, &input.2);

    let mut theirs = Vec::new();
    let verdict = bao::decode::Decoder::new(&encoded[..], &hash).read_to_end(&mut theirs);
    let (mut verifier, mut ours) = (Verifier::new(Params::bao(), hash, &Ranges::all()), Vec::new());
    for fragment in encoded.chunks(fragment) {
        // A failure sticks, and so shows in `finish`.
        let _ = verifier.feed(fragment, |_, bytes| ours.extend_from_slice(bytes));
    }
    assert_eq!(verifier.finish().is_ok(), verdict.is_ok());
    assert!(ours == theirs && blob.starts_with(&ours));
    assert_eq!(verifier.verified_len().map(|len| len.get() as usize), verdict.ok());
});
