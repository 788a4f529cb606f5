//! Uploads a large blob by tus, and after a failure goes on from what the server has.

use super::payload::Payload;
use crate::server::{Answer, Server};
use crate::{Error, Event};
use baostream_protocol::UPLOAD_LENGTH;
use baostream_protocol::upload::{self, Metadata};
use reqwest::{Method, RequestBuilder, header};
use std::time::Duration;
use url::Url;

/// Up to this size a blob is sent whole, which saves round trips.
pub(super) const MAX_PLAIN: u64 = 8 << 20;
/// A proxy that refuses a request as too large is tried with smaller ones, down to this.
const LEAST_REQUEST: u64 = 512 << 10;
/// The most that one patch yields. A proxy gives up on a server that is silent for a minute.
const MOST_PATCHED: u64 = 256 << 20;
/// The `resume` text of every push. It is the same for all, so that a later one finds the upload of
/// one that was killed.
const SHARED: &str = "push";
/// A server that is saving what it got before a cut may take this long to say how far it is.
const SETTLING: Duration = Duration::from_secs(30);

struct Upload<'a> {
    server: Server<'a>,
    payload: Payload,
    metadata: Metadata,
    /// The bytes that are shown as done.
    shown: u64,
}

impl Server<'_> {
    pub(super) async fn send_resumably(
        &self,
        payload: Payload,
        metadata: &Metadata,
    ) -> Result<(), Error> {
        let resume = Some(SHARED.to_owned());
        let metadata = Metadata { hash: Some(payload.hash), resume, ..metadata.clone() };
        let mut upload = Upload { server: *self, payload, metadata, shown: 0 };
        let (url, offset) = upload.create().await?;
        upload.complete(url, offset).await
    }
}

impl Upload<'_> {
    async fn complete(&mut self, mut url: Url, mut offset: u64) -> Result<(), Error> {
        let len = self.payload.len;
        let mut failures = 0;
        let mut conflicts = 0;
        let mut may_restart = true;
        let mut most = len;
        while offset < len {
            self.show_progress(offset);
            let mut size = most.min(len - offset);
            if !self.payload.shortcuts.is_empty() {
                size = size.min(MOST_PATCHED);
            }
            let request = (self.request(Method::PATCH, url.clone()).header(upload::OFFSET, offset))
                .header(header::CONTENT_TYPE, upload::MEDIA_TYPE);
            let mut body = self.payload.body(offset..offset + size).outgoing();
            // The last request has the server hash all of the blob.
            body.committed += len - size;
            let counted = body.counted;
            let response = self.server.upload(request, body).await?;
            let next = match self.server.judge(response).await {
                Ok(Ok(answer)) if self.offset_in(&answer)? == offset + size => {
                    self.shown += counted;
                    Some(offset + size)
                }
                Ok(Ok(answer)) => return Err(answer.unexpected()),
                // The server has agreed to the whole length, so this limit is a proxy's.
                Err(Error::Refused { status: 413, .. }) if size > LEAST_REQUEST => {
                    most = (size / 4).max(LEAST_REQUEST);
                    self.ask_offset(&url).await?
                }
                Ok(Err((fault, head))) => {
                    failures += 1;
                    self.server.pause(fault, &head, failures).await?;
                    self.ask_offset(&url).await?
                }
                Err(error) if self.payload.falls_back_after(&error) => {
                    self.ask_offset(&url).await?
                }
                // The end of an earlier request of ours may have come in late.
                Err(Error::Refused { status: 409, .. }) if conflicts < 2 => {
                    conflicts += 1;
                    self.ask_offset(&url).await?
                }
                // What the server had from before was wrong, or has expired.
                Err(Error::Refused { status: 404 | 410 | upload::MISMATCH, .. }) if may_restart => {
                    may_restart = false;
                    None
                }
                // Another push is at work on it, or has spoiled it, so this one gets its own.
                Err(Error::Refused { status: 404 | 409 | 410 | upload::MISMATCH, .. })
                    if self.is_shared() =>
                {
                    let random = getrandom::u64().map_err(|it| Error::Options(it.to_string()))?;
                    self.metadata.resume = Some(random.to_string());
                    conflicts = 0;
                    None
                }
                Err(error) => return Err(error),
            };
            match next {
                Some(next) => {
                    if next > offset && failures > 0 {
                        (failures, conflicts) = (0, 0);
                    }
                    offset = next;
                }
                None => (url, offset) = self.create().await?,
            }
        }
        self.show_progress(len);
        Ok(())
    }

    /// The upload's URL, and how much the server has of it from an earlier push.
    async fn create(&self) -> Result<(Url, u64), Error> {
        let uploads = self.server.route(upload::PATH);
        let request = || {
            (self.request(Method::POST, uploads.clone()))
                .header(UPLOAD_LENGTH, self.payload.len)
                .header(upload::METADATA, self.metadata.to_string())
        };
        let answer = self.server.ask(request, SETTLING).await?;
        // Behind a proxy the server may not know its own address, so only the end counts.
        let location = answer.header(header::LOCATION.as_str());
        let id =
            location.and_then(|it| it.rsplit('/').next()).ok_or_else(|| answer.unexpected())?;
        Ok((self.server.route(&format!("{}/{id}", upload::PATH)), self.offset_in(&answer)?))
    }

    /// How much the server has, or `None` if the upload is gone.
    async fn ask_offset(&self, url: &Url) -> Result<Option<u64>, Error> {
        match self.server.ask(|| self.request(Method::HEAD, url.clone()), SETTLING).await {
            Ok(answer) => self.offset_in(&answer).map(Some),
            Err(Error::Refused { status: 404 | 410, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.server.request(method, url).header(upload::RESUMABLE, upload::VERSION)
    }

    fn is_shared(&self) -> bool {
        self.metadata.resume.as_deref() == Some(SHARED)
    }

    fn offset_in(&self, answer: &Answer) -> Result<u64, Error> {
        let offset = answer.header(upload::OFFSET).and_then(|text| text.parse().ok());
        offset.filter(|it| *it <= self.payload.len).ok_or_else(|| answer.unexpected())
    }

    /// Moves the progress that is shown to `offset`. The bytes of a request that failed have been
    /// discounted already.
    fn show_progress(&mut self, offset: u64) {
        match std::mem::replace(&mut self.shown, offset) {
            shown if shown < offset => self.server.mirrors.tell(Event::Reused(offset - shown)),
            shown if shown > offset => self.server.mirrors.tell(Event::Discarded(shown - offset)),
            _ => {}
        }
    }
}
