//! The lane kernel: BLAKE3's compression function on a chunk or parent per
//! vector lane, wherever in memory each one lies.
//!
//! `blake3` gives one CV per contiguous subtree. An encoding has parents between
//! its chunks and needs every CV, so one call per node would leave all lanes but
//! one empty.

use crate::{CHUNK_LEN, Cv, PARENT_LEN, Params, Parent};
use alloc::vec::Vec;
use core::{array, fmt};
use fearless_simd::{Level, dispatch, prelude::*};

/// An instruction set that this CPU has and the lane kernel can run on.
#[derive(Clone, Copy)]
pub struct SimdLevel(Level);

impl SimdLevel {
    /// The widest level, which is the one used by default.
    pub fn best() -> Self {
        Self(Level::try_detect().unwrap_or(Level::baseline()))
    }

    /// Every level that this CPU has, the widest first.
    pub fn available() -> Vec<Self> {
        let best = Self::best().0;
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let narrower = [
            best.as_avx2().map(Level::Avx2),
            best.as_sse4_2().map(Level::Sse4_2),
            best.as_sse2().map(Level::Sse2),
        ];
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
        let narrower: [Option<Level>; 0] = [];
        let levels = [best].into_iter().chain(narrower.into_iter().flatten());
        let mut levels: Vec<Self> = levels.map(Self).collect();
        levels.dedup_by_key(|level| level.name());
        levels
    }

    /// The instruction set's usual name, such as `AVX2`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Avx512(_) => "AVX-512",
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Avx2(_) => "AVX2",
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Sse4_2(_) => "SSE4.2",
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Sse2(_) => "SSE2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "NEON",
            #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
            Level::WasmSimd128(_) => "wasm SIMD",
            _ => "portable",
        }
    }
}

impl fmt::Debug for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One lane's work: `N` bytes, and the chunk counter that goes with them.
type Job<'a, const N: usize> = (&'a [u8; N], u64);

/// Appends to `cvs` the CV of each whole chunk, given with its number.
pub(crate) fn chunk_cvs(params: &Params, chunks: &[Job<'_, CHUNK_LEN>], cvs: &mut Vec<Cv>) {
    dispatch!(params.simd.0, simd => hash_all(simd, params, chunks, cvs));
}

/// Appends to `cvs` the CV of each parent, taken as not the root.
pub(crate) fn parent_cvs<'a>(
    params: &Params,
    parents: impl Iterator<Item = &'a Parent>,
    cvs: &mut Vec<Cv>,
) {
    fn hash(params: &Params, parents: &[Job<'_, PARENT_LEN>], cvs: &mut Vec<Cv>) {
        dispatch!(params.simd.0, simd => hash_all(simd, params, parents, cvs));
    }
    let jobs: Vec<_> = parents.map(|parent| (parent, 0)).collect();
    hash(params, &jobs, cvs);
}

const BLOCK_LEN: usize = 64;
const MAX_LANES: usize = 16;
const CHUNK_START: u32 = 1;
const CHUNK_END: u32 = 1 << 1;
const PARENT: u32 = 1 << 2;
const IV: [u32; 8] = [
    0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19,
];

/// The order in which each of the seven rounds reads the message words.
const SCHEDULE: [[usize; 16]; 7] = {
    const PERMUTATION: [usize; 16] = [2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8];
    let mut rounds = [[0; 16]; 7];
    let mut i = 0;
    while i < 7 * 16 {
        let (round, word) = (i / 16, i % 16);
        rounds[round][word] = match round {
            0 => word,
            _ => rounds[round - 1][PERMUTATION[word]],
        };
        i += 1;
    }
    rounds
};

// Everything below is inlined into `dispatch!`, which is what compiles it for
// each instruction set.

#[inline(always)]
fn hash_all<S: Simd, const N: usize>(
    simd: S,
    params: &Params,
    jobs: &[Job<'_, N>],
    cvs: &mut Vec<Cv>,
) {
    let (key, flags) = params.mode.key_and_flags();
    let key = key.map_or(IV, |key| array::from_fn(|i| u32::from_le_bytes(key.as_chunks().0[i])));
    cvs.reserve(jobs.len());
    for batch in jobs.chunks(S::u32s::LEN) {
        // Spare lanes repeat the last job.
        let mut lanes = [batch[batch.len() - 1]; MAX_LANES];
        for (lane, job) in lanes.iter_mut().zip(batch) {
            *lane = *job;
        }
        let words = hash_lanes(simd, &key, flags, &lanes);
        cvs.extend_from_slice(&to_cvs::<S>(&words)[..batch.len()]);
    }
}

/// Returns the eight words of every lane's CV, a vector for each word.
#[inline(always)]
fn hash_lanes<S: Simd, const N: usize>(
    simd: S,
    key: &[u32; 8],
    flags: u32,
    lanes: &[Job<'_, N>; MAX_LANES],
) -> [S::u32s; 8] {
    let counter_low = S::u32s::from_fn(simd, |lane| lanes[lane].1 as u32);
    let counter_high = S::u32s::from_fn(simd, |lane| (lanes[lane].1 >> 32) as u32);
    let mut cv = [counter_low; 8];
    for i in 0..8 {
        cv[i] = S::u32s::splat(simd, key[i]);
    }
    let blocks = N / BLOCK_LEN;
    for block in 0..blocks {
        let position = match block {
            _ if N == PARENT_LEN => PARENT,
            0 => CHUNK_START,
            _ if block == blocks - 1 => CHUNK_END,
            _ => 0,
        };
        let message = load_message(simd, lanes, block * BLOCK_LEN);
        let mut state = [counter_low; 16];
        state[..8].copy_from_slice(&cv);
        for i in 0..4 {
            state[8 + i] = S::u32s::splat(simd, IV[i]);
        }
        state[13] = counter_high;
        state[14] = S::u32s::splat(simd, BLOCK_LEN as u32);
        state[15] = S::u32s::splat(simd, flags | position);
        round::<S, 0>(&mut state, &message);
        round::<S, 1>(&mut state, &message);
        round::<S, 2>(&mut state, &message);
        round::<S, 3>(&mut state, &message);
        round::<S, 4>(&mut state, &message);
        round::<S, 5>(&mut state, &message);
        round::<S, 6>(&mut state, &message);
        for i in 0..8 {
            cv[i] = state[i] ^ state[i + 8];
        }
    }
    cv
}

#[inline(always)]
fn round<S: Simd, const R: usize>(state: &mut [S::u32s; 16], message: &[S::u32s; 16]) {
    const COLUMNS: [[usize; 4]; 4] = [[0, 4, 8, 12], [1, 5, 9, 13], [2, 6, 10, 14], [3, 7, 11, 15]];
    const DIAGONALS: [[usize; 4]; 4] =
        [[0, 5, 10, 15], [1, 6, 11, 12], [2, 7, 8, 13], [3, 4, 9, 14]];
    half_mix::<S>(state, COLUMNS, message, &SCHEDULE[R][0..], [16, 12]);
    half_mix::<S>(state, COLUMNS, message, &SCHEDULE[R][1..], [8, 7]);
    half_mix::<S>(state, DIAGONALS, message, &SCHEDULE[R][8..], [16, 12]);
    half_mix::<S>(state, DIAGONALS, message, &SCHEDULE[R][9..], [8, 7]);
}

/// Half of the G function, on four independent sets of words. Each step is done
/// for all four before the next, which hides its latency.
#[inline(always)]
fn half_mix<S: Simd>(
    v: &mut [S::u32s; 16],
    sets: [[usize; 4]; 4],
    message: &[S::u32s; 16],
    order: &[usize],
    rotations: [u32; 2],
) {
    for i in 0..4 {
        let [a, b, _, _] = sets[i];
        v[a] = v[a] + message[order[2 * i]] + v[b];
    }
    for [a, _, _, d] in sets {
        v[d] = rotate::<S>(v[d] ^ v[a], rotations[0]);
    }
    for [_, _, c, d] in sets {
        v[c] += v[d];
    }
    for [_, b, c, _] in sets {
        v[b] = rotate::<S>(v[b] ^ v[c], rotations[1]);
    }
}

#[inline(always)]
fn rotate<S: Simd>(words: S::u32s, right: u32) -> S::u32s {
    (words >> right) | (words << (32 - right))
}

/// Loads one block from each lane, as a vector for each of its sixteen words.
#[inline(always)]
fn load_message<S: Simd, const N: usize>(
    simd: S,
    lanes: &[Job<'_, N>; MAX_LANES],
    offset: usize,
) -> [S::u32s; 16] {
    let width = S::u32s::LEN;
    let mut rows = [S::u32s::splat(simd, 0); 16];
    for i in 0..16 {
        let bytes = &lanes[i % width].0[offset + i / width * width * 4..][..width * 4];
        rows[i] = little_endian::<S>(S::u32s::from_bytes(S::u8s::from_slice(simd, bytes)));
    }
    // Each run of `width` rows is a square to transpose.
    shuffle::<S, 16>(rows, width, width.ilog2())
}

#[inline(always)]
fn to_cvs<S: Simd>(words: &[S::u32s; 8]) -> [Cv; MAX_LANES] {
    let mut cvs = [Cv::default(); MAX_LANES];
    let outputs = cvs.as_flattened_mut().chunks_exact_mut(S::u32s::LEN * 4);
    for (row, output) in shuffle::<S, 8>(*words, 8, 3).into_iter().zip(outputs) {
        little_endian::<S>(row).to_bytes().store_slice(output);
    }
    cvs
}

/// Riffles the two halves of each run of `run` rows together, `times` times.
/// Done `log2(run)` times, that transposes the run.
#[inline(always)]
fn shuffle<S: Simd, const N: usize>(
    mut rows: [S::u32s; N],
    run: usize,
    times: u32,
) -> [S::u32s; N] {
    for _ in 0..times {
        let old = rows;
        for pair in 0..N / 2 {
            let low = pair / (run / 2) * run + pair % (run / 2);
            (rows[2 * pair], rows[2 * pair + 1]) = old[low].interleave(old[low + run / 2]);
        }
    }
    rows
}

#[inline(always)]
fn little_endian<S: Simd>(words: S::u32s) -> S::u32s {
    if cfg!(target_endian = "big") { words.swap_bytes() } else { words }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mode;

    #[test]
    fn every_level_agrees_with_blake3_for_every_batch_size() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut data = vec![0; 35 * CHUNK_LEN];
        rng.fill(&mut data);
        let modes = [Mode::PLAIN, Mode::keyed(&[9; 32]), Mode::derive_key("lanes")];
        for (simd, mode) in SimdLevel::available().into_iter().flat_map(|s| modes.map(|m| (s, m))) {
            let params = Params::bao().with_simd(simd).with_mode(mode);
            for (count, first) in (0..35).flat_map(|n| [0, (1 << 32) - 5, 1 << 53].map(|c| (n, c)))
            {
                let chunks: Vec<_> = data.as_chunks().0.iter().zip(first..).take(count).collect();
                let mut cvs = Vec::new();
                chunk_cvs(&params, &chunks, &mut cvs);
                let expected = chunks.iter().map(|(c, i)| mode.data_cv(i * 1024, &c[..]));
                assert_eq!(cvs, expected.collect::<Vec<_>>(), "{simd:?} {mode:?} {count}");

                let parents = data.as_chunks().0.iter().take(count);
                cvs.clear();
                parent_cvs(&params, parents.clone(), &mut cvs);
                assert_eq!(cvs, parents.map(|p| mode.parent_cv(p)).collect::<Vec<_>>());
            }
        }
    }
}
