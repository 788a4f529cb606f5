//! Uploads a file or a folder to a baostream server.

use crate::http::head;
use crate::{Blob, Error, Event, Fault, Mirror, Remote};
use baostream_encoding::Hash;
use baostream_protocol::fetch::Head;
use baostream_protocol::{Problem, UPLOAD_LENGTH};
use baostream_store::{Files, Filter, Skipped, Source, unblock};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use reqwest::{Body, Method, Response, header};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::HashMap;
use std::path::Path;
use std::{sync::Arc, time::Duration};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const AT_ONCE: usize = 8;
/// Once all is sent, a server gets a second for each so many bytes to make them durable.
const SLOWEST_COMMIT: u64 = 1 << 20;
/// The server's answers are a line of JSON.
const MAX_ANSWER: usize = 64 << 10;

/// A push that has succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pushed {
    /// The hash of the file, or of the folder's directory.
    pub hash: Hash,
    /// How many blobs were sent.
    pub sent: usize,
    /// How many were not, since the server had them.
    pub present: usize,
    /// What the folder had that a directory cannot hold.
    pub skipped: Vec<Skipped>,
}

/// The options of a push.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PushOptions {
    /// Also send the blobs that the server has, which repairs any that have rotted there.
    pub force: bool,
    /// What to take of a folder.
    pub filter: Filter,
}

impl Remote {
    /// Uploads a file, or a folder as a directory, to the first mirror, skipping the
    /// blobs that it has. When this returns, the server has made them all durable.
    pub async fn push(&self, path: impl AsRef<Path>) -> Result<Pushed, Error> {
        self.push_with(path, PushOptions::default()).await
    }

    /// As [`Remote::push`], but also sends the blobs that the server has, which repairs
    /// any that have rotted there.
    pub async fn push_all(&self, path: impl AsRef<Path>) -> Result<Pushed, Error> {
        self.push_with(path, PushOptions { force: true, ..PushOptions::default() }).await
    }

    /// As [`Remote::push`], with options.
    pub async fn push_with(
        &self,
        path: impl AsRef<Path>,
        options: PushOptions,
    ) -> Result<Pushed, Error> {
        let (path, PushOptions { force, filter }) = (path.as_ref(), options);
        let server = self
            .mirrors
            .urls
            .first()
            .ok_or_else(|| Error::Options("no server was given".into()))?;
        self.mirrors.tell(Event::Hashing(path));
        let (mut files, path) = (Files::new().with_filter(filter), path.to_owned());
        let (added, files) = unblock(move || (files.add(&path, &|_| {}), files)).await;
        let added = added?;
        let members = added.directory.iter().flat_map(|directory| directory.members());
        let members: HashMap<Hash, u64> =
            members.map(|member| (member.hash, member.size.unverified())).collect();
        let top = files.open(added.hash).await?;
        self.mirrors.tell(Event::Total(members.values().sum::<u64>() + top.verified_len().get()));

        let (files, count) = (&files, members.len() + 1);
        let push =
            |hash| async move { self.push_blob(server, files.open(hash).await?, force).await };
        let sent = stream::iter(members.into_keys()).map(push).buffer_unordered(AT_ONCE);
        let sent =
            sent.try_fold(0, |count, sent| async move { Ok(count + usize::from(sent)) }).await?;
        // A directory goes last, so that one on the server always has its members.
        let sent = sent + usize::from(self.push_blob(server, top, force).await?);
        Ok(Pushed { hash: added.hash, sent, present: count - sent, skipped: added.skipped })
    }

    /// Says whether the blob had to be sent.
    async fn push_blob(&self, server: &Mirror, blob: Blob, force: bool) -> Result<bool, Error> {
        let mut failures = 0;
        loop {
            let (fault, head) = match self.try_push(server, &blob, force).await? {
                Ok(sent) => return Ok(sent),
                Err(failed) => failed,
            };
            failures += 1;
            self.mirrors.tell(Event::Fault(server, &fault));
            match self.mirrors.client.policy().retry(&fault, &head, failures) {
                Some(wait) => sleep(wait).await,
                None => return Err(Error::of_upload(server, fault)),
            }
        }
    }

    /// The inner error is one that is worth another try.
    async fn try_push(
        &self,
        server: &Mirror,
        blob: &Blob,
        force: bool,
    ) -> Result<Result<bool, (Fault, Head)>, Error> {
        let (client, len) = (&self.mirrors.client, blob.verified_len().get());
        let request = |method| {
            client.request(method, server.base().data_url(blob.hash()), &self.mirrors.trusted())
        };
        // Asking for the blob to be kept, not merely whether it is there, keeps GC off it.
        // The size lets the server refuse at once what would be over its limit.
        let keep =
            request(Method::POST).header(UPLOAD_LENGTH, len).timeout(client.policy().timeout);
        let mut response = client.send(keep).await.map_err(Fault::Connection);
        let must_send = response.as_ref().is_ok_and(|response| {
            response.status() == 404 || (response.status().is_success() && force)
        });
        if must_send {
            response = self.upload(request(Method::PUT), blob).await?;
        }
        match response {
            Ok(response) if response.status().is_success() => {
                let status = response.status().as_u16();
                let answer: Value = self.answer(response).await.unwrap_or_default();
                if answer["hash"] != blob.hash().to_hex().as_str() {
                    let detail = "this is not the answer of a baostream server".into();
                    return Err(Error::Refused { status, detail });
                }
                self.mirrors.tell(Event::Reused(if must_send { 0 } else { len }));
                Ok(Ok(must_send))
            }
            Ok(response) => match (head(&response, None), response.status().as_u16()) {
                (head, status) if Fault::Status(status).may_pass(&head) => {
                    Ok(Err((Fault::Status(status), head)))
                }
                (_, status) => {
                    let reason = response.status().canonical_reason().unwrap_or_default();
                    let problem: Option<Problem> = self.answer(response).await;
                    let detail = problem.map_or(reason.into(), |problem| problem.detail);
                    Err(Error::Refused { status, detail })
                }
            },
            Err(fault) => Ok(Err((fault, Head::default()))),
        }
    }

    async fn upload(
        &self,
        request: reqwest::RequestBuilder,
        blob: &Blob,
    ) -> Result<Result<Response, Fault>, Error> {
        let (len, mirrors) = (blob.verified_len().get(), self.mirrors.clone());
        // The bytes taken so far, and when the rate limit lets the last of them go.
        let (progress, sent) = watch::channel((0, Instant::now()));
        let local_failure = Arc::new(std::sync::Mutex::new(None));
        let slot = local_failure.clone();
        let body = blob.bytes(0..len).map_err(move |error| {
            slot.lock().map(|mut slot| *slot = Some(error)).ok();
            std::io::Error::other("the file cannot be read")
        });
        let body = body.and_then(move |bytes| {
            mirrors.tell(Event::Transferred(bytes.len() as u64));
            let until = mirrors.client.pay(bytes.len());
            let due = until.unwrap_or_else(Instant::now);
            progress.send_modify(|sent| *sent = (sent.0 + bytes.len() as u64, due));
            async move {
                if let Some(until) = until {
                    sleep_until(until).await;
                }
                Ok(bytes)
            }
        });
        let stalled = async {
            let patience = self.mirrors.client.policy().timeout;
            let deadline = || {
                let (count, due) = *sent.borrow();
                let commit = if count < len { 0 } else { len / SLOWEST_COMMIT };
                due + patience + Duration::from_secs(commit)
            };
            while Instant::now() < deadline() {
                sleep_until(deadline()).await;
            }
            Fault::Stalled
        };
        let request = request.header(header::CONTENT_LENGTH, len).body(Body::wrap_stream(body));
        let response = tokio::select! {
            response = self.mirrors.client.send(request) => response.map_err(Fault::Connection),
            fault = stalled => Err(fault),
        };
        if !response.as_ref().is_ok_and(|response| response.status().is_success()) {
            self.mirrors.tell(Event::Discarded(sent.borrow().0));
        }
        match local_failure.lock().ok().and_then(|mut slot| slot.take()) {
            Some(error) => Err(error.into()),
            None => Ok(response),
        }
    }

    async fn answer<T: DeserializeOwned>(&self, mut response: Response) -> Option<T> {
        let read = async {
            let mut body = Vec::new();
            while let Some(bytes) = response.chunk().await.ok()?.filter(|_| body.len() < MAX_ANSWER)
            {
                body.extend_from_slice(&bytes);
            }
            serde_json::from_slice(&body).ok()
        };
        timeout(self.mirrors.client.policy().timeout, read).await.ok()?
    }
}
