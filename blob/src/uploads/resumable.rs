//! Uploads that arrive over several requests, and become blobs once they are whole.
//!
//! A writer holds nothing while it waits for its sender. Each step is added only if the upload
//! still ends where that writer left it, so two writers cannot mix their bytes, and one whose
//! sender has gone silent is in nobody's way.

use crate::{Error, Terms};
use async_trait::async_trait;
use baostream_encoding::Hash;
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// How much of a stream is gathered for one trip to a thread that may block.
pub const STEP: usize = 256 << 10;

/// Names an upload. It is any 32 bytes, and not the hash of the content.
pub type UploadId = Hash;

/// An upload, and how far it has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    /// Its length when it is whole.
    pub len: u64,
    /// What it must then match.
    #[serde(with = "hex")]
    pub expected: Option<Hash>,
    /// How its blob is to be kept.
    pub terms: Terms,
    /// What its sender said of it, word for word.
    pub metadata: String,
    /// How long it lasts after it was `touched`.
    pub life: Duration,
    /// When it was made, or last took bytes.
    pub touched: SystemTime,
    /// Where its next byte goes. This is `len` only once it is `stored`, so that after a crash
    /// its sender has something left to send, and does not take it for done.
    pub offset: u64,
    /// Whether a writer seems to be adding to it.
    pub is_active: bool,
    /// The blob that it has become.
    #[serde(with = "hex")]
    pub stored: Option<Hash>,
}

impl Upload {
    /// One that has no bytes yet.
    pub fn new(len: u64, life: Duration) -> Self {
        Self {
            len,
            expected: None,
            terms: Terms::default(),
            metadata: String::new(),
            life,
            touched: SystemTime::now(),
            offset: 0,
            is_active: false,
            stored: None,
        }
    }

    /// When it will be gone, unless it takes more bytes.
    pub fn expires(&self) -> SystemTime {
        const CENTURY: Duration = Duration::from_hours(100 * 366 * 24);
        self.touched + self.life.min(CENTURY)
    }

    /// Whether it has yet to expire.
    pub fn is_live(&self) -> bool {
        SystemTime::now() < self.expires()
    }

    /// Whether it can take more bytes.
    pub fn is_open(&self) -> bool {
        self.is_live() && self.stored.is_none()
    }

    /// Refuses bytes that do not go at its end.
    pub fn check_offset(&self, offset: u64) -> Result<(), Error> {
        match self.is_live() {
            true if self.stored.is_none() && self.offset == offset => Ok(()),
            true => Err(Error::UploadOffset(self.offset)),
            false => Err(Error::NoUpload),
        }
    }

    /// The same upload, once it has become the blob `hash`.
    pub fn stored_as(self, hash: Hash) -> Self {
        Self {
            offset: self.len,
            touched: SystemTime::now(),
            is_active: false,
            stored: Some(hash),
            ..self
        }
    }
}

/// A place where uploads wait. All the processes of a store see the same ones.
#[async_trait]
pub trait Resumable: Send + Sync + 'static {
    /// Starts `upload`, unless one that can take more bytes has this id. Returns either.
    async fn create_upload(self: Arc<Self>, id: UploadId, upload: Upload) -> Result<Upload, Error>;

    /// It is [`Error::NoUpload`] if it has expired.
    async fn find_upload(self: Arc<Self>, id: UploadId) -> Result<Upload, Error>;

    /// Adds the content, and stores the blob if that makes it whole. If the content breaks off,
    /// what came before is kept. Run this to its end, or some of that may be lost.
    async fn continue_upload(
        self: Arc<Self>,
        id: UploadId,
        content: Continuation,
    ) -> Result<Upload, Error>;

    /// Forgets an upload. A blob that it has become stays.
    async fn remove_upload(self: Arc<Self>, id: UploadId) -> Result<(), Error>;

    /// Removes the uploads that have expired.
    async fn sweep_uploads(self: Arc<Self>, dry_run: bool) -> Result<Swept, Error>;
}

/// The bytes of unfinished uploads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Swept {
    /// Of those that had expired.
    pub expired: u64,
    /// Of those that can go on.
    pub waiting: u64,
}

/// What one request brings, in steps.
pub struct Continuation {
    content: BoxStream<'static, Result<Bytes, Error>>,
    /// Where the next step goes.
    pub offset: u64,
    len: u64,
    end: Option<Result<(), Error>>,
}

impl Continuation {
    /// Content for the end of `upload`.
    pub fn of(upload: &Upload, content: BoxStream<'static, Result<Bytes, Error>>) -> Self {
        Self { content, offset: upload.offset, len: upload.len, end: None }
    }

    /// The next step, and where it goes. The upload's final byte comes only with the last step,
    /// when it is certain that nothing follows it.
    pub async fn next(&mut self) -> Result<(u64, Vec<u8>), Error> {
        let start = self.offset;
        let mut step = Vec::new();
        while self.end.is_none() && (step.len() < STEP || self.is_whole()) {
            match self.content.next().await {
                Some(Ok(bytes)) if bytes.len() as u64 > self.len - self.offset => {
                    return Err(Error::UploadTooLong(self.len));
                }
                Some(Ok(bytes)) => {
                    self.offset += bytes.len() as u64;
                    step.reserve((STEP + STEP / 4).saturating_sub(step.len()));
                    step.extend_from_slice(&bytes);
                }
                end => self.end = Some(end.transpose().map(drop)),
            }
        }
        Ok((start, step))
    }

    /// Whether the last step has been given.
    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    /// Whether it has ended as its sender meant it to, who now waits for an answer.
    pub fn has_ended_well(&self) -> bool {
        matches!(self.end, Some(Ok(())))
    }

    /// Whether the upload's final byte has come.
    pub fn is_whole(&self) -> bool {
        self.offset == self.len
    }

    /// The result of the request, once all its steps have been saved.
    pub fn outcome(self, upload: Upload) -> Result<Upload, Error> {
        match self.end {
            Some(Err(error)) if upload.stored.is_none() => Err(error),
            _ => Ok(upload),
        }
    }
}

mod hex {
    use baostream_encoding::Hash;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    pub fn serialize<S: Serializer>(hash: &Option<Hash>, to: S) -> Result<S::Ok, S::Error> {
        hash.map(|hash| hash.to_string()).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Hash>, D::Error> {
        Option::<String>::deserialize(from)?.map(Hash::from_hex).transpose().map_err(Error::custom)
    }
}
