//! All that goes on for one opened blob or directory: its mirrors, the page's
//! requests, and the fetches that serve them.

use crate::address::Address;
use crate::exchange::{Exchange, Halt};
use crate::message::{Effect, Request, Upstream};
use crate::report::{Report, Stop};
use baostream_encoding::Hash;
use baostream_protocol::fetch::{
    Action, Failure, Fault, Fetch, Policy, ReaderId, Reply, RequestId, Session, Standing,
};
use baostream_protocol::{Directory, MediaType, Problem};
use std::{collections::BTreeMap, time::Duration};

/// A session outlives its readers by this much, so that a seek finds the length and
/// the outboard known, and the liars shut out.
const LINGER: Duration = Duration::from_secs(30);
/// A player whose buffer is full drops its request, and soon asks again for what was read
/// ahead or was on its way to it.
const SPARE: u64 = 12 << 20;
const REPORT_EVERY: Duration = Duration::from_millis(100);

pub struct Source {
    pub address: Address,
    standings: Vec<Standing>,
    /// The mirrors that sent part of a file without a `Content-Range` to be seen.
    hides_ranges: Vec<bool>,
    directory: Option<Directory>,
    exchanges: Vec<Exchange>,
    blobs: Vec<Blob>,
    report: Report,
    report_at: Duration,
}

/// A blob that is being read, or was a moment ago.
struct Blob {
    id: u64,
    hash: Hash,
    session: Session,
    /// When it last had a reader.
    used_at: Duration,
    /// The fetch has failed, and nothing has arrived since.
    has_failed: bool,
    /// The mirror of each open request.
    requests: BTreeMap<u64, usize>,
}

impl Source {
    pub fn new(address: Address) -> Self {
        Self {
            standings: vec![Standing::default(); address.mirrors.len()],
            hides_ranges: vec![false; address.mirrors.len()],
            address,
            directory: None,
            exchanges: Vec::new(),
            blobs: Vec::new(),
            report: Report::default(),
            report_at: Duration::ZERO,
        }
    }

    pub fn accept(&mut self, request: Request, member: String, effects: &mut Vec<Effect>) {
        let Address { hash, member: opened, .. } = &self.address;
        if opened.is_some() && self.directory.is_none() {
            return self.exchanges.push(Exchange::new(request, member, *hash, None));
        }
        let Some(hash) = self.find(&member) else {
            let problem = Problem::new(404, "Not Found", format!("there is no member {member:?}"));
            return effects.push(Effect::problem(request.id, &problem));
        };
        let is_opened = member == opened.as_deref().unwrap_or_default();
        let media_type =
            if is_opened { self.address.media_type } else { MediaType::of_file(&member) };
        self.exchanges.push(Exchange::new(request, member, hash, Some(media_type)));
    }

    pub fn pull(&mut self, id: u64) {
        self.exchanges.iter_mut().filter(|it| it.request.id == id).for_each(Exchange::pull);
    }

    pub fn cancel(&mut self, id: u64) {
        self.exchanges.retain(|exchange| exchange.request.id != id);
        self.blobs.iter_mut().for_each(|blob| blob.session.close(ReaderId(id)));
    }

    pub fn has_session(&self, id: u64) -> bool {
        self.blobs.iter().any(|blob| blob.id == id)
    }

    pub fn reply(&mut self, now: Duration, (session, id): Upstream, reply: Reply) {
        let Some(blob) = self.blobs.iter_mut().find(|it| it.id == session) else { return };
        if let (Reply::Head(head), Some(mirror)) = (&reply, blob.requests.get(&id)) {
            self.hides_ranges[*mirror] |= head.status == 206 && head.range.is_none();
        }
        blob.session.fetch.reply(now, RequestId(id), reply);
    }

    /// Does all that can be done now. It says when to run again, unless it is spent.
    pub fn run(
        &mut self,
        now: Duration,
        ids: &mut u64,
        effects: &mut Vec<Effect>,
    ) -> Option<Duration> {
        self.advance(now, ids, effects);
        while self.fetch(now, effects) {
            self.advance(now, ids, effects);
        }
        let has_news = self.report != Report::default();
        let is_urgent = self.report.failure.is_some() || self.exchanges.is_empty();
        let report_at = (has_news && !is_urgent && now < self.report_at).then_some(self.report_at);
        if has_news && report_at.is_none() {
            let report = std::mem::take(&mut self.report);
            effects.push(Effect::Report { channel: self.address.key.clone(), report });
            self.report_at = now + REPORT_EVERY;
        }
        let due = |blob: &Blob| blob.session.fetch.deadline().unwrap_or(blob.used_at + LINGER);
        self.blobs.iter().map(due).chain(report_at).min()
    }

    /// The hash of `member`. A plain blob is the member with no name.
    fn find(&self, member: &str) -> Option<Hash> {
        match (&self.address.member, &self.directory) {
            (None, _) => member.is_empty().then_some(self.address.hash),
            (Some(_), directory) => Some(directory.as_ref()?.get(member)?.hash),
        }
    }

    /// Moves every exchange on as far as the verified bytes allow.
    fn advance(&mut self, now: Duration, ids: &mut u64, effects: &mut Vec<Effect>) {
        let mut waiting = Vec::new();
        while let Some(mut exchange) = self.exchanges.pop() {
            let blob = self.blob(exchange.hash, now, ids);
            let halt = exchange.advance(&mut blob.session, blob.has_failed, effects);
            if !matches!(halt, Ok(Halt::Waiting)) {
                blob.session.close(exchange.reader());
            }
            // A reader that has reached its end will not be back for spare bytes.
            blob.session.keep_spare(if matches!(halt, Ok(Halt::Done)) { 0 } else { SPARE });
            match halt {
                Ok(Halt::Waiting) => waiting.push(exchange),
                Ok(Halt::Done) => {}
                Ok(Halt::Directory(Ok(directory))) => {
                    self.directory = Some(directory);
                    self.accept(exchange.request, exchange.member, effects);
                }
                Ok(Halt::Directory(Err(error))) => {
                    self.stop(
                        &exchange,
                        Stop { message: error.to_string(), tampered: false },
                        effects,
                    );
                }
                Err(failure) => self.stop(&exchange, self.explain(&failure), effects),
            }
        }
        waiting.reverse();
        self.exchanges = waiting;
    }

    fn blob(&mut self, hash: Hash, now: Duration, ids: &mut u64) -> &mut Blob {
        let index = self.blobs.iter().position(|blob| blob.hash == hash).unwrap_or_else(|| {
            let mut policy = Policy::default();
            policy.is_browser = true;
            let mirrors = self.address.mirrors.iter().cloned().zip(self.standings.clone());
            let (session, requests) =
                (Session::new(Fetch::new(hash, None, mirrors, policy)), [].into());
            *ids += 1;
            self.blobs.push(Blob {
                id: *ids,
                hash,
                session,
                used_at: now,
                has_failed: false,
                requests,
            });
            self.blobs.len() - 1
        });
        self.blobs[index].used_at = now;
        &mut self.blobs[index]
    }

    /// Runs the sessions. Says whether they brought anything that readers wait for.
    fn fetch(&mut self, now: Duration, effects: &mut Vec<Effect>) -> bool {
        let mut has_news = false;
        for mut blob in std::mem::take(&mut self.blobs) {
            while let Some(action) = blob.session.poll(now) {
                has_news |=
                    matches!(action, Action::Length(_) | Action::Piece(..) | Action::Failed(_));
                effects.extend(self.take(action, &mut blob));
            }
            blob.session.fetch.report(&mut self.standings);
            let is_read = self.exchanges.iter().any(|exchange| exchange.hash == blob.hash);
            let lingers =
                blob.session.fetch.verified_len().is_some() && now < blob.used_at + LINGER;
            if is_read || lingers {
                self.blobs.push(blob);
            } else {
                effects.extend(
                    blob.requests.keys().map(|id| Effect::Close { upstream: (blob.id, *id) }),
                );
            }
        }
        has_news
    }

    /// Turns a request into an effect, and other actions into news for the page.
    fn take(&mut self, action: Action, blob: &mut Blob) -> Option<Effect> {
        let is_opened =
            self.find(self.address.member.as_deref().unwrap_or_default()) == Some(blob.hash);
        match action {
            Action::Send(request) => {
                blob.requests.insert(request.id.0, request.mirror);
                let (upstream, range) = ((blob.id, request.id.0), request.range_header());
                let (method, url, fresh) = (request.method, request.url.into(), request.fresh);
                return Some(Effect::Send { upstream, method, url, range, fresh });
            }
            Action::Read(id) => return Some(Effect::Read { upstream: (blob.id, id.0) }),
            Action::Close(id) => {
                blob.requests.remove(&id.0);
                return Some(Effect::Close { upstream: (blob.id, id.0) });
            }
            Action::Length(len) if is_opened => self.report.size = Some(len.get()),
            Action::Piece(mirror, piece) => {
                let range = piece.range();
                self.report.supplied(mirror, range.end - range.start);
                self.report.verified.extend(is_opened.then_some(range));
                blob.has_failed = false;
            }
            Action::Fault { mirror, fault, is_proved, .. } => {
                self.report.fault(mirror, &fault, is_proved, self.describe(mirror, &fault));
            }
            Action::Failed(failure) => {
                blob.has_failed = true;
                for (mirror, fault) in failure.faults.iter().enumerate() {
                    self.report.fault(mirror, fault, true, self.describe(mirror, fault));
                }
            }
            _ => {}
        }
        None
    }

    fn stop(&mut self, exchange: &Exchange, stop: Stop, effects: &mut Vec<Effect>) {
        let (id, reason) = (exchange.request.id, stop.message.clone());
        effects.push(match exchange.has_responded() {
            true => Effect::Break { id, reason },
            false => Effect::problem(id, &Problem::new(502, "Bad Gateway", reason)),
        });
        self.report.failure = Some(stop);
    }

    fn explain(&self, failure: &Failure) -> Stop {
        let causes = self.address.mirrors.iter().zip(&failure.faults).enumerate();
        let causes =
            causes.map(|(index, (url, fault))| format!("{url} {}", self.describe(index, fault)));
        let causes = causes.collect::<Vec<_>>().join("; ");
        Stop {
            message: format!(
                "no mirror can supply the bytes at offset {}: {causes}",
                failure.offset
            ),
            tampered: failure.failed_verification(),
        }
    }

    /// A browser does not tell a script why a request failed, so this adds the causes
    /// that only browsers have.
    fn describe(&self, mirror: usize, fault: &Fault) -> String {
        match fault {
            Fault::Connection(_) => {
                format!("{fault} (it is unreachable, or CORS does not allow it)")
            }
            Fault::NoProof if self.hides_ranges[mirror] => {
                format!("{fault} (its CORS headers must expose Content-Range)")
            }
            _ => fault.to_string(),
        }
    }
}
