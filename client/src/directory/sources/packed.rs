//! Members from the frames of their directory's pack. Each is verified whole, by its hash.

use super::proved;
use crate::Event;
use crate::directory::listing::Packed;
use crate::directory::plan::Want;
use crate::directory::staging::{Origin, Staging};
use crate::many::{self, Content, SMALL};
use crate::pack::{Pack, Yield};
use baostream_encoding::{Mode, Params, Ranges, WriteAt};
use baostream_store::unblock;
use futures_util::stream::{self, StreamExt};
use std::{ops::Range, sync::Arc};

/// How many large members are compared with their old versions at once.
const COMPARED: usize = 2;
/// The most that is held of small members that lie across frames.
const MAX_HELD: u64 = 32 << 20;

/// A member on its way out of the frames.
struct Target {
    want: Want,
    /// Its bytes in the pack's content, and those of them that are yet to come.
    place: Range<u64>,
    lacking: Ranges,
    /// What was at hand of it, and what frames have brought.
    reused: u64,
    unpacked: u64,
    /// Whether its frames had all of their prefixes.
    had_prefix: bool,
    state: State,
}

enum State {
    /// A small one collects in memory.
    Held(Vec<u8>),
    /// A large one collects in its partial file, where the next source finds what is right.
    Partial,
    Staged,
    /// It is left to the next source.
    Spoilt,
}

/// Stages the members of `wanted` that the frames bring for less, and returns the others.
pub(super) async fn fetch(staging: &Arc<Staging>, packed: &Packed, wanted: Vec<Want>) -> Vec<Want> {
    let (job, Packed { pack, old, places }) = (&*staging.job, packed);
    let built_on_old = &pack.spans_built_on(&**old);
    let target = |want: Want| async move {
        let place = places.get(&job.member(want.member).hash).cloned().unwrap_or_default();
        let (mut lacking, mut state) = (Ranges::from(place.clone()), State::Held(Vec::new()));
        if place.end - place.start > SMALL {
            // Where frames build on the old version, they also find content that has moved, so that
            // version is not compared offset by offset.
            let uses_old = !built_on_old.gaps(place.clone()).is_empty();
            for had in proved::reuse_local(staging.clone(), want, uses_old).await.iter() {
                lacking.remove(
                    place.start.saturating_add(had.start)..place.start.saturating_add(had.end),
                );
            }
            state = State::Partial;
        }
        let reused = place.end - place.start - lacking.bytes();
        Target { want, place, lacking, reused, unpacked: 0, had_prefix: true, state }
    };
    let mut targets: Vec<Target> =
        stream::iter(wanted).map(target).buffered(COMPARED).collect().await;
    targets.sort_by_key(|target| target.place.start);
    let chosen = pack.choose(&targets.iter().flat_map(|it| it.lacking.iter()).collect(), &**old);
    let member = |it: &Target| (job.member(it.want.member).hash, it.place.end - it.place.start);
    let content = Content::Members(targets.iter().map(member).collect());

    let mut frames = many::frames(pack, chosen, content, old.clone(), |yielded| yielded);
    let mut held = 0;
    while let Some(yielded) = frames.next().await.filter(|_| !staging.is_full()) {
        let (staging, pack) = (staging.clone(), pack.clone());
        (targets, held) = unblock(move || {
            let first = targets.partition_point(|target| target.place.end <= yielded.span.start);
            let end = yielded.span.start + yielded.bytes.len() as u64;
            for target in targets[first..].iter_mut().take_while(|it| it.place.start < end) {
                held -= target.held();
                target.take(&staging, &pack, &yielded, held < MAX_HELD);
                held += target.held();
            }
            (targets, held)
        })
        .await;
    }
    targets.retain(|target| !matches!(target.state, State::Staged));
    job.tell(Event::Discarded(targets.iter().map(|it| it.reused + it.unpacked).sum()));
    targets.into_iter().map(|target| target.want).collect()
}

impl Target {
    fn held(&self) -> u64 {
        if let State::Held(bytes) = &self.state { bytes.len() as u64 } else { 0 }
    }

    /// Takes what it lacks of a frame, and stages the member if that makes it whole.
    fn take(&mut self, staging: &Staging, pack: &Pack, yielded: &Yield, has_room: bool) {
        let start = yielded.span.start;
        let new: Vec<_> = self.lacking.within(start..start + yielded.bytes.len() as u64).collect();
        if new.is_empty() {
            return;
        }
        new.iter().for_each(|range| self.lacking.remove(range.clone()));
        self.had_prefix &= yielded.had_prefix;
        let (want, base, size) = (self.want, self.place.start, self.place.end - self.place.start);
        let write = |output: &mut dyn WriteAt| {
            new.iter().try_for_each(|it| {
                output.write_all_at(
                    it.start - base,
                    &yielded.bytes[(it.start - start) as usize..(it.end - start) as usize],
                )
            })
        };
        let (hash, is_whole) = (staging.job.member(want.member).hash, self.lacking.is_empty());
        let count = new.iter().map(|range| range.end - range.start).sum();
        // If it is the disk that fails, the next source meets that too and reports it.
        let mut advance = |state| match state {
            State::Held(mut bytes) if is_whole || has_room => {
                write(&mut bytes).ok()?;
                if !is_whole {
                    return Some(Ok(State::Held(bytes)));
                } else if Mode::PLAIN.hasher().update(&bytes).finalize() != hash {
                    return Some(Err(()));
                }
                staging.put(want, &bytes, Origin::Mirrors { reused: 0 });
                Some(Ok(State::Staged))
            }
            State::Partial => {
                let (mut file, _) = staging.begin(want, true, None).ok()?;
                write(file.file()).ok()?;
                self.unpacked += count;
                staging.job.tell(Event::Transferred(count));
                if !is_whole {
                    return Some(Ok(State::Partial));
                }
                file.file().set_len(size).ok()?;
                if Params::default().hash_file(&*file.file()).ok()?.hash() != hash {
                    return Some(Err(()));
                }
                staging.accept(want, file, size, Origin::Mirrors { reused: self.reused }).ok()?;
                Some(Ok(State::Staged))
            }
            State::Staged => Some(Ok(State::Staged)),
            State::Held(_) | State::Spoilt => None,
        };
        match advance(std::mem::replace(&mut self.state, State::Spoilt)) {
            Some(Ok(state)) => self.state = state,
            Some(Err(())) if self.had_prefix => pack.complain(Pack::WRONG),
            _ => {}
        }
        if let State::Staged = self.state {
            pack.credit(size - self.reused);
        }
    }
}
