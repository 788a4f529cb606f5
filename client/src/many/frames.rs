//! Reads a pack's frames for as long as the protocol's [`Race`] finds them the quickest way.

use super::trial::{Content, Trial};
use crate::pack::{Pack, Prefixes, Stopwatch, Yield};
use crate::session::unverified::UnverifiedFile;
use baostream_blob::unblock;
use baostream_encoding::Ranges;
use baostream_protocol::fetch::pack::{Choice, Race, Rival, Step};
use futures_util::stream::{self, BoxStream, StreamExt};
use std::collections::VecDeque;
use std::sync::Arc;

/// Fetches and inflates `chosen`, which are from [`Pack::choose`], and gives what `check` makes
/// of each, in their order. `check` may block.
///
/// It ends early if the pack fails, or if the raw bytes of `content` would be there sooner. The
/// caller then fetches what it still lacks.
pub(crate) fn frames<T: Send + 'static>(
    pack: &Arc<Pack>,
    chosen: Vec<Choice>,
    content: Content,
    prefixes: Arc<dyn Prefixes>,
    check: impl Fn(Yield) -> T + Send + Sync + 'static,
) -> BoxStream<'static, T> {
    let standings = pack.mirrors.standings().clone();
    let reader = Reader {
        race: Race::new(&chosen, content.blobs(), pack.mirror(), pack.round_trip, &standings),
        pack: pack.clone(),
        content,
        frames: chosen.into(),
        bytes: Vec::new(),
        run: None,
        trial: None,
        clock: Stopwatch::new(),
    };
    let next = |mut reader: Reader| async move { Some((reader.next().await?, reader)) };
    let pack = pack.clone();
    let check = Arc::new(check);
    let inflate = move |(frame, compressed): (usize, Vec<u8>)| {
        let pack = pack.clone();
        let prefixes = prefixes.clone();
        let check = check.clone();
        async move {
            let cached = pack.cached_prefix(frame, &*prefixes).await;
            unblock(move || check(pack.inflate(frame, &compressed, &*prefixes, cached))).await
        }
    };
    stream::unfold(reader, next).map(inflate).buffered(2).boxed()
}

struct Reader {
    pack: Arc<Pack>,
    content: Content,
    /// The frames that are yet to come, and what has come of the first.
    frames: VecDeque<Choice>,
    bytes: Vec<u8>,
    run: Option<Run>,
    race: Race,
    trial: Option<Trial>,
    clock: Stopwatch,
}

/// Frames that follow each other in the pack, and so share their requests.
struct Run {
    file: UnverifiedFile,
    left: u64,
}

impl Reader {
    /// The next frame's number and bytes.
    async fn next(&mut self) -> Option<(usize, Vec<u8>)> {
        let frame = *self.frames.front()?;
        self.bytes.reserve_exact(frame.size as usize);
        while (self.bytes.len() as u64) < frame.size {
            if self.pack.is_spoilt() {
                return None;
            }
            match self.race.poll(self.clock.now()) {
                None => self.listen(frame.size - self.bytes.len() as u64).await?,
                Some(Step::StartTrial) => self.trial = Some(self.start_trial()),
                Some(Step::EndTrial) => self.trial = None,
                Some(Step::Switch(mirror)) => {
                    self.pack.move_to(mirror);
                    self.trial = None;
                    self.run = None;
                }
                Some(Step::GiveUp) => {
                    self.pack.note_slow();
                    return None;
                }
            }
        }
        self.frames.pop_front();
        Some((frame.frame, std::mem::take(&mut self.bytes)))
    }

    /// Waits for up to `most` bytes, or for a moment. It gives `None` if no more will come.
    async fn listen(&mut self, most: u64) -> Option<()> {
        if self.run.as_ref().is_none_or(|run| run.left == 0) {
            let ranges = self.next_run();
            self.run = Some(Run { left: ranges.bytes(), file: self.pack.read(ranges) });
        }
        let run = self.run.as_mut()?;
        let trial = async {
            match &mut self.trial {
                Some(trial) => trial.next().await,
                None => None,
            }
        };
        let event = self.clock.wait(&self.pack.mirrors.client, async {
            tokio::select! {
                part = run.file.next_part(most) => Heard::Frames(part),
                Some((rival, count)) = trial => Heard::Trial(rival, count),
            }
        });
        match event.await {
            Some(Heard::Frames(Some(part))) => {
                run.left -= part.len() as u64;
                self.bytes.extend_from_slice(&part);
                self.race.note_bytes(self.clock.now(), part.len() as u64);
            }
            Some(Heard::Frames(None)) => {
                self.pack.complain("it is cut short, or could not be fetched");
                return None;
            }
            Some(Heard::Trial(rival, count)) => {
                self.race.note_trial(self.clock.now(), rival, count)
            }
            None => {}
        }
        Some(())
    }

    /// What is left to read, as far as it lies in the order of the pack.
    fn next_run(&self) -> Ranges {
        let mut ranges = Ranges::new();
        let mut end = 0;
        let mut skipped = self.bytes.len() as u64;
        for frame in &self.frames {
            let place = self.pack.contents.place(frame.frame);
            if place.start < end {
                break;
            }
            ranges.insert(place.start + std::mem::take(&mut skipped)..place.end);
            end = place.end;
        }
        ranges
    }

    fn start_trial(&self) -> Trial {
        let frames = self.pack.contents.frames();
        let spans = self.frames.iter().map(|it| frames[it.frame].span.clone()).collect();
        Trial::start(&self.pack, &self.content, spans, &self.next_run())
    }
}

enum Heard {
    Frames(Option<bytes::Bytes>),
    Trial(Rival, u64),
}
