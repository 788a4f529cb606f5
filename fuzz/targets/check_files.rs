//! The lines that `hash --check` reads.

#![no_main]

#[path = "../../cli/tree/hash/line.rs"]
mod line;

use clap::ValueEnum;
use data_encoding::HEXLOWER;
use line::{Algorithm, Entry};

/// Checks that both forms of an entry's line are read as that entry.
fn round_trip(entry: &Entry, algorithm: Algorithm, length: Option<u64>) {
    let ((mark, name), hex) = (line::escape(&entry.name), HEXLOWER.encode(&entry.digest));
    let tag = algorithm.tag(entry.digest.len() as u64);
    for (before, after) in
        [(format!("{hex}  "), "\n".into()), (format!("{tag} ("), format!(") = {hex}\r\n"))]
    {
        let text = [mark.as_bytes(), before.as_bytes(), &name, after.as_bytes()].concat();
        assert_eq!(line::parse(&text, algorithm, length).unwrap().as_ref(), Some(entry));
    }
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    for &algorithm in Algorithm::value_variants() {
        for length in [None, Some(1)] {
            if let Ok(Some(entry)) = line::parse(text, algorithm, length) {
                assert!(!entry.digest.is_empty() && !entry.name.is_empty());
                round_trip(&entry, algorithm, length);
            }
        }
    }
    if !text.is_empty() && !text.contains(&0) {
        round_trip(
            &Entry { name: text.to_vec(), digest: vec![0xab; 64] },
            Algorithm::Blake2b,
            None,
        );
    }
});
