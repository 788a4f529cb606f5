//! Members from the frames of their directory's pack. Each is verified whole, by its hash.

use super::{Content, SMALL, frames, proved};
use crate::directory::listing::Packed;
use crate::mirrors::Mirrors;
use crate::pack::{Pack, Yield};
use crate::{Error, Event};
use baostream_blob::{Bulk, Filled, Partial, Wanted, unblock};
use baostream_encoding::{Mode, Params, Ranges};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use std::ops::Range;

/// How many large members are compared with their old versions at once.
const COMPARED: usize = 2;
/// The most that is held of small members that lie across frames.
const MAX_HELD: u64 = 32 << 20;

/// A member on its way out of the frames.
struct Target<'a> {
    wanted: &'a Wanted,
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
    /// A large one collects in its partial file, where a download would find what is right.
    Partial,
    Given,
    /// It is left to come in another way.
    Spoilt,
}

/// A frame's bytes for one member, each with its offset in that.
type Parts = Vec<(u64, Bytes)>;

/// Gives `bulk` the members of `wanted` that the frames bring for less.
pub(super) async fn supply(
    mirrors: &Mirrors,
    packed: &Packed,
    wanted: &[&Wanted],
    bulk: &Bulk,
) -> Result<(), Error> {
    let Packed { pack, old, .. } = packed;
    let built_on_old = pack.spans_built_on(&**old);
    let mut starts = Vec::with_capacity(wanted.len());
    for wanted in wanted {
        starts.push(Target::new(mirrors, packed, &built_on_old, wanted, bulk));
    }
    let targets: Vec<_> = stream::iter(starts).buffered(COMPARED).collect().await;
    let mut targets = Vec::from_iter(targets.into_iter().flatten());
    targets.sort_by_key(|target| target.place.start);
    let chosen = pack.choose(&targets.iter().flat_map(|it| it.lacking.iter()).collect(), &**old);
    let content = Content::Members(targets.iter().map(|it| (it.wanted.hash, it.size())).collect());

    let mut frames = frames(pack, chosen, content, old.clone(), |yielded| yielded);
    let mut held = 0;
    while let Some(yielded) = frames.next().await {
        let first = targets.partition_point(|target| target.place.end <= yielded.span.start);
        let end = yielded.span.start + yielded.bytes.len() as u64;
        let mut whole = Vec::new();
        for target in targets[first..].iter_mut().take_while(|it| it.place.start < end) {
            let parts = target.take(&yielded);
            if parts.is_empty() {
                continue;
            }
            held -= target.held();
            match target.state {
                State::Held(_) => whole.extend(target.hold(parts, held < MAX_HELD, pack)),
                State::Partial => target.write(parts, mirrors, pack, bulk).await,
                State::Given | State::Spoilt => {}
            }
            held += target.held();
        }
        bulk.give(whole).await?;
    }
    targets.retain(|target| !matches!(target.state, State::Given));
    mirrors.tell(Event::Discarded(targets.iter().map(|it| it.reused + it.unpacked).sum()));
    Ok(())
}

impl<'a> Target<'a> {
    /// There is none for a large member if the destination has no file for it to collect in.
    async fn new(
        mirrors: &Mirrors,
        packed: &Packed,
        built_on_old: &Ranges,
        wanted: &'a Wanted,
        bulk: &Bulk,
    ) -> Option<Self> {
        let place = packed.places.get(&wanted.hash)?.clone();
        let mut lacking = Ranges::from(place.clone());
        let mut state = State::Held(Vec::new());
        if place.end - place.start > SMALL {
            let file = bulk.partial_file(wanted).await?;
            // Where frames build on the old version, they also find content that has moved, so that
            // version is not compared offset by offset.
            let uses_old = !built_on_old.gaps(place.clone()).is_empty();
            for had in proved::reuse_local(mirrors, wanted, &file, uses_old).await.iter() {
                lacking.remove(
                    place.start.saturating_add(had.start)..place.start.saturating_add(had.end),
                );
            }
            state = State::Partial;
        }
        let reused = place.end - place.start - lacking.bytes();
        Some(Self { wanted, place, lacking, reused, unpacked: 0, had_prefix: true, state })
    }

    fn size(&self) -> u64 {
        self.place.end - self.place.start
    }

    fn held(&self) -> u64 {
        if let State::Held(bytes) = &self.state { bytes.len() as u64 } else { 0 }
    }

    /// What it lacked of a frame.
    fn take(&mut self, yielded: &Yield) -> Parts {
        let start = yielded.span.start;
        let new: Vec<_> = self.lacking.within(start..start + yielded.bytes.len() as u64).collect();
        let mut parts = Parts::new();
        for range in new {
            let bytes =
                yielded.bytes.slice((range.start - start) as usize..(range.end - start) as usize);
            parts.push((range.start - self.place.start, bytes));
            self.lacking.remove(range);
            self.had_prefix &= yielded.had_prefix;
        }
        parts
    }

    /// Adds `parts` to a small member, and gives that once it is whole and right.
    fn hold(&mut self, parts: Parts, has_room: bool, pack: &Pack) -> Option<(Wanted, Bytes)> {
        let State::Held(mut bytes) = std::mem::replace(&mut self.state, State::Spoilt) else {
            return None;
        };
        let is_whole = self.lacking.is_empty();
        if !is_whole && !has_room {
            return None;
        }
        bytes.resize(self.size() as usize, 0);
        for (offset, part) in parts {
            bytes[offset as usize..][..part.len()].copy_from_slice(&part);
        }
        if !is_whole {
            self.state = State::Held(bytes);
            return None;
        }
        let is_right = Mode::PLAIN.hasher().update(&bytes).finalize() == self.wanted.hash;
        self.settle(is_right, pack);
        is_right.then(|| (self.wanted.clone(), bytes.into()))
    }

    /// Writes `parts` to a large member's file, and has that accepted once it is whole and right.
    /// If it is the disk that fails, the member's own download meets that too and reports it.
    async fn write(&mut self, parts: Parts, mirrors: &Mirrors, pack: &Pack, bulk: &Bulk) {
        self.state = State::Spoilt;
        let Some(mut file) = bulk.partial_file(self.wanted).await else { return };
        let count = parts.iter().map(|(_, bytes)| bytes.len() as u64).sum();
        let write = move || {
            for (offset, bytes) in parts {
                file.write_at(offset, &bytes)?;
            }
            Ok::<_, Error>(file)
        };
        let Ok(file) = unblock(write).await else { return };
        self.unpacked += count;
        mirrors.tell(Event::Transferred(count));
        if !self.lacking.is_empty() {
            self.state = State::Partial;
            return;
        }
        let filled = Filled { size: self.size(), reused: self.reused };
        let hash = self.wanted.hash;
        if let Ok(is_right) = unblock(move || accept_if_right(file, hash, filled)).await {
            self.settle(is_right, pack);
            if is_right {
                bulk.note_accepted(hash);
            }
        }
    }

    /// Credits or blames the pack for a member that has come whole.
    fn settle(&mut self, is_right: bool, pack: &Pack) {
        if is_right {
            self.state = State::Given;
            pack.credit(self.size() - self.reused);
        } else if self.had_prefix {
            pack.complain(Pack::WRONG);
        }
    }
}

fn accept_if_right(file: Partial, hash: crate::Hash, filled: Filled) -> Result<bool, Error> {
    let root =
        file.file.set_len(filled.size).and_then(|()| Params::default().hash_file(&file.file));
    if root.map_err(Error::at(&file.path))?.hash() != hash {
        return Ok(false);
    }
    file.accept(filled).map(|()| true)
}
