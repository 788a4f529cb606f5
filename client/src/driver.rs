//! Carries out the protocol's `Fetch` over real connections.

use crate::http::describe;
use crate::remote::Mirrors;
use crate::{Error, Event};
use baostream_encoding::{Hash, Piece, Ranges, VerifiedLen};
use baostream_protocol::fetch::{Action, Failure, Fetch, OutboardPart, Reply, Request, RequestId};
use futures_util::future::{AbortHandle, Abortable, BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use reqwest::Response;
use std::{collections::HashMap, time::Duration};
use tokio::time::{Instant, sleep_until, timeout};

/// A fetch and its connections. It makes progress only while it is polled, which
/// is how a slow consumer slows the mirrors down.
pub(crate) struct Driver {
    pub fetch: Fetch,
    mirrors: Mirrors,
    pending: FuturesUnordered<Abortable<BoxFuture<'static, Step>>>,
    requests: HashMap<RequestId, State>,
    /// A reply that waits for the rate limit.
    delayed: Option<(Instant, RequestId, Reply)>,
    /// The time spent listening. A wait for the consumer or the rate limit is left
    /// out, so that no mirror is blamed for it.
    clock: Duration,
    listening_since: Option<Instant>,
}

type Step = (RequestId, Reply, Option<Response>);

enum State {
    Waiting(AbortHandle),
    Readable(Response),
}

/// What a fetch hands over.
pub(crate) enum Output {
    Length(VerifiedLen),
    Piece(Piece),
    Outboard(RequestId, Option<OutboardPart>),
}

impl Driver {
    pub fn new(mirrors: Mirrors, hash: Hash, len: Option<VerifiedLen>) -> Self {
        let known = mirrors.urls.iter().cloned().zip(mirrors.standings().clone());
        let fetch = Fetch::new(hash, known, mirrors.client.policy());
        Self {
            fetch: len.into_iter().fold(fetch, Fetch::with_len),
            mirrors,
            pending: FuturesUnordered::new(),
            requests: HashMap::new(),
            delayed: None,
            clock: Duration::ZERO,
            listening_since: None,
        }
    }

    /// The next output, or `None` when all that is wanted has come. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Output>, Failure> {
        loop {
            if let Some((until, ..)) = &self.delayed {
                sleep_until(*until).await;
            }
            if let Some((_, id, reply)) = self.delayed.take() {
                self.fetch.reply(self.clock, id, reply);
            }
            let output = self.act();
            self.fetch.report(&mut self.mirrors.standings());
            if let Some(output) = output? {
                return Ok(Some(output));
            }
            let Some(deadline) = self.fetch.deadline() else {
                // Only polling lets go of the connections that were closed.
                while let Some(Some(_)) = self.pending.next().now_or_never() {}
                self.listening_since = None;
                return Ok(None);
            };
            self.listen(deadline - self.clock).await;
        }
    }

    /// As `next`, with the error that callers get.
    pub async fn try_next(&mut self) -> Result<Option<Output>, Error> {
        self.next().await.map_err(|failure| Error::from_failure(failure, &self.mirrors.urls))
    }

    /// Verifies the length, and meanwhile may start on `wanted`.
    pub async fn verify_len(&mut self, wanted: &Ranges) -> Result<VerifiedLen, Error> {
        self.fetch.want(wanted, &[]);
        loop {
            if let Some(len) = self.fetch.verified_len() {
                return Ok(len);
            }
            self.try_next().await?;
        }
    }

    fn act(&mut self) -> Result<Option<Output>, Failure> {
        while let Some(action) = self.fetch.poll(self.clock) {
            match action {
                Action::Send(request) => self.send(request),
                Action::Read(id) => self.read(id),
                Action::Close(id) => {
                    if let Some(State::Waiting(handle)) = self.requests.remove(&id) {
                        handle.abort();
                    }
                }
                Action::Fault { mirror, fault } => {
                    self.mirrors.tell(Event::Fault(&self.mirrors.urls[mirror], &fault))
                }
                Action::Length(len) => return Ok(Some(Output::Length(len))),
                Action::Piece { piece, .. } => return Ok(Some(Output::Piece(piece))),
                Action::Outboard(id, part) => return Ok(Some(Output::Outboard(id, part))),
                Action::Failed(failure) => return Err(failure),
            }
        }
        Ok(None)
    }

    /// Waits for one reply, or at most `limit`.
    async fn listen(&mut self, limit: Duration) {
        let since = *self.listening_since.get_or_insert_with(Instant::now);
        let pending = &mut self.pending;
        let step = async {
            loop {
                match pending.next().await {
                    Some(Ok(step)) => return step,
                    Some(Err(_aborted)) => {}
                    None => std::future::pending().await,
                }
            }
        };
        let step = timeout(limit.saturating_sub(since.elapsed()), step).await;
        self.clock += since.elapsed();
        self.listening_since = None;
        let Ok((id, reply, response)) = step else { return };
        match response {
            Some(response) => self.requests.insert(id, State::Readable(response)),
            None => self.requests.remove(&id),
        };
        let until = if let Reply::Body(bytes) = &reply {
            self.mirrors.client.pay(bytes.len())
        } else {
            None
        };
        match until {
            Some(until) => self.delayed = Some((until, id, reply)),
            None => self.fetch.reply(self.clock, id, reply),
        }
    }

    fn send(&mut self, Request { id, url, range, .. }: Request) {
        let (client, trusted) = (self.mirrors.client.clone(), self.mirrors.trusted());
        self.wait_for(id, async move {
            match client.get(url, range, &trusted).await {
                Ok((head, response)) => (id, Reply::Head(head), Some(response)),
                Err(why) => (id, Reply::Failed(why), None),
            }
        });
    }

    fn read(&mut self, id: RequestId) {
        let Some(State::Readable(mut response)) = self.requests.remove(&id) else { return };
        self.wait_for(id, async move {
            match response.chunk().await {
                Ok(Some(bytes)) => (id, Reply::Body(bytes), Some(response)),
                Ok(None) => (id, Reply::End, None),
                Err(error) => (id, Reply::Failed(describe(error)), None),
            }
        });
    }

    fn wait_for(&mut self, id: RequestId, step: impl Future<Output = Step> + Send + 'static) {
        let (handle, registration) = AbortHandle::new_pair();
        self.requests.insert(id, State::Waiting(handle));
        self.pending.push(Abortable::new(step.boxed(), registration));
    }
}
