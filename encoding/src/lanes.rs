//! Hashes many chunks or parents at once, one in each vector lane, wherever in
//! memory each one lies.
//!
//! `blake3` gives one CV per contiguous subtree. An encoding has parents between
//! its chunks and needs every CV, so one call per node would leave all lanes but
//! one empty.

use crate::kernel::hash_all;
use crate::{CHUNK_LEN, Cv, Params, Parent};
use alloc::vec::Vec;
use core::{borrow::Borrow, fmt};
use fearless_simd::{Level, dispatch};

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

/// Appends to `cvs` the CV of each whole chunk, given with its number.
pub(crate) fn chunk_cvs(params: &Params, chunks: &[(&[u8; CHUNK_LEN], u64)], cvs: &mut Vec<Cv>) {
    dispatch!(params.simd.0, simd => hash_all(simd, &params.mode, chunks, |chunk| *chunk, cvs));
}

/// Appends to `cvs` the CV of each parent, taken as not the root.
pub(crate) fn parent_cvs(params: &Params, parents: &[impl Borrow<Parent>], cvs: &mut Vec<Cv>) {
    dispatch!(params.simd.0, simd => hash_all(simd, &params.mode, parents, |it| (it.borrow(), 0), cvs));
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

                let parents = &data.as_chunks::<64>().0[..count];
                cvs.clear();
                parent_cvs(&params, parents, &mut cvs);
                assert_eq!(cvs, parents.iter().map(|p| mode.parent_cv(p)).collect::<Vec<_>>());
            }
        }
    }
}
