//! Turns a [patch](baostream_protocol::patch) into the bytes that it stands for.

use crate::{Blob, Error, Source, inflate, unblock};
use baostream_protocol::patch::{Excerpt, Frame, PatchError, Step};
use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::fmt::Display;
use std::io;
use std::sync::Arc;

type Parts = BoxStream<'static, Result<Bytes, Error>>;

/// How many ranges of a prefix are opened at once.
const AT_ONCE: usize = 16;
/// A patch may unpack so many frames, and one more for each MiB that it yields.
const FRAMES: u64 = 4096;
/// What was unpacked is passed on in parts of this size, so that none of them keeps all of it.
const PART: usize = 256 << 10;

/// What a patch says of itself, and is held to.
#[derive(Debug, Clone, Copy)]
pub struct Patch {
    /// How many bytes it yields.
    pub len: u64,
    /// The most memory that one of its frames takes.
    pub memory: u64,
}

impl Patch {
    /// The bytes that `body` yields, which nothing has verified. It builds only on what `source`
    /// offers. A patch that cannot be applied is an [`Error::Input`] of the kind `InvalidData`.
    pub fn apply(self, body: Parts, source: Arc<dyn Source>) -> Parts {
        let applying = Applying {
            body,
            unread: BytesMut::new(),
            source,
            bytes_left: self.len,
            frames_left: FRAMES + (self.len >> 20),
            memory: self.memory,
            unpacked: Bytes::new(),
            yielding: Yielding::Nothing,
        };
        let next = |mut applying: Applying| async move {
            Ok(applying.next().await?.map(|bytes| (bytes, applying)))
        };
        stream::try_unfold(applying, next).boxed()
    }
}

struct Applying {
    body: Parts,
    unread: BytesMut,
    source: Arc<dyn Source>,
    /// What the steps that have yet to begin must yield.
    bytes_left: u64,
    frames_left: u64,
    memory: u64,
    unpacked: Bytes,
    yielding: Yielding,
}

/// What is left of the step that has begun.
enum Yielding {
    Nothing,
    Body(u64),
    Blob(Parts),
    Unpacked(Bytes),
}

impl Applying {
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            if let Some(bytes) = self.next_of_step().await? {
                return Ok(Some(bytes));
            }
            self.yielding = Yielding::Nothing;
            match self.next_step().await? {
                Some(step) => self.begin(step).await?,
                None if self.bytes_left == 0 => return Ok(None),
                None => return Err(refused("it produces fewer bytes than it declared")),
            }
        }
    }

    async fn next_of_step(&mut self) -> Result<Option<Bytes>, Error> {
        match &mut self.yielding {
            Yielding::Nothing | Yielding::Body(0) => Ok(None),
            Yielding::Body(left) => {
                if self.unread.is_empty() {
                    let bytes = self.body.try_next().await?;
                    self.unread
                        .extend_from_slice(&bytes.ok_or_else(|| refused(PatchError::Short))?);
                }
                let count = (*left).min(self.unread.len() as u64);
                *left -= count;
                Ok(Some(self.unread.split_to(count as usize).freeze()))
            }
            Yielding::Blob(parts) => parts.try_next().await.map_err(of_base),
            Yielding::Unpacked(rest) if rest.is_empty() => Ok(None),
            Yielding::Unpacked(rest) => {
                Ok(Some(Bytes::copy_from_slice(&rest.split_to(rest.len().min(PART)))))
            }
        }
    }

    async fn next_step(&mut self) -> Result<Option<Step>, Error> {
        loop {
            match Step::parse(&self.unread) {
                Ok((step, len)) => {
                    self.unread.advance(len);
                    return Ok(Some(step));
                }
                Err(PatchError::Short) => match self.body.try_next().await? {
                    Some(bytes) => self.unread.extend_from_slice(&bytes),
                    None if self.unread.is_empty() => return Ok(None),
                    None => return Err(refused(PatchError::Short)),
                },
                Err(error) => return Err(refused(error)),
            }
        }
    }

    async fn begin(&mut self, step: Step) -> Result<(), Error> {
        let left = self.bytes_left.checked_sub(step.yields());
        self.bytes_left = left.ok_or_else(|| refused("it produces more bytes than it declared"))?;
        match step {
            Step::Bytes(len) => self.yielding = Yielding::Body(len),
            Step::Copy(excerpt) => {
                let blob = open(self.source.clone(), excerpt.clone()).await?;
                self.yielding = Yielding::Blob(blob.bytes(excerpt.1));
            }
            Step::Inflate(frame) => self.unpack(frame).await?,
            Step::Take(range) if range.end > self.unpacked.len() as u64 => {
                return Err(refused("it reads past the end of an unpacked frame"));
            }
            Step::Take(range) => {
                let taken = self.unpacked.slice(range.start as usize..range.end as usize);
                self.yielding = Yielding::Unpacked(taken);
            }
        }
        Ok(())
    }

    async fn unpack(&mut self, frame: Frame) -> Result<(), Error> {
        if self.frames_left == 0 || frame.memory() > self.memory {
            return Err(refused(
                "it has too many frames, or a frame that needs more memory than the patch declared",
            ));
        }
        self.frames_left -= 1;
        self.unpacked = Bytes::new();
        let compressed = join(self.source.clone(), vec![frame.compressed]).await?;
        let prefix = join(self.source.clone(), frame.prefix).await?;
        let unpacked = unblock(move || {
            let mut span = vec![0; frame.len as usize];
            if inflate(&compressed, &prefix, &mut span) { Some(span) } else { None }
        });
        let unpacked = unpacked
            .await
            .ok_or_else(|| refused("a frame does not unpack to its declared length"))?;
        self.unpacked = unpacked.into();
        Ok(())
    }
}

/// The bytes of `excerpts`, end to end.
async fn join(source: Arc<dyn Source>, excerpts: Vec<Excerpt>) -> Result<Vec<u8>, Error> {
    let len = excerpts.iter().map(|(_, range)| range.end - range.start).sum::<u64>();
    let start = move |excerpt: Excerpt| {
        let source = source.clone();
        async move { Ok::<_, Error>(open(source, excerpt.clone()).await?.bytes(excerpt.1)) }
    };
    let mut parts = stream::iter(excerpts).map(start).buffered(AT_ONCE).try_flatten().boxed();
    let mut joined = Vec::with_capacity(len as usize);
    while let Some(bytes) = parts.try_next().await.map_err(of_base)? {
        joined.extend_from_slice(&bytes);
    }
    Ok(joined)
}

/// The blob of an excerpt, if it has all of that.
async fn open(source: Arc<dyn Source>, (hash, range): Excerpt) -> Result<Blob, Error> {
    let blob = source.open(hash).await.map_err(of_base)?;
    if range.end > blob.verified_len().get() {
        return Err(refused(format_args!("it reads past the end of blob {hash}")));
    }
    Ok(blob)
}

/// A blob that is gone or damaged is no fault of the upload, which can go on without it.
fn of_base(error: Error) -> Error {
    match error {
        Error::NotFound(hash) | Error::Changed(hash) | Error::Damaged { hash, .. } => {
            refused(format_args!("it builds on blob {hash}, which cannot be read here"))
        }
        error => error,
    }
}

fn refused(why: impl Display) -> Error {
    let message = format!("the patch is refused: {why}; send the bytes themselves");
    Error::Input(io::Error::new(io::ErrorKind::InvalidData, message))
}
