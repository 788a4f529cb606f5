//! All that goes on for one opened blob or directory: its mirrors, the page's
//! requests, and the fetches that serve them.

use crate::address::Address;
use crate::exchange::{Exchange, Halt};
use crate::message::{Effect, Request, Upstream};
use crate::report::{Report, Stop};
use crate::session::Session;
use baostream_encoding::Hash;
use baostream_protocol::fetch::{
    Action, Failure, Fault, Fetch, Policy, Reply, RequestId, Standing,
};
use baostream_protocol::{Directory, MediaType, Problem};
use std::time::Duration;

/// A session outlives its readers by this much, so that a seek finds the length and
/// the outboard known, and the liars shut out.
const LINGER: Duration = Duration::from_secs(30);
const REPORT_EVERY: Duration = Duration::from_millis(100);

pub struct Source {
    pub address: Address,
    standings: Vec<Standing>,
    /// The mirrors that sent part of a file without a `Content-Range` to be seen.
    hides_ranges: Vec<bool>,
    directory: Option<Directory>,
    exchanges: Vec<Exchange>,
    sessions: Vec<Session>,
    report: Report,
    report_at: Duration,
}

impl Source {
    pub fn new(address: Address) -> Self {
        Self {
            standings: vec![Standing::default(); address.mirrors.len()],
            hides_ranges: vec![false; address.mirrors.len()],
            address,
            directory: None,
            exchanges: Vec::new(),
            sessions: Vec::new(),
            report: Report::default(),
            report_at: Duration::ZERO,
        }
    }

    pub fn accept(&mut self, request: Request, member: String, effects: &mut Vec<Effect>) {
        let Address { hash, member: opened, .. } = &self.address;
        if opened.is_some() && self.directory.is_none() {
            return self.exchanges.push(Exchange::for_directory(request, member, *hash));
        }
        let Some(hash) = self.find(&member) else {
            let problem = Problem::new(404, "Not Found", format!("there is no member {member:?}"));
            return effects.push(Effect::problem(request.id, &problem));
        };
        let is_opened = member == opened.as_deref().unwrap_or_default();
        let media_type =
            if is_opened { self.address.media_type } else { MediaType::of_file(&member) };
        self.exchanges.push(Exchange::for_blob(request, member, hash, media_type));
    }

    pub fn pull(&mut self, id: u64) {
        self.exchanges.iter_mut().filter(|it| it.request.id == id).for_each(Exchange::pull);
    }

    pub fn cancel(&mut self, id: u64) {
        self.exchanges.retain(|exchange| exchange.request.id != id);
    }

    pub fn has_session(&self, id: u64) -> bool {
        self.sessions.iter().any(|session| session.id == id)
    }

    pub fn reply(&mut self, now: Duration, (session, id): Upstream, reply: Reply) {
        let Some(session) = self.sessions.iter_mut().find(|it| it.id == session) else { return };
        if let (Reply::Head(head), Some(mirror)) = (&reply, session.mirror_of(id)) {
            // Only a partial response starts wherever it is asked to, for lack of a header.
            self.hides_ranges[mirror] |= head.body_start(u64::MAX) == Ok(u64::MAX);
        }
        session.fetch.reply(now, RequestId(id), reply);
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
        let due = |session: &Session| session.fetch.deadline().unwrap_or(session.used_at + LINGER);
        self.sessions.iter().map(due).chain(report_at).min()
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
            let session = self.session(exchange.reader.hash, now, ids);
            match exchange.advance(session, effects) {
                Ok(Halt::Waiting) => waiting.push(exchange),
                Ok(Halt::Done) => session.is_read_out = true,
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

    fn session(&mut self, hash: Hash, now: Duration, ids: &mut u64) -> &mut Session {
        let index = self.sessions.iter().position(|session| session.hash == hash);
        let index = index.unwrap_or_else(|| {
            let mut policy = Policy::default();
            policy.suspect_caches = true;
            let mirrors = self.address.mirrors.iter().cloned().zip(self.standings.clone());
            *ids += 1;
            self.sessions.push(Session::new(*ids, hash, Fetch::new(hash, mirrors, policy), now));
            self.sessions.len() - 1
        });
        self.sessions[index].used_at = now;
        &mut self.sessions[index]
    }

    /// Runs the fetches. Says whether they brought anything that readers wait for.
    fn fetch(&mut self, now: Duration, effects: &mut Vec<Effect>) -> bool {
        let opened = self.find(self.address.member.as_deref().unwrap_or_default());
        let mut has_news = false;
        for mut session in std::mem::take(&mut self.sessions) {
            let hash = session.hash;
            let is_read = self.exchanges.iter().any(|exchange| exchange.reader.hash == hash);
            // A fetch goes on asking for the length, even when nothing else is wanted.
            let lingers = session.fetch.verified_len().is_some() && now < session.used_at + LINGER;
            if !is_read && !lingers {
                session.close(effects);
                continue;
            }
            session.serve(self.exchanges.iter().map(|exchange| &exchange.reader));
            while let Some(action) = session.poll(now, effects) {
                has_news = true;
                self.take(action, &mut session, opened == Some(hash));
            }
            session.fetch.report(&mut self.standings);
            self.sessions.push(session);
        }
        has_news
    }

    fn take(&mut self, action: Action, session: &mut Session, is_opened: bool) {
        match action {
            Action::Length(len) if is_opened => self.report.size = Some(len.get()),
            Action::Piece { mirror, piece } => {
                let range = piece.range();
                self.report.supplied(mirror, range.end - range.start);
                self.report.verified.extend(is_opened.then_some(range));
                session.keep(&piece);
            }
            Action::Fault { mirror, fault } => {
                self.report.fault(mirror, &fault, self.describe(mirror, &fault));
            }
            Action::Failed(failure) => {
                session.has_failed = true;
                for (mirror, fault) in failure.faults.iter().enumerate() {
                    self.report.fault(mirror, fault, self.describe(mirror, fault));
                }
                let readers = self.exchanges.iter_mut().map(|exchange| &mut exchange.reader);
                readers.filter(|it| it.hash == session.hash).for_each(|it| it.fail(&failure));
            }
            _ => {}
        }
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
