//! Slices that are read straight into their layout, and with a cache of proofs.

use baostream_encoding::{Encoding, GroupSize, Params, ProofCache, Ranges, ReadAt, Slicer};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MIB: u64 = 1 << 20;

fn noise(len: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    fastrand::Rng::with_seed(len).fill(&mut bytes);
    bytes
}

fn slice(
    encoding: &Encoding<impl ReadAt, impl ReadAt>,
    ranges: &Ranges,
    group: GroupSize,
) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoding.slice(ranges, group, &mut bytes).unwrap();
    bytes
}

/// Counts the bytes that are read from it.
struct Counted<'a>(&'a [u8], AtomicUsize);

impl ReadAt for Counted<'_> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.1.fetch_add(buffer.len(), Relaxed);
        self.0.read_exact_at(offset, buffer)
    }
}

#[test]
fn they_are_the_slices_that_pieces_give() {
    let mut rng = fastrand::Rng::with_seed(1);
    let groups = Vec::from_iter(GroupSize::all());
    for len in [0, 1500, 16 << 10, 100_000, 3 * MIB + 2500] {
        let blob = noise(len);
        let (outboard, root) = Params::default().outboard(&blob);
        let open = || Encoding::outboard(Params::default(), &blob, &outboard).unwrap();
        let plain = open();
        let cached = open().with_cache(Some(ProofCache::default()));
        for _ in 0..200 {
            let mut ranges = Ranges::new();
            for _ in 0..rng.usize(..4) {
                let start = rng.u64(..len + 2);
                let longest = 1 << rng.u32(..20);
                ranges.insert(start..start + rng.u64(1..=longest));
            }
            let group = if rng.bool() { GroupSize::DEFAULT } else { *rng.choice(&groups).unwrap() };
            let mut expected = Vec::new();
            let mut slicer = Slicer::new(root.verified_len(), &ranges, group);
            while let Some(wanted) = slicer.wanted() {
                slicer.cut_into(&plain.piece(wanted).unwrap(), &mut expected).unwrap();
            }
            for encoding in [&plain, &cached, &cached] {
                assert!(slice(encoding, &ranges, group) == expected, "{len} {ranges:?} {group}");
            }
        }
    }
}

#[test]
fn the_groups_at_a_slices_ends_are_hashed_once() {
    let blob = noise(MIB);
    let (outboard, _) = Params::default().outboard(&blob);
    let data = Counted(&blob, AtomicUsize::new(0));
    let encoding = Encoding::outboard(Params::default(), &data, &outboard).unwrap();
    let encoding = encoding.with_cache(Some(ProofCache::default()));
    let ranges = Ranges::span(5 << 10, 64 << 10);
    slice(&encoding, &ranges, GroupSize::DEFAULT);
    assert_eq!(data.1.swap(0, Relaxed), (64 + 2 * 16) << 10);
    slice(&encoding, &ranges, GroupSize::DEFAULT);
    assert_eq!(data.1.load(Relaxed), 64 << 10);
}

#[test]
fn a_warm_cache_hides_no_damaged_parent_from_a_read_of_the_whole() {
    let blob = noise(MIB);
    let (outboard, root) = Params::default().outboard(&blob);
    let cache = Some(ProofCache::default());
    let is_sound = |outboard: &[u8]| {
        let encoding = Encoding::outboard(Params::default(), &blob, outboard).unwrap();
        encoding.with_cache(cache).decode(root.hash(), 0..MIB, io::sink()).is_ok()
    };
    for offset in (8..outboard.len()).step_by(64) {
        assert!(is_sound(&outboard));
        let mut damaged = outboard.clone();
        damaged[offset] ^= 1;
        assert!(!is_sound(&damaged), "{offset}");
    }
}
