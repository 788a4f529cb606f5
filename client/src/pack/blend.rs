//! Reads a blob's ranges from a pack's frames where those are cheaper, and raw elsewhere.

use super::{Pack, Prefixes};
use crate::Error;
use crate::many::{self, Content};
use baostream_encoding::{Piece, Ranges, VerifiedLen};
use baostream_protocol::fetch::Pace;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::sync::atomic::Ordering::Relaxed;
use std::{collections::VecDeque, ops::Range, sync::Arc};

/// Verified pieces, each with the part of it that was asked for.
pub(crate) type Parts = BoxStream<'static, Result<(Piece, Range<u64>), Error>>;

struct Blend<R> {
    pack: Arc<Pack>,
    pace: Pace,
    read_raw: R,
    rest: Ranges,
    /// What has no frame.
    raw: Parts,
    /// The spans that are yet to come from `frames`.
    framed: Ranges,
    frames: BoxStream<'static, (Range<u64>, Vec<Piece>)>,
    /// The latest span, the pieces that its frame gave, and the others raw.
    span: Range<u64>,
    ready: VecDeque<Piece>,
    patches: Parts,
}

/// Reads `wanted` from frames where those are cheaper, and the rest with `read_raw`. The pack must
/// [fit](Pack::fits) the blob. No frame is fetched for what is `cached`, and `save` gets each piece
/// that a frame yields. With `Pace::AnyOrder`, what is wrong in a frame is left out, and the caller
/// must fetch it.
pub(crate) fn blend(
    pack: Option<Arc<Pack>>,
    prefixes: Arc<dyn Prefixes>,
    (wanted, cached): (Ranges, &Ranges),
    pace: Pace,
    read_raw: impl Fn(Ranges) -> Parts + Send + 'static,
    save: impl Fn(Piece) + Send + Sync + 'static,
) -> Parts {
    let Some(pack) = pack.filter(|pack| !pack.is_slow.load(Relaxed)) else {
        return read_raw(wanted);
    };
    let chosen = pack.choose(&wanted.without(cached), &*prefixes);
    if chosen.is_empty() {
        return read_raw(wanted);
    }
    let framed: Ranges =
        chosen.iter().map(|it| pack.contents.frames()[it.frame].span.clone()).collect();
    let content = Content::Blob(VerifiedLen::from_record(pack.contents.blob_len()));
    let verifier = pack.clone();
    let frames = many::frames(&pack, chosen, content, prefixes, move |yielded| {
        let pieces = verifier.verify(&yielded);
        pieces.iter().cloned().for_each(&save);
        (yielded.span, pieces)
    });
    let blend = Blend {
        raw: read_raw(wanted.without(&framed)),
        pack,
        pace,
        read_raw,
        rest: wanted,
        framed,
        frames,
        span: 0..0,
        ready: VecDeque::new(),
        patches: stream::empty().boxed(),
    };
    let next = |mut blend: Blend<_>| async move {
        let part = blend.next().await?.inspect(|(_, range)| blend.rest.remove(range.clone()));
        Ok(part.map(|part| (part, blend)))
    };
    stream::try_unfold(blend, next).boxed()
}

impl<R: Fn(Ranges) -> Parts> Blend<R> {
    async fn next(&mut self) -> Result<Option<(Piece, Range<u64>)>, Error> {
        loop {
            let Some(first) = self.rest.iter().next() else { return Ok(None) };
            while self.ready.pop_front_if(|piece| piece.range().end <= first.start).is_some() {}
            if let Some(piece) =
                self.ready.front().filter(|piece| piece.range().start <= first.start)
            {
                let range = first.start..first.end.min(piece.range().end);
                self.pack.credit(range.end - range.start);
                return Ok(Some((piece.clone(), range)));
            } else if self.span.contains(&first.start) {
                return self.patches.try_next().await;
            } else if !self.framed.contains(first.start) {
                return self.raw.try_next().await;
            }
            let Some((span, pieces)) = self.frames.next().await else {
                // The frames have been given up.
                self.framed = Ranges::new();
                self.raw = (self.read_raw)(self.rest.clone());
                continue;
            };
            let mut failed: Ranges = self.rest.within(span.clone()).collect();
            pieces.iter().for_each(|piece| failed.remove(piece.range()));
            match self.pace {
                // A second raw read could wait for ever: the session stops receiving while `raw`
                // has a backlog.
                Pace::AnyOrder => self.rest.subtract(&failed),
                _ if failed.is_empty() => {}
                _ => self.patches = (self.read_raw)(failed),
            }
            (self.span, self.ready) = (span, pieces.into());
        }
    }
}
