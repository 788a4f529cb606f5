//! Seeded inputs for the property tests.

use baostream_encoding::{Encoding, GroupSize, Ranges, ReadAt, VerifyError};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::io::Read;

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

pub fn blob(len: u64) -> Vec<u8> {
    let mut blob = vec![0; len as usize];
    blake3::Hasher::new().update(&len.to_le_bytes()).finalize_xof().fill(&mut blob);
    blob
}

/// Mostly at or next to the boundary of a chunk, a group or an encoder's block.
pub fn offset() -> impl Strategy<Value = u64> + Clone {
    let near = |unit: u64, most: u64| {
        (0..most, 0..3u64).prop_map(move |(n, off)| (n * unit + off).saturating_sub(1))
    };
    prop_oneof![near(1024, 40), near(16384, 20), near(1 << 18, 6), 0..100_000u64]
}

pub fn group() -> impl Strategy<Value = GroupSize> {
    let any = proptest::sample::select(GroupSize::all().collect::<Vec<_>>());
    prop_oneof![Just(GroupSize::BAO), Just(GroupSize::DEFAULT), any]
}

pub fn ranges() -> impl Strategy<Value = Ranges> {
    let span = (offset(), prop_oneof![1..3000u64, offset()]);
    proptest::collection::vec(span, 1..4)
        .prop_map(|spans| spans.iter().map(|&(at, n)| at..at + n.max(1)).collect())
}

pub fn selected(blob: &[u8], ranges: &Ranges) -> Vec<u8> {
    let parts = ranges.within(0..blob.len() as u64);
    parts.flat_map(|part| &blob[part.start as usize..part.end as usize]).copied().collect()
}

/// A copy with one bit flipped.
pub fn flipped(bytes: &[u8], at: usize, bit: u8) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] ^= 1 << bit;
    bytes
}

/// All that a decoder gives, and the fault that stopped it.
pub fn drain(mut decoder: impl Read) -> (Vec<u8>, Option<VerifyError>) {
    let mut bytes = Vec::new();
    let error = decoder.read_to_end(&mut bytes).err();
    (bytes, error.map(|error| VerifyError::from_io(&error).expect("a verification failure")))
}

pub fn slice(
    encoding: &Encoding<impl ReadAt, impl ReadAt>,
    ranges: &Ranges,
    group: GroupSize,
) -> Vec<u8> {
    let mut slice = Vec::new();
    encoding.slice(ranges, group, &mut slice).unwrap();
    slice
}
