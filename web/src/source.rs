//! All that goes on for one opened blob or directory: its mirrors, the page's
//! requests, and the fetches that serve them.

use crate::address::Address;
use crate::cause::{Blame, Cause, Sight};
use crate::exchange::{Exchange, Halt};
use crate::listing;
use crate::message::{Effect, Request, Upstream};
use crate::report::{Report, Stop};
use baostream_encoding::Hash;
use baostream_protocol::fetch::{
    Action, Failure, Fault, Fetch, Policy, ReaderId, Reply, RequestId, Session, Standing,
};
use baostream_protocol::{Directory, FeedError, MediaType, Mirror, Problem};
use std::{collections::BTreeMap, rc::Rc, time::Duration};

/// A session outlives its readers by this much, so that a seek finds the length and
/// the outboard known, and the liars shut out.
const LINGER: Duration = Duration::from_secs(30);
/// Only so many linger, or each step would grow slower as a page reads a folder of small files.
pub const MAX_LINGERING: usize = 16;
/// A player whose buffer is full drops its request, and soon asks again for what was read
/// ahead or was on its way to it.
const SPARE: u64 = 12 << 20;
const REPORT_EVERY: Duration = Duration::from_millis(100);

pub struct Source {
    pub address: Address,
    standings: Vec<Standing>,
    sights: Vec<Sight>,
    directory: Option<Rc<Directory>>,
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
    /// The mirror and the method of each open request.
    requests: BTreeMap<u64, (usize, &'static str)>,
}

impl Source {
    /// It starts with what its `kin` knows of the mirrors and the directory.
    pub fn new(address: Address, kin: Option<&Self>) -> Self {
        let count = address.mirrors.len();
        let twin = kin.filter(|kin| kin.address.hash == address.hash);
        Self {
            standings: kin.map_or(vec![Standing::default(); count], |kin| kin.standings.clone()),
            sights: vec![Sight::default(); count],
            directory: twin.and_then(|twin| twin.directory.clone()),
            address,
            exchanges: Vec::new(),
            blobs: Vec::new(),
            report: Report::default(),
            report_at: Duration::ZERO,
        }
    }

    /// Whether `address` was opened from the same folder or feed.
    pub fn is_kin(&self, address: &Address) -> bool {
        let ours = self.address.mirrors.iter();
        let theirs = address.mirrors.iter();
        self.address.nonce == address.nonce && ours.map(Mirror::base).eq(theirs.map(Mirror::base))
    }

    pub fn accept(&mut self, request: Request, member: String, effects: &mut Vec<Effect>) {
        let Address { hash, member: opened, .. } = &self.address;
        if opened.is_some() && self.directory.is_none() {
            return self.exchanges.push(Exchange::new(request, member, *hash, None));
        }
        let directory = self.directory.as_ref().filter(|_| opened.is_some());
        if let Some(files) = directory.and_then(|it| listing::files(it, &member)) {
            return effects.push(Effect::json(request.id, 200, "application/json", &files));
        }
        let Some(hash) = self.find(&member) else {
            let problem = Problem::new(404, "Not Found", format!("there is no member {member:?}"));
            return effects.push(Effect::problem(request.id, &problem));
        };
        let is_opened = member == opened.as_deref().unwrap_or_default();
        let media_type =
            if is_opened { self.address.media_type } else { MediaType::of_file(&member) };
        let mut exchange = Exchange::new(request, member, hash, Some(media_type));
        exchange.extends = self.address.extends;
        self.exchanges.push(exchange);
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
        if let (Reply::Head(head), Some((mirror, method))) = (&reply, blob.requests.get(&id)) {
            self.sights[*mirror].note(method, head);
        }
        blob.session.fetch.reply(now, RequestId(id), reply);
    }

    /// Does all that can be done now. It says when to run again, unless it is spent.
    pub fn run(
        &mut self,
        now: Duration,
        may_linger: bool,
        ids: &mut u64,
        effects: &mut Vec<Effect>,
    ) -> Option<Duration> {
        self.advance(now, ids, effects);
        while self.fetch(now, may_linger, effects) {
            self.advance(now, ids, effects);
        }
        let has_news = self.report != Report::default();
        let is_urgent = self.report.failure.is_some() || self.exchanges.is_empty();
        let report_at = (has_news && !is_urgent && now < self.report_at).then_some(self.report_at);
        if has_news && report_at.is_none() {
            let report = std::mem::take(&mut self.report);
            let key = self.address.key.clone();
            let nonce = self.address.nonce.clone();
            effects.push(Effect::Report { key, nonce, report });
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
                    self.directory = Some(Rc::new(directory));
                    self.accept(exchange.request, exchange.member, effects);
                }
                Ok(Halt::Directory(Err(error))) => {
                    let stop = Stop::because(Cause::NotAFolder, error.to_string());
                    self.stop(&exchange, stop, effects);
                }
                Ok(Halt::Rewritten(len)) => {
                    let message = format!("the feed {}", FeedError::Rewritten(len));
                    self.stop(&exchange, Stop::because(Cause::Rewritten, message), effects);
                }
                Err(failure) => {
                    let is_sized = blob.session.fetch.verified_len().is_some();
                    self.stop(&exchange, self.explain(&failure, is_sized), effects);
                }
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
            let session = Session::new(Fetch::new(hash, None, mirrors, policy));
            let requests = [].into();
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
    fn fetch(&mut self, now: Duration, may_linger: bool, effects: &mut Vec<Effect>) -> bool {
        let mut has_news = false;
        let mut crowd = self.blobs.len();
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
            if is_read || (lingers && may_linger && crowd <= MAX_LINGERING) {
                self.blobs.push(blob);
            } else {
                crowd -= 1;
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
        let is_sized = blob.session.fetch.verified_len().is_some();
        match action {
            Action::Send(request) => {
                blob.requests.insert(request.id.0, (request.mirror, request.method));
                let upstream = (blob.id, request.id.0);
                let range = request.range_header();
                let method = request.method;
                let url = request.url.into();
                let fresh = request.fresh;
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
                self.report.fault(mirror, &fault, is_proved, self.blame(mirror, &fault, is_sized));
            }
            Action::Failed(failure) => {
                blob.has_failed = true;
                for (mirror, fault) in failure.faults.iter().enumerate() {
                    self.report.fault(mirror, fault, true, self.blame(mirror, fault, is_sized));
                }
            }
            _ => {}
        }
        None
    }

    fn stop(&mut self, exchange: &Exchange, stop: Stop, effects: &mut Vec<Effect>) {
        let id = exchange.request.id;
        effects.push(match exchange.has_responded() {
            true => Effect::Break { id, failure: stop.clone() },
            false => Effect::failure(id, &stop),
        });
        self.report.failure = Some(stop);
    }

    fn explain(&self, failure: &Failure, is_sized: bool) -> Stop {
        let faults = failure.faults.iter().enumerate();
        let mirrors = faults.map(|(mirror, fault)| self.blame(mirror, fault, is_sized)).collect();
        Stop::at(failure.offset, failure.failed_verification(), mirrors)
    }

    fn blame(&self, mirror: usize, fault: &Fault, is_sized: bool) -> Blame {
        self.sights[mirror].blame(&self.address.mirrors[mirror], fault, is_sized)
    }
}
