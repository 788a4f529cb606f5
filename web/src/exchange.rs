//! One request of a page, from its arrival to the last byte of its response.

use crate::answer::Answer;
use crate::message::{Effect, Payload, Request};
use baostream_encoding::{GroupSize, Hash};
use baostream_protocol::fetch::{Failure, Next, Pace, ReaderId, Session};
use baostream_protocol::{Directory, DirectoryError, MediaType};
use bytes::Bytes;
use std::{ops::Range, time::Duration};

pub struct Exchange {
    pub request: Request,
    /// The member that it names. It is empty for a plain blob.
    pub member: String,
    pub hash: Hash,
    /// The hash and the length of what the blob must start with.
    pub extends: Option<(Hash, u64)>,
    /// If its body waits for bytes that could not be had, when those are tried again.
    pub retry_at: Option<Duration>,
    stage: Stage,
}

enum Stage {
    /// It has no reader yet. With no media type, it is the directory that it will read.
    New(Option<MediaType>),
    /// Reads the directory, to find the member in it.
    Directory(Vec<u8>),
    Length(MediaType),
    /// The head goes out early, since Chromium tells of a cancelled request only through
    /// its body. After a failure it waits for the first bytes instead: a player retries a
    /// broken body again and again, but gives up at once on an error status.
    Head(Answer),
    Body {
        first: Option<Bytes>,
        /// The bytes that have yet to be passed on.
        rest: Range<u64>,
        is_pulled: bool,
    },
}

/// Why an exchange stopped advancing.
pub enum Halt {
    Waiting,
    Done,
    Directory(Result<Directory, DirectoryError>),
    /// The blob does not start with the so many bytes that it was to extend.
    Rewritten(u64),
}

impl Exchange {
    /// It reads the blob `hash`, which with no `media_type` is the directory of `member`.
    pub fn new(
        request: Request,
        member: String,
        hash: Hash,
        media_type: Option<MediaType>,
    ) -> Self {
        Self { request, member, hash, extends: None, retry_at: None, stage: Stage::New(media_type) }
    }

    pub fn reader(&self) -> ReaderId {
        ReaderId(self.request.id)
    }

    pub fn has_responded(&self) -> bool {
        matches!(self.stage, Stage::Body { .. })
    }

    /// Whether it stays open through a failure.
    pub fn outlasts_failure(&self) -> bool {
        self.request.waits && self.has_responded()
    }

    /// Whether its body has no need of the group at `offset`, since it is past that.
    pub fn is_past(&self, offset: u64) -> bool {
        let Stage::Body { rest, .. } = &self.stage else { return false };
        offset.saturating_add(GroupSize::DEFAULT.bytes()) <= rest.start
    }

    pub fn pull(&mut self) {
        if let Stage::Body { is_pulled, .. } = &mut self.stage {
            *is_pulled = true;
        }
    }

    /// `has_failed` says that the fetch has failed, and nothing has arrived since.
    pub fn advance(
        &mut self,
        session: &mut Session,
        has_failed: bool,
        effects: &mut Vec<Effect>,
    ) -> Result<Halt, Failure> {
        let id = self.request.id;
        let reader = self.reader();
        let hash = self.hash;
        // A request costs a browser as much as a few MiB do, so those for a script, which
        // mostly reads to the end, may be long. A player drops many ranges after a few bytes.
        let is_script = self.request.destination.is_empty() && self.request.method == "GET";
        let pace = if is_script { Pace::InOrder } else { Pace::Browsing };
        if let Stage::New(media_type) = self.stage {
            // The first bytes can come along with the length, if it is known which they are.
            let mut guess = match media_type {
                Some(media_type) => Answer::new(&self.request, hash, u64::MAX, media_type).body,
                None => 0..u64::MAX,
            };
            // The last of the old bytes comes first, since its proof shows that they are extended.
            if let Some((_, len)) = self.extends {
                guess = if guess.start == len { len - 1..guess.end } else { len - 1..len };
            }
            session.open(reader, guess.into(), pace);
            self.stage = media_type.map_or(Stage::Directory(Vec::new()), Stage::Length);
        }
        let next = |session: &mut Session| match session.take(reader) {
            Next::Piece(piece, range) => Ok(piece.verify_part(hash, range).ok()),
            Next::Failed(failure) => Err(failure),
            _ => Ok(None),
        };
        let Some(len) = session.fetch.verified_len().map(|len| len.get()) else {
            return next(session).map(|_| Halt::Waiting);
        };
        if let Some((old, old_len)) = self.extends {
            let prefix = match session.take(reader) {
                Next::Piece(piece, _) => piece.prefix_hash(hash, old_len).ok(),
                Next::Done => None,
                Next::Failed(failure) => return Err(failure),
                Next::Pending | Next::Elsewhere(_) => return Ok(Halt::Waiting),
            };
            if prefix != Some(old) {
                return Ok(Halt::Rewritten(old_len));
            }
            self.extends = None;
        }
        loop {
            match &mut self.stage {
                Stage::Directory(read) => {
                    if let Err(error) = Directory::check_len(len) {
                        return Ok(Halt::Directory(Err(error)));
                    }
                    let header = read.get(..Directory::HEADER.len());
                    if read.len() as u64 == len || !header.is_none_or(Directory::is_header) {
                        return Ok(Halt::Directory(Directory::parse(read)));
                    }
                    let Some(bytes) = next(session)? else { return Ok(Halt::Waiting) };
                    read.extend_from_slice(&bytes);
                }
                Stage::Length(media_type) => {
                    let answer = Answer::new(&self.request, hash, len, *media_type);
                    if answer.body.is_empty() {
                        let body = Some(Vec::new());
                        effects.push(Effect::respond(id, answer.status, answer.headers, body));
                        return Ok(Halt::Done);
                    }
                    session.open(reader, answer.body.clone().into(), pace);
                    self.stage = Stage::Head(answer);
                }
                Stage::Head(answer) => {
                    let first = next(session)?;
                    if first.is_none() && has_failed && !self.request.waits {
                        return Ok(Halt::Waiting);
                    }
                    let headers = std::mem::take(&mut answer.headers);
                    effects.push(Effect::respond(id, answer.status, headers, None));
                    let rest = answer.body.clone();
                    self.stage = Stage::Body { first, rest, is_pulled: false };
                }
                Stage::New(_) | Stage::Body { is_pulled: false, .. } => return Ok(Halt::Waiting),
                Stage::Body { first, rest, is_pulled } => {
                    let bytes = if first.is_some() { first.take() } else { next(session)? };
                    let Some(bytes) = bytes else { return Ok(Halt::Waiting) };
                    self.retry_at = None;
                    *is_pulled = false;
                    rest.start += bytes.len() as u64;
                    let last = rest.is_empty();
                    effects.push(Effect::Chunk { id, bytes: Payload(bytes), last });
                    return Ok(if last { Halt::Done } else { Halt::Waiting });
                }
            }
        }
    }
}
