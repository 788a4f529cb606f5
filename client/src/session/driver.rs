//! Carries out the protocol's `Session` over real connections.

use crate::http::quota::Share;
use crate::mirrors::Mirrors;
use crate::{Event, Fault, Mirror};
use baostream_protocol::fetch::{Action, Policy, Reply, Request, RequestId, Session};
use futures_util::future::{AbortHandle, Abortable, BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use reqwest::Response;
use std::{collections::HashMap, time::Duration};
use tokio::time::{Instant, sleep_until, timeout};

/// So much of the time between two replies is taken for the work on the first. Bytes go on
/// arriving meanwhile, so leaving it out would make a busy machine's mirrors seem faster.
const OWN_WORK: Duration = Duration::from_millis(5);

/// A session and its connections. It makes progress only while it listens, which
/// is how a slow consumer slows the mirrors down.
pub(crate) struct Driver {
    pub session: Session,
    pub mirrors: Mirrors,
    pending: FuturesUnordered<Abortable<BoxFuture<'static, Step>>>,
    requests: HashMap<RequestId, State>,
    /// Its part of the connections, if the user has limited those.
    share: Option<Share>,
    /// The rate limit lets it listen again at this time.
    paid_at: Option<Instant>,
    /// The time spent listening. A wait for the consumer or the rate limit is left
    /// out, so that no mirror is blamed for it.
    clock: Duration,
    listening_since: Option<Instant>,
    /// When it last stopped listening because something came.
    heard_at: Option<Instant>,
    /// Wrong bytes that were asked for once more are news only the first time.
    last_lie: Option<(Mirror, Fault)>,
}

type Step = (RequestId, Reply, Option<Response>);

enum State {
    Waiting(AbortHandle),
    Readable(Response),
}

impl Driver {
    pub fn new(mirrors: Mirrors, session: Session) -> Self {
        Self {
            session,
            pending: FuturesUnordered::new(),
            requests: HashMap::new(),
            share: mirrors.client.0.quota.as_ref().map(|quota| quota.share(&mirrors.urls)),
            // What others have received is paid for first, or small blobs would all go free.
            paid_at: mirrors.client.pay(0),
            clock: Duration::ZERO,
            listening_since: None,
            heard_at: None,
            last_lie: None,
            mirrors,
        }
    }

    /// For [`want_unproven`](baostream_protocol::fetch::Fetch::want_unproven), which verifies
    /// nothing and so needs no real hash.
    pub fn unproven(mirrors: Mirrors, policy: Policy) -> Self {
        let session = mirrors.session([0; 32].into(), None, policy);
        Self::new(mirrors, session)
    }

    /// Exempts a pack's requests from the limit on connections. Their driver may be left unpolled
    /// while the download that it belongs to waits for a connection.
    pub fn for_pack(self) -> Self {
        Self { share: None, ..self }
    }

    /// Waits for the next action that `poll` gives, unless the session falls idle.
    pub async fn next(&mut self) -> Option<Action> {
        loop {
            match self.poll() {
                None if self.session.fetch.deadline().is_some() => self.listen().await,
                action => return action,
            }
        }
    }

    /// Makes the requests and tells of the faults, and gives the next other action.
    pub fn poll(&mut self) -> Option<Action> {
        let action = loop {
            let action = match &mut self.share {
                Some(share) => share.poll(&mut self.session, self.clock),
                None => self.session.poll(self.clock),
            };
            match action {
                Some(Action::Send(request)) => self.send(request),
                Some(Action::Read(id)) => self.read(id),
                Some(Action::Close(id)) => {
                    if let Some(State::Waiting(handle)) = self.requests.remove(&id) {
                        handle.abort();
                    }
                }
                Some(Action::Fault { mirror, host, fault, .. }) => {
                    let host = host.and_then(|host| host.as_str().parse().ok());
                    let news = (host.unwrap_or_else(|| self.mirrors.urls[mirror].clone()), fault);
                    if self.last_lie.as_ref() != Some(&news) {
                        self.mirrors.tell(Event::Fault(&news.0, &news.1));
                    }
                    if let Some(wait) = self.session.fetch.retry_in(mirror) {
                        self.mirrors.tell(Event::Retrying(&news.0, &news.1, wait));
                    }
                    if news.1.failed_verification() {
                        self.last_lie = Some(news);
                    }
                }
                other => break other,
            }
        };
        self.session.fetch.report(&mut self.mirrors.standings());
        action
    }

    /// Waits for one reply or the session's deadline, which an idle one lacks. Safe to cancel.
    pub async fn listen(&mut self) {
        let Some(deadline) = self.session.fetch.deadline() else {
            self.listening_since = None;
            // Only polling lets go of the connections that were closed.
            while let Some(step) = self.pending.next().await {
                if let Ok(step) = step {
                    return self.take(step);
                }
            }
            return std::future::pending().await;
        };
        if let Some(heard_at) = self.heard_at.take() {
            self.clock += heard_at.elapsed().min(OWN_WORK);
        }
        if let Some(until) = self.paid_at {
            sleep_until(until).await;
            self.paid_at = None;
        }
        let since = *self.listening_since.get_or_insert_with(Instant::now);
        let step = async {
            match self.pending.next().await {
                Some(step) => step,
                None => std::future::pending().await,
            }
        };
        let step =
            timeout(deadline.saturating_sub(self.clock).saturating_sub(since.elapsed()), step)
                .await;
        self.clock += since.elapsed();
        self.listening_since = None;
        self.heard_at = Some(Instant::now());
        if let Ok(Ok(step)) = step {
            self.take(step);
        }
    }

    fn take(&mut self, (id, reply, response): Step) {
        match response {
            Some(response) => self.requests.insert(id, State::Readable(response)),
            None => self.requests.remove(&id),
        };
        if let Reply::Body(bytes) = &reply {
            self.paid_at = self.mirrors.client.pay(bytes.len());
        }
        self.session.fetch.reply(self.clock, id, reply);
    }

    fn send(&mut self, request: Request) {
        let mirrors = self.mirrors.clone();
        let id = request.id;
        self.wait_for(id, async move {
            match mirrors.fetch(request).await {
                Ok((head, response)) => (id, Reply::Head(head), Some(response)),
                Err(fault) => (id, Reply::Unanswered(fault), None),
            }
        });
    }

    fn read(&mut self, id: RequestId) {
        let Some(State::Readable(mut response)) = self.requests.remove(&id) else { return };
        self.wait_for(id, async move {
            let reply = crate::http::read(&mut response).await;
            let is_open = matches!(reply, Reply::Body(_));
            (id, reply, is_open.then_some(response))
        });
    }

    fn wait_for(&mut self, id: RequestId, step: impl Future<Output = Step> + Send + 'static) {
        let (handle, registration) = AbortHandle::new_pair();
        self.requests.insert(id, State::Waiting(handle));
        self.pending.push(Abortable::new(step.boxed(), registration));
    }
}
