//! BLAKE3 against the hashes before it, on one thread, from 64 bytes to 1 MiB.

use super::GIB;
use crate::measure::{Target, compare, race, timed};
use baostream_harness::data;
use sha2::{Digest, Sha256, Sha512};
use std::hint::black_box;

/// The bytes hashed in one round.
const ROUND: usize = 2 << 20;

/// Each gives its output's first bytes, which are enough to check a run by.
type Function = fn(&[u8]) -> [u8; 8];

const FUNCTIONS: [(&str, Function); 7] = [
    ("BLAKE3", |input| first(blake3::hash(input).as_bytes())),
    ("BLAKE2b", |input| first(blake2b_simd::blake2b(input).as_bytes())),
    ("BLAKE2s", |input| first(blake2s_simd::blake2s(input).as_bytes())),
    ("BLAKE2bp", |input| first(blake2b_simd::blake2bp::blake2bp(input).as_bytes())),
    ("BLAKE2sp", |input| first(blake2s_simd::blake2sp::blake2sp(input).as_bytes())),
    ("SHA-256", |input| first(&Sha256::digest(input))),
    ("SHA-512", |input| first(&Sha512::digest(input))),
];

fn first(digest: &[u8]) -> [u8; 8] {
    *digest.first_chunk().unwrap()
}

pub fn hashes() {
    for (name, len) in [("64 B", 64), ("1 KiB", 1 << 10), ("16 KiB", 16 << 10), ("1 MiB", 1 << 20)]
    {
        let input = &data(len);
        let mut contenders = FUNCTIONS.map(|(_, function)| {
            let expected = function(input);
            let all_agree =
                move || (0..ROUND / len).all(|_| function(black_box(input)) == expected);
            move || timed(all_agree, |agree| assert!(agree))
        });
        let seconds = race(31, contenders.each_mut().map(|it| it as &mut dyn FnMut() -> f64));
        let [ours, others @ ..] = seconds.map(|samples| samples.rate(ROUND as f64 / GIB));
        for ((against, _), theirs) in FUNCTIONS[1..].iter().zip(&others) {
            compare(&format!("BLAKE3 of {name}"), "GiB/s", &ours, against, theirs, Target::None);
        }
    }
}
