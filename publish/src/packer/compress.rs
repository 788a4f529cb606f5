//! Makes one zstd frame.

use super::prefix::PREFIX;
use super::spans::SPAN;
use std::io;
#[cfg(feature = "zstd")]
use zstd::zstd_safe::{CCtx, CParameter, compress_bound, get_error_name};

/// zstd's smallest window, as a power of two.
#[cfg(feature = "zstd")]
const MIN_WINDOW_LOG: u32 = 10;
/// A frame that is this many times smaller than its span is not worth a second try.
#[cfg(feature = "zstd")]
const SMALL_ENOUGH: usize = 2000;

/// The frame for what follows the first `prefix` bytes of `bytes`. A copy of its prefix is found
/// as well at the lowest level, in a fraction of the time.
#[cfg(feature = "zstd")]
pub(super) fn frame(bytes: &[u8], prefix: usize, level: u8, is_copy: bool) -> io::Result<Vec<u8>> {
    let (prefix, span) = bytes.split_at(prefix);
    let failed = |code| io::Error::other(format!("zstd failed: {}", get_error_name(code)));
    let compress = |level| {
        let mut zstd = CCtx::try_create().ok_or(io::ErrorKind::OutOfMemory)?;
        let mut frame = Vec::with_capacity(compress_bound(span.len()));
        let mut parameters = parameters(level, prefix.len(), span.len()).into_iter();
        parameters
            .try_for_each(|parameter| zstd.set_parameter(parameter).map(drop))
            .and_then(|()| zstd.ref_prefix(prefix))
            .and_then(|_| zstd.compress2(&mut frame, span))
            .map_err(failed)?;
        Ok::<_, io::Error>(frame)
    };
    let quick = is_copy.then(|| compress(1)).transpose()?;
    quick
        .filter(|frame| frame.len() <= span.len() / SMALL_ENOUGH)
        .map_or_else(|| compress(level), Ok)
}

/// [`Packer::check`](super::Packer::check) refuses before this is reached.
#[cfg(not(feature = "zstd"))]
pub(super) fn frame(_: &[u8], _: usize, _: u8, _: bool) -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(feature = "zstd")]
fn parameters(level: u8, prefix: usize, span: usize) -> Vec<CParameter> {
    let window = (prefix + span).next_power_of_two().ilog2().max(MIN_WINDOW_LOG);
    let mut parameters = vec![
        CParameter::CompressionLevel(level.into()),
        CParameter::WindowLog(window),
        // A client keeps what verifies of a frame whose prefix it has only in part.
        CParameter::ChecksumFlag(false),
    ];
    if prefix > 0 {
        parameters.push(CParameter::EnableLongDistanceMatching(true));
        // The level's own table is sized for its window, and would forget most of the prefix.
        if level >= 5 {
            parameters.push(CParameter::HashLog(window.min(if level < 10 { 22 } else { 23 })));
        }
    }
    parameters
}

/// About the most memory that making one frame takes: its buffers, and zstd's tables.
pub(super) fn memory(level: u8, has_prefix: bool) -> u64 {
    let tables = match (level, has_prefix) {
        (..=9, false) => 12,
        (..=9, true) => 28,
        (..=12, _) => 48,
        _ => 120,
    };
    2 * SPAN + if has_prefix { PREFIX } else { 0 } + (tables << 20)
}
