//! `AsyncDecoder`, with reads and seeks dropped while they wait.

use crate::cases::*;
use crate::reading::{replay, seeks};
use baostream_encoding::{AsyncDecoder, Encoding, Params, VerifyError};
use proptest::prelude::*;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt, ReadBuf};

/// A stream that is pending half the time and gives little at once. Like a tokio
/// file, it must finish a seek before it does anything else.
struct Slow {
    bytes: Cursor<Vec<u8>>,
    seeking: Option<SeekFrom>,
    rng: fastrand::Rng,
}

fn slow(bytes: Vec<u8>, seed: u64) -> Slow {
    Slow { bytes: Cursor::new(bytes), seeking: None, rng: fastrand::Rng::with_seed(seed) }
}

impl AsyncRead for Slow {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        output: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        assert_eq!(self.seeking, None);
        if self.rng.bool() {
            return Poll::Pending;
        }
        let most = 1 << self.rng.usize(0..18);
        let count = Read::read(
            &mut self.bytes,
            output.initialize_unfilled_to(output.remaining().min(most)),
        )?;
        output.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncSeek for Slow {
    fn start_seek(mut self: Pin<&mut Self>, target: SeekFrom) -> io::Result<()> {
        assert_eq!(self.seeking.replace(target), None);
        Ok(())
    }

    fn poll_complete(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<u64>> {
        if self.rng.bool() {
            return Poll::Pending;
        }
        let target = self.seeking.take().unwrap_or(SeekFrom::Current(0));
        Poll::Ready(Seek::seek(&mut self.bytes, target))
    }
}

/// Polls at most `times` times, and then drops the future.
fn poll<T>(times: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    (0..times).find_map(|_| match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    })
}

/// Reads and seeks as a blocking stream, dropping every future that has to wait.
struct Impatient(AsyncDecoder<Slow>);

impl Read for Impatient {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(result) = poll(1, self.0.read(output)) {
                return result;
            }
        }
    }
}

impl Seek for Impatient {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        // A detour that is given up part of the way, then the way back, then the seek.
        let here = poll(usize::MAX, self.0.stream_position()).unwrap()?;
        poll(3, self.0.seek(SeekFrom::End(0)));
        poll(2, self.0.seek(SeekFrom::Start(here / 2)));
        poll(1, self.0.read(&mut [0; 10]));
        poll(usize::MAX, self.0.seek(SeekFrom::Start(here))).unwrap()?;
        poll(usize::MAX, self.0.seek(target)).unwrap()
    }
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn cancelled_reads_and_seeks_lose_nothing(len in offset(), group in group(), seeks in seeks(), seed: u64) {
        let (blob, params) = (blob(len), Params::new(group));
        let expected = replay(Cursor::new(&blob), &seeks);
        let (encoded, root) = params.encode(&blob);
        let outboard = slow(params.outboard(&blob).0, seed);
        for decoder in [
            AsyncDecoder::combined(params, root.hash(), slow(encoded, seed)),
            AsyncDecoder::outboard(params, root.hash(), slow(blob.clone(), !seed), outboard),
        ] {
            prop_assert!(replay(Impatient(decoder), &seeks) == expected);
        }
    }

    #[test]
    fn a_dropped_seek_is_finished_by_the_next_read(len in offset(), back in offset(), seed: u64) {
        let (blob, back) = (blob(len), back.min(len));
        let (encoded, root) = Params::bao().encode(&blob);
        let mut decoder = AsyncDecoder::combined(Params::bao(), root.hash(), slow(encoded, seed));
        poll(1, decoder.seek(SeekFrom::End(-(back as i64))));
        prop_assert!(drain(Impatient(decoder)) == (blob[(len - back) as usize..].to_vec(), None));
    }

    #[test]
    fn a_slice_is_verified_however_it_arrives(len in offset(), ranges in ranges(), seed: u64) {
        let (blob, params) = (blob(len), Params::default());
        let (encoded, root) = params.encode(&blob);
        let mut cut = slice(&Encoding::combined(params, &encoded)?, &ranges, params.group());
        let decode = |cut| drain(Impatient(AsyncDecoder::slice(params, root.hash(), &ranges, slow(cut, seed))));
        prop_assert!(decode(cut.clone()) == (selected(&blob, &ranges), None));
        cut.pop();
        let is_truncated = matches!(decode(cut).1, Some(VerifyError::Truncated { .. }));
        prop_assert!(is_truncated);
    }
}
