//! One request to a baostream server: its body, the wait for its answer, and its retries.

// Without uploads, only lists are asked for.
#![cfg_attr(not(feature = "push"), allow(dead_code))]

use crate::http::head;
use crate::mirrors::Mirrors;
use crate::{Error, Event, Fault, Mirror};
use baostream_blob::Patch;
use baostream_protocol::fetch::Head;
use baostream_protocol::{Problem, patch};
use bytes::Bytes;
use futures_util::stream::{BoxStream, TryStreamExt};
use reqwest::{Body, Method, RequestBuilder, Response, header};
use serde::de::DeserializeOwned;
use std::sync::atomic::Ordering::Relaxed;
use std::{sync::Arc, time::Duration};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use url::Url;

/// Once all is sent, a server may make it durable as slowly as this, in bytes a second.
pub(crate) const SLOWEST_COMMIT: u64 = 1 << 20;
/// It also gets this much time for each blob, which a bucket may need.
pub(crate) const SLOWEST_BLOB: Duration = Duration::from_millis(50);
/// Up to `BUFFERED` bytes that count as sent may still wait in the system, which does not say how
/// they drain. So the timeout is granted again for each `PER_TIMEOUT` of them.
const BUFFERED: u64 = 4 << 20;
const PER_TIMEOUT: u64 = 512 << 10;
/// The longest answer is a page of names.
const MAX_ANSWER: usize = 8 << 20;

/// The server that is pushed to.
#[derive(Clone, Copy)]
pub(crate) struct Server<'a> {
    pub mirrors: &'a Mirrors,
    pub url: &'a Mirror,
}

/// What a request sends.
pub(crate) struct Outgoing {
    pub bytes: BoxStream<'static, Result<Bytes, Error>>,
    pub len: u64,
    /// How many of those count as progress. Framing does not.
    pub counted: u64,
    /// The bytes that the server makes durable before it answers, and how many blobs they are.
    pub committed: u64,
    pub blobs: u32,
    /// What it yields, if it is a patch.
    pub patch: Option<Patch>,
}

impl Outgoing {
    /// One blob or pack.
    pub fn whole(bytes: BoxStream<'static, Result<Bytes, Error>>, len: u64) -> Self {
        Self { bytes, len, counted: len, committed: len, blobs: 1, patch: None }
    }
}

/// A response that was a success.
pub(crate) struct Answer {
    pub head: Head,
    headers: header::HeaderMap,
    pub body: Vec<u8>,
}

impl<'a> Server<'a> {
    pub fn first_of(mirrors: &'a Mirrors) -> Result<Self, Error> {
        let url = mirrors.urls.first();
        Ok(Self { mirrors, url: url.ok_or_else(|| Error::Options("no server was given".into()))? })
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.mirrors.client.request(method, url, &self.mirrors.trusted())
    }

    /// The URL of a route, such as `batch/put`.
    pub fn route(&self, path: &str) -> Url {
        let mut url = self.url.base().url().clone();
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        url
    }

    /// Sends a request that has little or no body. The server gets `extra` time to answer.
    pub async fn ask(
        &self,
        request: impl Fn() -> RequestBuilder,
        extra: Duration,
    ) -> Result<Answer, Error> {
        let client = &self.mirrors.client;
        let patience = client.policy().timeout.saturating_add(extra);
        let attempt = || async { Ok(client.send(request().timeout(patience)).await) };
        self.with_retries(attempt).await
    }

    /// Sends a request with the body that `body` makes for each try.
    pub async fn send(
        &self,
        request: impl Fn() -> RequestBuilder,
        body: impl Fn() -> Outgoing,
    ) -> Result<Answer, Error> {
        self.with_retries(|| self.upload(request(), body())).await
    }

    /// Tries until there is a success or a refusal. An attempt's inner error is worth another.
    async fn with_retries<F: Future<Output = Result<Result<Response, Fault>, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<Answer, Error> {
        let mut failures = 0;
        loop {
            let (fault, head) = match self.judge(attempt().await?).await? {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            failures += 1;
            self.pause(fault, &head, failures).await?;
        }
    }

    /// What came of an attempt: an answer, a failure that is worth another, or a refusal.
    pub async fn judge(
        &self,
        response: Result<Response, Fault>,
    ) -> Result<Result<Answer, (Fault, Head)>, Error> {
        let response = match response {
            Ok(response) => response,
            Err(Fault::Cleartext(origin)) => return Err(Error::Cleartext(origin)),
            Err(fault) => return Ok(Err((fault, Head::default()))),
        };
        let head = head(&response, None);
        let fault = Fault::Status(response.status().as_u16());
        if response.status().is_success() {
            let headers = response.headers().clone();
            let answer = self.read(response).await.map(|body| Answer { head, headers, body });
            Ok(answer.map_err(|fault| (fault, Head::default())))
        } else if fault.is_transient(&head) {
            Ok(Err((fault, head)))
        } else {
            Err(self.refusal(response).await)
        }
    }

    /// Waits until the next try, or gives up after so many `failures`.
    pub async fn pause(&self, fault: Fault, head: &Head, failures: u32) -> Result<(), Error> {
        self.mirrors.tell(Event::Fault(self.url, &fault));
        let wait = self.mirrors.client.policy().retry(&fault, head, failures);
        sleep(wait.ok_or_else(|| Error::of_upload(self.url, fault))?).await;
        Ok(())
    }

    /// One try of a request with a body.
    pub async fn upload(
        &self,
        mut request: RequestBuilder,
        Outgoing { bytes, len, counted, committed, blobs, patch }: Outgoing,
    ) -> Result<Result<Response, Fault>, Error> {
        if let Some(Patch { len, memory }) = patch {
            request = request.header(patch::HEADER, len).header(patch::MEMORY_HEADER, memory);
        }
        let mirrors = self.mirrors.clone();
        // The bytes taken so far, and when the rate limit lets the last of them go.
        let (progress, sent) = watch::channel((0, Instant::now()));
        let local_failure = Arc::new(std::sync::Mutex::new(None));
        let slot = local_failure.clone();
        let body = bytes.map_err(move |error| {
            slot.lock().map(|mut slot| *slot = Some(error)).ok();
            std::io::Error::other("the file cannot be read")
        });
        let body = body.and_then(move |bytes| {
            let before = progress.borrow().0;
            let count = bytes.len() as u64;
            mirrors.tell(Event::Transferred(count.min(counted.saturating_sub(before))));
            mirrors.uploaded.fetch_add(count, Relaxed);
            let until = mirrors.client.pay(bytes.len());
            progress.send_replace((before + count, until.unwrap_or_else(Instant::now)));
            async move {
                if let Some(until) = until {
                    sleep_until(until).await;
                }
                Ok(bytes)
            }
        });
        let stalled = async {
            let patience = self.mirrors.client.policy().timeout;
            let commit = Duration::from_secs(committed / SLOWEST_COMMIT) + SLOWEST_BLOB * blobs;
            let deadline = || {
                let (count, due) = *sent.borrow();
                let patience =
                    patience.saturating_mul(1 + (count.min(BUFFERED) / PER_TIMEOUT) as u32);
                // A server also works in the middle of a batch or a patch.
                let only_receives = count < len && blobs == 1 && patch.is_none();
                due + patience + if only_receives { Duration::ZERO } else { commit }
            };
            while Instant::now() < deadline() {
                sleep_until(deadline()).await;
            }
            Fault::Stalled
        };
        let request = request.header(header::CONTENT_LENGTH, len).body(Body::wrap_stream(body));
        let response = tokio::select! {
            response = self.mirrors.client.send(request) => response,
            fault = stalled => Err(fault),
        };
        if !response.as_ref().is_ok_and(|response| response.status().is_success()) {
            self.mirrors.tell(Event::Discarded(sent.borrow().0.min(counted)));
        }
        match local_failure.lock().ok().and_then(|mut slot| slot.take()) {
            Some(error) => Err(error),
            None => Ok(response),
        }
    }

    async fn refusal(&self, response: Response) -> Error {
        let status = response.status();
        let body = self.read(response).await.unwrap_or_default();
        let reason = status.canonical_reason().unwrap_or_default();
        let detail = serde_json::from_slice(&body).map_or(reason.into(), |it: Problem| it.detail);
        Error::Refused { status: status.as_u16(), detail }
    }

    /// Reads a body, and stops early once that is longer than `MAX_ANSWER`.
    async fn read(&self, mut response: Response) -> Result<Vec<u8>, Fault> {
        let read = async {
            let mut body = Vec::new();
            while body.len() <= MAX_ANSWER
                && let Some(bytes) = response.chunk().await?
            {
                body.extend_from_slice(&bytes);
            }
            Ok(body)
        };
        let body = timeout(self.mirrors.client.policy().timeout, read).await;
        body.map_err(|_| Fault::Stalled)?.map_err(|it| Fault::Connection(crate::http::describe(it)))
    }
}

impl Answer {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|_| self.unexpected())
    }

    /// Refuses all but this JSON, since some hosts say yes to anything.
    pub fn expect<T: DeserializeOwned + PartialEq>(&self, expected: T) -> Result<(), Error> {
        if self.json::<T>()? == expected { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The error for an answer that a baostream server would not give.
    pub fn unexpected(&self) -> Error {
        let detail = "this is not the answer of a baostream server".into();
        Error::Refused { status: self.head.status, detail }
    }
}
