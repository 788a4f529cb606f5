//! What is uploaded, and its body: the bytes themselves, or a patch that yields them.

use crate::server::Outgoing;
use crate::{Blob, Error, Hash};
use baostream_blob::{Pack, Patch};
use baostream_protocol::patch::{Frame, Step};
use baostream_protocol::upload::MISMATCH;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use std::{ops::Range, sync::Arc};

type Read = Arc<dyn Fn(Range<u64>) -> BoxStream<'static, Result<Bytes, Error>> + Send + Sync>;

/// The bytes of a blob or a pack.
#[derive(Clone)]
pub(super) struct Payload {
    pub hash: Hash,
    pub len: u64,
    read: Read,
    /// In order, and apart.
    pub shortcuts: Vec<Shortcut>,
    /// If it is a directory, how many files that has. A server on a bucket writes a key for each.
    pub members: u32,
}

/// A range of a payload that the server can find by itself.
#[derive(Clone)]
pub(super) struct Shortcut {
    pub range: Range<u64>,
    pub origin: Origin,
    /// Where in that the range starts.
    pub start: u64,
}

#[derive(Clone)]
pub(super) enum Origin {
    Blob(Hash),
    Frame(Arc<Frame>),
}

impl Shortcut {
    /// The part of it in `range`, if it has one.
    pub fn within(&self, range: &Range<u64>) -> Option<Self> {
        let part = self.range.start.max(range.start)..self.range.end.min(range.end);
        if part.is_empty() {
            return None;
        }
        let start = self.start + (part.start - self.range.start);
        Some(Self { range: part, origin: self.origin.clone(), start })
    }
}

impl Payload {
    pub fn of_blob(blob: Blob) -> Self {
        let hash = blob.hash();
        let len = blob.verified_len().get();
        Self {
            hash,
            len,
            read: Arc::new(move |range| blob.bytes(range)),
            shortcuts: Vec::new(),
            members: 0,
        }
    }

    pub fn of_pack(hash: Hash, pack: Pack) -> Self {
        let len = pack.size();
        Self {
            hash,
            len,
            read: Arc::new(move |range| pack.bytes(range)),
            shortcuts: Vec::new(),
            members: 0,
        }
    }

    pub fn of_bytes(hash: Hash, bytes: Bytes) -> Self {
        let len = bytes.len() as u64;
        let read = move |range: Range<u64>| {
            stream::iter([Ok(bytes.slice(range.start as usize..range.end as usize))]).boxed()
        };
        Self { hash, len, read: Arc::new(read), shortcuts: Vec::new(), members: 0 }
    }

    pub fn body(&self, range: Range<u64>) -> Body {
        let mut body = Body::default();
        body.add(self, range);
        body
    }

    /// Gives up its shortcuts if they may be the cause of `error`, and says whether it has. The
    /// server may have lost what they lead to.
    pub fn falls_back_after(&mut self, error: &Error) -> bool {
        let is_refused = matches!(error, Error::Refused { status: 400 | 422 | MISMATCH, .. });
        if !is_refused || self.shortcuts.is_empty() {
            return false;
        }
        tracing::debug!(hash = %self.hash, %error, "sending all of the bytes instead");
        self.shortcuts.clear();
        true
    }
}

/// The body of one request. It is a patch if any of its parts is a shortcut.
#[derive(Default)]
pub(super) struct Body {
    parts: Vec<Part>,
    /// How many blobs the server records for it.
    blobs: u32,
}

enum Part {
    /// Bytes that are no part of a payload.
    Framing(Bytes),
    Bytes(Read, Range<u64>),
    Shortcut(Shortcut),
}

impl Body {
    pub fn add_framing(&mut self, bytes: &[u8]) {
        self.parts.push(Part::Framing(Bytes::copy_from_slice(bytes)));
    }

    pub fn add(&mut self, payload: &Payload, range: Range<u64>) {
        self.blobs += 1 + payload.members;
        let mut offset = range.start;
        for shortcut in payload.shortcuts.iter().filter_map(|it| it.within(&range)) {
            self.add_bytes(payload, offset..shortcut.range.start);
            offset = shortcut.range.end;
            self.parts.push(Part::Shortcut(shortcut));
        }
        self.add_bytes(payload, offset..range.end);
    }

    fn add_bytes(&mut self, payload: &Payload, range: Range<u64>) {
        if !range.is_empty() {
            self.parts.push(Part::Bytes(payload.read.clone(), range));
        }
    }

    /// The bytes of its payloads that it does not send.
    pub fn saved(&self) -> u64 {
        let saved = self.parts.iter().filter(|part| matches!(part, Part::Shortcut(_)));
        saved.map(Part::len).sum()
    }

    pub fn outgoing(&self) -> Outgoing {
        let yields = self.parts.iter().map(Part::len).sum();
        let mut outgoing = Outgoing::whole(stream::empty().boxed(), 0);
        outgoing.committed = yields;
        outgoing.blobs = self.blobs;
        if self.saved() > 0 {
            outgoing.patch = Some(Patch { len: yields, memory: 0 });
        }
        let mut sent = Vec::new();
        let mut unpacked = None;
        for part in &self.parts {
            if let Some(patch) = &mut outgoing.patch {
                for step in part.steps(&mut unpacked) {
                    if let Step::Inflate(frame) = &step {
                        patch.memory = patch.memory.max(frame.memory());
                        outgoing.committed += frame.memory();
                        outgoing.blobs += frame.prefix.len() as u32;
                    }
                    let bytes = Bytes::from(step.to_bytes());
                    outgoing.len += bytes.len() as u64;
                    sent.push(stream::iter([Ok(bytes)]).boxed());
                }
            }
            match part {
                Part::Framing(bytes) => sent.push(stream::iter([Ok(bytes.clone())]).boxed()),
                Part::Bytes(read, range) => {
                    outgoing.counted += part.len();
                    sent.push(read(range.clone()));
                }
                Part::Shortcut(_) => continue,
            }
            outgoing.len += part.len();
        }
        Outgoing { bytes: stream::iter(sent).flatten().boxed(), ..outgoing }
    }
}

impl Part {
    fn len(&self) -> u64 {
        match self {
            Self::Framing(bytes) => bytes.len() as u64,
            Self::Bytes(_, range) | Self::Shortcut(Shortcut { range, .. }) => {
                range.end - range.start
            }
        }
    }

    /// The steps that yield it. `unpacked` is the frame that the server has unpacked last.
    fn steps(&self, unpacked: &mut Option<Arc<Frame>>) -> Vec<Step> {
        let Self::Shortcut(Shortcut { origin, start, .. }) = self else {
            return vec![Step::Bytes(self.len())];
        };
        let range = *start..start + self.len();
        match origin {
            Origin::Blob(hash) => vec![Step::Copy((*hash, range))],
            Origin::Frame(frame) if unpacked.as_ref().is_some_and(|it| Arc::ptr_eq(it, frame)) => {
                vec![Step::Take(range)]
            }
            Origin::Frame(frame) => {
                *unpacked = Some(frame.clone());
                vec![Step::Inflate(Frame::clone(frame)), Step::Take(range)]
            }
        }
    }
}
