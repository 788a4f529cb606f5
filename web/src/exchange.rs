//! One request of a page, from its arrival to the last byte of its response.

use crate::answer::Answer;
use crate::message::{Effect, Payload, Request};
use crate::session::{Reader, Session};
use baostream_encoding::Hash;
use baostream_protocol::fetch::Failure;
use baostream_protocol::{Directory, DirectoryError, MediaType};
use bytes::Bytes;

pub struct Exchange {
    pub request: Request,
    /// The member that it names. It is empty for a plain blob.
    pub member: String,
    pub reader: Reader,
    stage: Stage,
}

enum Stage {
    /// Reads the directory, to find the member in it.
    Directory(Vec<u8>),
    Length(MediaType),
    /// The head goes out early, since Chromium tells of a cancelled request only through
    /// its body. After a failure it waits for the first bytes instead: a player retries a
    /// broken body again and again, but gives up at once on an error status.
    Head(Answer),
    Body {
        first: Option<Bytes>,
        is_pulled: bool,
    },
}

/// Why an exchange stopped advancing.
pub enum Halt {
    Waiting,
    Done,
    Directory(Result<Directory, DirectoryError>),
}

impl Exchange {
    pub fn for_directory(request: Request, member: String, hash: Hash) -> Self {
        let reader = Reader::new(hash, 0..u64::MAX);
        Self { request, member, reader, stage: Stage::Directory(Vec::new()) }
    }

    pub fn for_blob(request: Request, member: String, hash: Hash, media_type: MediaType) -> Self {
        // The first bytes can come along with the length, if it is known which they are.
        let reader = Reader::new(hash, Answer::new(&request, hash, u64::MAX, media_type).body);
        Self { request, member, reader, stage: Stage::Length(media_type) }
    }

    pub fn has_responded(&self) -> bool {
        matches!(self.stage, Stage::Body { .. })
    }

    pub fn pull(&mut self) {
        if let Stage::Body { is_pulled, .. } = &mut self.stage {
            *is_pulled = true;
        }
    }

    pub fn advance(
        &mut self,
        session: &Session,
        effects: &mut Vec<Effect>,
    ) -> Result<Halt, Failure> {
        let (id, reader) = (self.request.id, &mut self.reader);
        loop {
            let Some(len) = reader.len(session)? else { return Ok(Halt::Waiting) };
            match &mut self.stage {
                Stage::Directory(read) => {
                    if let Err(error) = Directory::check_len(len) {
                        return Ok(Halt::Directory(Err(error)));
                    }
                    let known = read.len().min(Directory::HEADER.len());
                    if read.len() as u64 == len || read[..known] != Directory::HEADER[..known] {
                        return Ok(Halt::Directory(Directory::parse(read)));
                    }
                    let Some(bytes) = reader.next(session)? else { return Ok(Halt::Waiting) };
                    read.extend_from_slice(&bytes);
                }
                Stage::Length(media_type) => {
                    let answer = Answer::new(&self.request, reader.hash, len, *media_type);
                    if answer.body.is_empty() {
                        let body = Some(Vec::new());
                        effects.push(Effect::respond(id, answer.status, answer.headers, body));
                        return Ok(Halt::Done);
                    }
                    *reader = Reader::new(reader.hash, answer.body.clone());
                    self.stage = Stage::Head(answer);
                }
                Stage::Head(answer) => {
                    let first = reader.next(session)?;
                    if first.is_none() && session.has_failed {
                        return Ok(Halt::Waiting);
                    }
                    let headers = std::mem::take(&mut answer.headers);
                    effects.push(Effect::respond(id, answer.status, headers, None));
                    self.stage = Stage::Body { first, is_pulled: false };
                }
                Stage::Body { is_pulled: false, .. } => return Ok(Halt::Waiting),
                Stage::Body { first, is_pulled } => {
                    let bytes =
                        if first.is_some() { first.take() } else { reader.next(session)? };
                    let Some(bytes) = bytes else { return Ok(Halt::Waiting) };
                    *is_pulled = false;
                    let last = reader.is_done();
                    effects.push(Effect::Chunk { id, bytes: Payload(bytes), last });
                    return Ok(if last { Halt::Done } else { Halt::Waiting });
                }
            }
        }
    }
}
