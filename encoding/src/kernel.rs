//! The lane kernel: BLAKE3's compression function on vectors.
//!
//! Everything here is inlined into `dispatch!`, which is what compiles it for each
//! instruction set.

use crate::{Cv, Mode, PARENT_LEN};
use alloc::vec::Vec;
use core::{array, hint::black_box};
use fearless_simd::prelude::*;

/// One lane's work: `N` bytes, and the chunk counter that goes with them.
type Job<'a, const N: usize> = (&'a [u8; N], u64);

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
        let round = i / 16;
        let word = i % 16;
        rounds[round][word] = match round {
            0 => word,
            _ => rounds[round - 1][PERMUTATION[word]],
        };
        i += 1;
    }
    rounds
};

/// Appends to `cvs` the CV of each item's job: a whole chunk, or a parent.
#[inline(always)]
pub(crate) fn hash_all<'a, S: Simd, T, const N: usize>(
    simd: S,
    mode: &Mode,
    items: &'a [T],
    job: impl Fn(&'a T) -> Job<'a, N>,
    cvs: &mut Vec<Cv>,
) {
    let (key, flags) = mode.key_and_flags();
    let key = key.map_or(IV, |key| array::from_fn(|i| u32::from_le_bytes(key.as_chunks().0[i])));
    let mut operands = Operands::new(simd);
    let end = cvs.len() + items.len();
    cvs.reserve(items.len() + MAX_LANES);
    for batch in items.chunks(S::u32s::LEN) {
        // Spare lanes repeat the last job, and their CVs are cut off at the end.
        let mut lanes = [job(&batch[batch.len() - 1]); MAX_LANES];
        for (i, lane) in lanes[..S::u32s::LEN].iter_mut().enumerate() {
            *lane = batch.get(i).map_or(*lane, &job);
        }
        let words = hash_lanes(simd, &key, flags, &lanes, &mut operands);
        cvs.extend_from_slice(&to_cvs::<S>(&words)[..S::u32s::LEN]);
    }
    cvs.truncate(end);
}

/// Returns the eight words of every lane's CV, a vector for each word.
#[inline(always)]
fn hash_lanes<S: Simd, const N: usize>(
    simd: S,
    key: &[u32; 8],
    flags: u32,
    lanes: &[Job<'_, N>; MAX_LANES],
    operands: &mut Operands<S>,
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
        operands.load(lanes, block * BLOCK_LEN);
        let mut state = [counter_low; 16];
        state[..8].copy_from_slice(&cv);
        for i in 0..4 {
            state[8 + i] = S::u32s::splat(simd, IV[i]);
        }
        state[13] = counter_high;
        state[14] = S::u32s::splat(simd, BLOCK_LEN as u32);
        state[15] = S::u32s::splat(simd, flags | position);
        operands.round::<0>(&mut state);
        operands.round::<1>(&mut state);
        operands.round::<2>(&mut state);
        operands.round::<3>(&mut state);
        operands.round::<4>(&mut state);
        operands.round::<5>(&mut state);
        operands.round::<6>(&mut state);
        for i in 0..8 {
            cv[i] = state[i] ^ state[i + 8];
        }
    }
    cv
}

/// What the rounds read besides the state.
struct Operands<S: Simd> {
    simd: S,
    /// A vector for each of the block's sixteen words.
    message: [S::u32s; 16],
    /// The shuffles that rotate each word right by one byte, and by two.
    rotations: [S::u8s; 2],
}

impl<S: Simd> Operands<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let source = |i: usize, by: usize| (i % 16 / 4 * 4 + (i + by) % 4) as u8;
        let rotations =
            [S::u8s::from_fn(simd, |i| source(i, 1)), S::u8s::from_fn(simd, |i| source(i, 2))];
        Self { simd, message: [S::u32s::splat(simd, 0); 16], rotations }
    }

    /// On AVX2 and SSE4.2 the state alone fills all sixteen registers, and there is
    /// no instruction to rotate, though there is one to shuffle bytes.
    #[inline(always)]
    fn is_cramped(&self) -> bool {
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        return self.simd.level().as_sse4_2().is_some() && S::u32s::LEN < 16;
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
        false
    }

    /// Loads the block at `offset` of each lane.
    #[inline(always)]
    fn load<const N: usize>(&mut self, lanes: &[Job<'_, N>; MAX_LANES], offset: usize) {
        match self.simd.level() {
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx2(avx2) => {
                for i in 0..4 {
                    let words = x86::load_four_words(avx2, lanes, offset + i * 16);
                    for (j, word) in words.iter().enumerate() {
                        self.message[i * 4 + j] = S::u32s::from_slice(self.simd, word.as_slice());
                    }
                }
            }
            _ => self.message = load_message(self.simd, lanes, offset),
        }
        // The processor does not foresee so many short runs. The next batch mostly
        // follows this one, and a wrong guess is harmless.
        #[cfg(target_arch = "x86_64")]
        if let Some(sse2) = self.simd.level().as_sse2().filter(|_| N > PARENT_LEN) {
            for (bytes, _) in &lanes[..S::u32s::LEN] {
                x86::prefetch(sse2, bytes.as_ptr().wrapping_add(S::u32s::LEN * N + offset));
            }
        }
        // This keeps the operands in memory and their values unknown. Otherwise the
        // compiler spills the state for them, and doubles every shuffle.
        if self.is_cramped() {
            black_box(self);
        }
    }

    #[inline(always)]
    fn round<const R: usize>(&self, state: &mut [S::u32s; 16]) {
        const COLUMNS: [[usize; 4]; 4] =
            [[0, 4, 8, 12], [1, 5, 9, 13], [2, 6, 10, 14], [3, 7, 11, 15]];
        const DIAGONALS: [[usize; 4]; 4] =
            [[0, 5, 10, 15], [1, 6, 11, 12], [2, 7, 8, 13], [3, 4, 9, 14]];
        self.half_mix(state, COLUMNS, &SCHEDULE[R][0..], [16, 12]);
        self.half_mix(state, COLUMNS, &SCHEDULE[R][1..], [8, 7]);
        self.half_mix(state, DIAGONALS, &SCHEDULE[R][8..], [16, 12]);
        self.half_mix(state, DIAGONALS, &SCHEDULE[R][9..], [8, 7]);
    }

    /// Half of the G function, on four independent sets of words. Each step is done
    /// for all four before the next, which hides its latency.
    #[inline(always)]
    fn half_mix(
        &self,
        v: &mut [S::u32s; 16],
        sets: [[usize; 4]; 4],
        order: &[usize],
        rotations: [u32; 2],
    ) {
        for i in 0..4 {
            v[sets[i][0]] += self.message[order[2 * i]];
        }
        for [a, b, _, _] in sets {
            v[a] += v[b];
        }
        for [a, _, _, d] in sets {
            v[d] ^= v[a];
        }
        for [_, _, _, d] in sets {
            v[d] = self.rotate(v[d], rotations[0]);
        }
        for [_, _, c, d] in sets {
            v[c] += v[d];
        }
        for [_, b, c, _] in sets {
            v[b] ^= v[c];
        }
        for [_, b, _, _] in sets {
            v[b] = self.rotate(v[b], rotations[1]);
        }
    }

    #[inline(always)]
    fn rotate(&self, words: S::u32s, right: u32) -> S::u32s {
        if self.is_cramped() && right.is_multiple_of(8) {
            let shuffle = self.rotations[right as usize / 8 - 1];
            return S::u32s::from_bytes(words.to_bytes().swizzle_dyn_within_blocks(shuffle));
        }
        (words >> right) | (words << (32 - right))
    }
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

/// The two steps that `fearless_simd` has no portable form of.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Job, MAX_LANES};
    use core::arch::x86_64::*;
    use fearless_simd::{Avx2, prelude::*, u8x16, u32x8};

    /// The four words at `offset` of eight lanes, as a vector for each word.
    ///
    /// AVX2 interleaves each half of a vector by itself, and needs as many steps
    /// again to cross between them. Loading two lanes into the halves saves those.
    #[inline(always)]
    pub fn load_four_words<const N: usize>(
        avx2: Avx2,
        lanes: &[Job<'_, N>; MAX_LANES],
        offset: usize,
    ) -> [u32x8<Avx2>; 4] {
        let mut rows = [u32x8::splat(avx2, 0).into(); 4];
        for i in 0..4 {
            let low = u8x16::from_slice(avx2, &lanes[i].0[offset..][..16]);
            rows[i] = low.combine(u8x16::from_slice(avx2, &lanes[i + 4].0[offset..][..16])).into();
        }
        let [a, b, c, d] = transpose_halves(avx2, rows);
        [a.simd_into(avx2), b.simd_into(avx2), c.simd_into(avx2), d.simd_into(avx2)]
    }

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn prefetch(sse2: Sse2, address: *const u8) {
            _mm_prefetch::<_MM_HINT_T0>(address.cast());
        }
    );

    fearless_simd::kernel!(
        #[inline(always)]
        fn transpose_halves(avx2: Avx2, rows: [__m256i; 4]) -> [__m256i; 4] {
            let [a, b, c, d] = rows;
            let ab_low = _mm256_unpacklo_epi32(a, b);
            let ab_high = _mm256_unpackhi_epi32(a, b);
            let cd_low = _mm256_unpacklo_epi32(c, d);
            let cd_high = _mm256_unpackhi_epi32(c, d);
            [
                _mm256_unpacklo_epi64(ab_low, cd_low),
                _mm256_unpackhi_epi64(ab_low, cd_low),
                _mm256_unpacklo_epi64(ab_high, cd_high),
                _mm256_unpackhi_epi64(ab_high, cd_high),
            ]
        }
    );
}
