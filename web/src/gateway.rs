//! Routes each command to the source that it concerns.

use crate::address::{Address, AddressError, FEED, PREFIX};
use crate::feed::Feeds;
use crate::message::{Command, Effect, Request, Upstream};
use crate::source::{MAX_LINGERING, Source};
use baostream_protocol::Problem;
use baostream_protocol::fetch::{Head, Reply};
use bytes::Bytes;
use std::time::Duration;

/// Answers the requests of all pages, for any number of blobs.
#[derive(Default)]
pub struct Gateway {
    sources: Vec<Source>,
    feeds: Feeds,
    /// The last number that was given to a session.
    ids: u64,
}

impl Gateway {
    /// Takes in a command with its bytes, at the time `now` on a clock that never
    /// goes back, and says what is to be done.
    pub fn step(&mut self, now: Duration, command: Command, payload: Bytes) -> Vec<Effect> {
        let mut effects = Vec::new();
        match command {
            Command::Request(request) => {
                let id = request.id;
                if let Err(problem) = self.accept(now, request, &payload, &mut effects) {
                    effects.push(Effect::problem(id, &problem));
                }
            }
            Command::Pull(id) => self.sources.iter_mut().for_each(|source| source.pull(id)),
            Command::Cancel(id) => self.sources.iter_mut().for_each(|source| source.cancel(id)),
            Command::Head(upstream, status, redirect, headers) => {
                let redirect = redirect.and_then(|url| url.parse().ok());
                let head = Head::new(status, redirect, |name| headers.get(name).cloned());
                self.reply(now, upstream, Reply::Head(head));
            }
            Command::Body(upstream) => self.reply(now, upstream, Reply::Body(payload)),
            Command::End(upstream) => self.reply(now, upstream, Reply::End),
            Command::Failed(upstream, outage) => {
                self.reply(now, upstream, Reply::Failed(outage.to_string()));
            }
            Command::Tick => {}
        }
        let mut deadlines = Vec::new();
        let mut crowd = self.sources.len();
        self.sources.retain_mut(|source| {
            let deadline = source.run(now, crowd <= MAX_LINGERING, &mut self.ids, &mut effects);
            crowd -= usize::from(deadline.is_none());
            deadlines.extend(deadline);
            deadline.is_some()
        });
        let wait = deadlines.into_iter().min().map(|deadline| deadline.saturating_sub(now));
        effects.extend(wait.map(|wait| Effect::Wake { ms: wait.as_millis() as u64 + 1 }));
        effects
    }

    fn accept(
        &mut self,
        now: Duration,
        request: Request,
        body: &[u8],
        effects: &mut Vec<Effect>,
    ) -> Result<(), Problem> {
        let malformed = |error: AddressError| Problem::new(400, "Bad Request", error.to_string());
        // Anyone can write a URL, so only what merely plays or reads a blob may have one.
        if !matches!(&*request.destination, "" | "video" | "audio" | "image" | "track") {
            let detail =
                "a verified blob can be played or fetched, but not run or opened as a page";
            return Err(Problem::new(403, "Forbidden", detail));
        }
        match request.method.as_str() {
            "POST" if request.path == PREFIX => {
                let opened = Address::from_options(body).map_err(malformed)?.opened();
                effects.push(Effect::json(request.id, 200, "application/json", &opened));
            }
            "POST" if request.path == FEED => {
                let answer = self.feeds.answer(now, body).map_err(malformed)?;
                effects.push(Effect::json(request.id, 200, "application/json", &answer));
            }
            "GET" | "HEAD" => {
                let (address, member) = Address::from_path(&request.path).map_err(malformed)?;
                let index = self.sources.iter().position(|it| it.address.key == address.key);
                let index = index.unwrap_or_else(|| {
                    let kin = self.sources.iter().rfind(|it| it.is_kin(&address));
                    self.sources.push(Source::new(address, kin));
                    self.sources.len() - 1
                });
                self.sources[index].accept(now, request, member, &mut self.ids, effects);
            }
            _ => return Err(Problem::new(405, "Method Not Allowed", "a blob can only be read")),
        }
        Ok(())
    }

    fn reply(&mut self, now: Duration, upstream: Upstream, reply: Reply) {
        if let Some(source) = self.sources.iter_mut().find(|source| source.has_session(upstream.0))
        {
            source.reply(now, upstream, reply);
        }
    }
}
