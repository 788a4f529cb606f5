//! A mirror's pack as a source, and what its frames yield. The choices about it are made in
//! [`baostream_protocol::fetch::pack`].
//!
//! Nothing in a pack is believed. Whatever goes wrong with one is told to the listener, and
//! leaves its ranges to the mirrors.

mod blend;
mod buffers;
mod search;
mod stopwatch;

pub(crate) use baostream_protocol::fetch::pack::{ASKED, FIRST_READ};
pub(crate) use blend::{Parts, blend};
pub(crate) use stopwatch::Stopwatch;

use crate::Event;
use crate::mirrors::Mirrors;
use crate::session::unverified::UnverifiedFile;
use baostream_encoding::{Hash, Piece, Ranges};
use baostream_protocol::fetch::pack::{Choice, Contents, MAX_FAULTS};
use baostream_protocol::pack::Frame;
use buffers::{Buffers, Use};
use bytes::Bytes;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{ops::Range, time::Duration};

/// The blobs on this machine that a frame's prefix may name.
pub(crate) trait Prefixes: Send + Sync + 'static {
    fn has(&self, hash: Hash) -> bool;

    /// Fills `buffer` from `offset` of that blob, as far as it can. This may block.
    fn read(&self, hash: Hash, offset: u64, buffer: &mut [u8]);
}

pub(crate) struct Pack {
    pub mirrors: Mirrors,
    pub contents: Contents,
    /// Its first bytes, by which another mirror's copy of it is known.
    pub start: Vec<u8>,
    /// How long they took to begin.
    pub round_trip: Duration,
    /// The blobs of its prefixes that the cache has.
    cached: HashSet<Hash>,
    /// The mirror that it is read from.
    mirror: AtomicUsize,
    faults: AtomicUsize,
    /// Whether raw bytes have proved quicker than its frames.
    is_slow: AtomicBool,
    buffers: Buffers,
}

/// What a frame has yielded, unverified.
pub(crate) struct Yield {
    pub span: Range<u64>,
    /// Empty if it failed.
    pub bytes: Bytes,
    /// Whether all of its prefix was here. Only then are wrong bytes the pack's fault.
    pub had_prefix: bool,
}

impl Pack {
    async fn new(
        mirrors: &Mirrors,
        mirror: usize,
        contents: Contents,
        start: Vec<u8>,
        round_trip: Duration,
    ) -> Self {
        let named = contents.frames().iter().flat_map(|frame| &frame.prefix).map(|(hash, _)| *hash);
        let named = Vec::from_iter(named.collect::<HashSet<Hash>>());
        let are_cached = mirrors.has_cached(named.clone()).await;
        let cached = named.into_iter().zip(are_cached).filter(|(_, is_cached)| *is_cached);
        Self {
            mirrors: mirrors.clone(),
            cached: cached.map(|(hash, _)| hash).collect(),
            contents,
            start,
            round_trip,
            mirror: mirror.into(),
            faults: 0.into(),
            is_slow: false.into(),
            buffers: Buffers::default(),
        }
    }

    /// Whether its blob has the verified length `len`. If not, it is of no use.
    pub fn fits(&self, len: u64) -> bool {
        if self.contents.blob_len() != len {
            self.complain("it is for a file of a different length");
        }
        self.contents.blob_len() == len
    }

    /// How far its frames reach.
    pub fn content_len(&self) -> u64 {
        self.contents.frames().iter().map(|frame| frame.span.end).max().unwrap_or(0)
    }

    /// Whether it was made to update from anything.
    pub fn has_prefixes(&self) -> bool {
        self.contents.frames().iter().any(|frame| !frame.prefix.is_empty())
    }

    /// The spans of the frames that build on any of `prefixes`.
    pub fn spans_built_on(&self, prefixes: &dyn Prefixes) -> Ranges {
        let builds = |frame: &&Frame| frame.prefix.iter().any(|(hash, _)| prefixes.has(*hash));
        self.contents.frames().iter().filter(builds).map(|frame| frame.span.clone()).collect()
    }

    /// The frames that bring parts of `wanted` in fewer bytes than those have.
    pub fn choose(&self, wanted: &Ranges, prefixes: &dyn Prefixes) -> Vec<Choice> {
        self.contents.choose(wanted, |hash| prefixes.has(hash) || self.cached.contains(&hash))
    }

    pub fn mirror(&self) -> usize {
        self.mirror.load(Relaxed)
    }

    /// From now on it is read from `mirror`, which has a copy.
    pub fn move_to(&self, mirror: usize) {
        self.mirror.store(mirror, Relaxed);
    }

    /// Prepares to read `ranges` of it, with fewer retries than raw bytes get.
    pub fn read(&self, ranges: Ranges) -> UnverifiedFile {
        let retries = self.mirrors.client.policy().retries.min(2);
        UnverifiedFile::pack(&self.mirrors, self.mirror(), self.contents.hash(), retries, ranges)
    }

    /// For each part of a frame's prefix, its bytes if they must come from the cache and can.
    pub async fn cached_prefix(
        &self,
        number: usize,
        prefixes: &dyn Prefixes,
    ) -> Vec<Option<Bytes>> {
        let mut parts = Vec::new();
        for (hash, range) in &self.contents.frames()[number].prefix {
            parts.push(match &self.mirrors.cache {
                Some(cache) if self.cached.contains(hash) && !prefixes.has(*hash) => {
                    crate::cache::read(&**cache, *hash, range.clone()).await
                }
                _ => None,
            });
        }
        parts
    }

    /// What the frame `number` yields, given its [`Pack::cached_prefix`]. This blocks.
    pub fn inflate(
        &self,
        number: usize,
        compressed: &[u8],
        prefixes: &dyn Prefixes,
        cached: Vec<Option<Bytes>>,
    ) -> Yield {
        let Frame { span, prefix: parts, .. } = &self.contents.frames()[number];
        let mut result = Yield { span: span.clone(), bytes: Bytes::new(), had_prefix: false };
        let mut prefix = self.buffers.take(Use::Prefix);
        let mut had_prefix = true;
        for ((hash, range), cached) in parts.iter().zip(cached) {
            if let Some(bytes) = cached {
                prefix.extend_from_slice(&bytes);
                continue;
            }
            let start = prefix.len();
            prefix.resize(start + (range.end - range.start) as usize, 0);
            prefixes.read(*hash, range.start, &mut prefix[start..]);
            had_prefix &= prefixes.has(*hash);
        }
        // It can write no more than its span, and needs no window beside this buffer.
        let mut bytes = self.buffers.take(Use::Span);
        bytes.resize((span.end - span.start) as usize, 0);
        if baostream_blob::inflate(compressed, &prefix, &mut bytes) {
            result.bytes = Bytes::from_owner(bytes);
            result.had_prefix = had_prefix;
        } else {
            self.complain("a frame is damaged, or unpacks to the wrong length");
        }
        result
    }

    /// The groups of the blob that are right in what a frame has yielded.
    pub fn verify(&self, yielded: &Yield) -> Vec<Piece> {
        let (pieces, is_right) = self.contents.verify(yielded.span.start, &yielded.bytes);
        if !is_right && yielded.had_prefix {
            self.complain(Self::WRONG);
        }
        pieces
    }

    /// The complaint about a frame that had its prefix, and yet fails verification.
    pub const WRONG: &str = "a frame yields wrong bytes, or the old version has changed meanwhile";

    /// Counts verified bytes that it has supplied.
    pub fn credit(&self, bytes: u64) {
        let standing = &mut self.mirrors.standings()[self.mirror()];
        standing.verified += bytes;
        standing.unpacked += bytes;
    }

    /// Notes that its frames were given up for the raw bytes, so that no seek tries them again.
    pub fn note_slow(&self) {
        self.is_slow.store(true, Relaxed);
    }

    /// Whether it has had so many faults that no more of it is fetched.
    pub fn is_spoilt(&self) -> bool {
        self.faults.load(Relaxed) >= MAX_FAULTS
    }

    /// Counts a fault. The listener is told of the first one only.
    pub fn complain(&self, why: &str) {
        if self.faults.fetch_add(1, Relaxed) == 0 {
            self.mirrors.tell(Event::BadPack(&self.mirrors.urls[self.mirror()], why));
        }
    }
}
