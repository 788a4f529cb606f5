//! All that goes on for one opened blob or directory: its mirrors, the page's
//! requests, and the fetches that serve them.

use crate::address::Address;
use crate::blob::{Blob, Identity};
use crate::cause::Cause;
use crate::exchange::{Exchange, Halt};
use crate::listing;
use crate::message::{Effect, Request, Upstream};
use crate::pin::{Expected, Opening};
use crate::report::{Report, Stop};
use baostream_encoding::Hash;
use baostream_protocol::fetch::{Action, ReaderId, Reply, Standing};
use baostream_protocol::{Directory, FeedError, MediaType, Mirror, Pin, Problem};
use std::{rc::Rc, sync::Arc, time::Duration};

/// A session outlives its readers by this much, so that a seek finds the length and
/// the outboard known, and the liars shut out.
const LINGER: Duration = Duration::from_secs(30);
/// Only so many linger, or each step would grow slower as a page reads a folder of small files.
pub const MAX_LINGERING: usize = 16;
/// A player whose buffer is full drops its request, and soon asks again for what was read
/// ahead or was on its way to it.
const SPARE: u64 = 12 << 20;
/// How often a body that waits tries for its bytes again.
const RETRY_EVERY: Duration = Duration::from_secs(2);
const REPORT_EVERY: Duration = Duration::from_millis(100);

pub struct Source {
    pub address: Address,
    /// Those of the address, or once its pin has been read those of the pin's data.
    mirrors: Vec<Mirror>,
    hash: Hash,
    opening: Option<Opening>,
    /// When it last had a request.
    asked_at: Duration,
    standings: Vec<Standing>,
    directory: Option<Rc<Directory>>,
    exchanges: Vec<Exchange>,
    blobs: Vec<Blob>,
    report: Report,
    report_at: Duration,
}

impl Source {
    /// It starts with what its `kin` knows of the mirrors and the directory.
    pub fn new(address: Address, kin: Option<&Self>) -> Self {
        let count = address.mirrors.len();
        let twin = kin.filter(|kin| kin.address.hash == address.hash);
        let mut source = Self {
            mirrors: address.mirrors.clone(),
            hash: address.hash,
            opening: None,
            asked_at: Duration::ZERO,
            standings: vec![Standing::default(); count],
            directory: twin.and_then(|twin| twin.directory.clone()),
            address,
            exchanges: Vec::new(),
            blobs: Vec::new(),
            report: Report::default(),
            report_at: Duration::ZERO,
        };
        if let Some(pin) = twin.and_then(Self::pin) {
            source.take_pin(pin.clone());
        }
        if let Some(kin) = kin.filter(|kin| twin.is_some() || kin.pin().is_none()) {
            source.standings.clone_from(&kin.standings);
        }
        source
    }

    /// Whether `address` was opened from the same folder or feed.
    pub fn is_kin(&self, address: &Address) -> bool {
        let ours = self.address.mirrors.iter();
        let theirs = address.mirrors.iter();
        self.address.nonce == address.nonce && ours.map(Mirror::base).eq(theirs.map(Mirror::base))
    }

    /// Takes a page's request for `member`. It may start a session, which gets the next of `ids`.
    pub fn accept(
        &mut self,
        now: Duration,
        request: Request,
        member: String,
        ids: &mut u64,
        effects: &mut Vec<Effect>,
    ) {
        self.asked_at = now;
        match self.address.pin.clone() {
            Some((location, expected)) if self.pin().is_none() => {
                *ids += 1;
                let start = || Opening::new(*ids, location, expected);
                self.opening.get_or_insert_with(start).waiting.push((request, member));
            }
            _ => self.answer(request, member, effects),
        }
    }

    fn answer(&mut self, request: Request, member: String, effects: &mut Vec<Effect>) {
        if let Some(stop) = self.misfit_with_pin() {
            return effects.push(Effect::failure(request.id, &stop));
        }
        let opened = &self.address.member;
        if opened.is_some() && self.directory.is_none() {
            return self.exchanges.push(Exchange::new(request, member, self.hash, None));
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
        let media_type = match self.address.media_type {
            Some(given) if is_opened => given,
            None if is_opened => MediaType::of_file(&self.address.name),
            _ => MediaType::of_file(&member),
        };
        let mut exchange = Exchange::new(request, member, hash, Some(media_type));
        exchange.extends = self.address.extends;
        self.exchanges.push(exchange);
    }

    pub fn pull(&mut self, id: u64) {
        self.exchanges.iter_mut().filter(|it| it.request.id == id).for_each(Exchange::pull);
    }

    pub fn cancel(&mut self, id: u64) {
        self.exchanges.retain(|exchange| exchange.request.id != id);
        if let Some(opening) = &mut self.opening {
            opening.waiting.retain(|(request, _)| request.id != id);
        }
        self.blobs.iter_mut().for_each(|blob| blob.session.close(ReaderId(id)));
    }

    pub fn has_session(&self, id: u64) -> bool {
        self.blobs.iter().any(|blob| blob.id == id)
            || self.opening.as_ref().is_some_and(|opening| opening.id == id)
    }

    pub fn reply(&mut self, now: Duration, (session, id): Upstream, reply: Reply) {
        if let Some(opening) = self.opening.as_mut().filter(|opening| opening.id == session) {
            return opening.reply(now, id, reply);
        }
        if let Some(blob) = self.blobs.iter_mut().find(|it| it.id == session) {
            blob.reply(now, id, reply);
        }
    }

    /// Does all that can be done now. It says when to run again, unless it is spent.
    pub fn run(
        &mut self,
        now: Duration,
        may_linger: bool,
        ids: &mut u64,
        effects: &mut Vec<Effect>,
    ) -> Option<Duration> {
        self.open_pin(now, effects);
        self.advance(now, ids, effects);
        while self.fetch(now, may_linger, effects) {
            self.advance(now, ids, effects);
        }
        let has_news = self.report != Report::default();
        let is_urgent = self.report.failure.is_some() || self.exchanges.is_empty();
        let report_at = (has_news && !is_urgent && now < self.report_at).then_some(self.report_at);
        if has_news && report_at.is_none() {
            let mut report = std::mem::take(&mut self.report);
            if self.pin().is_some() {
                report.mirrors = Some(self.mirrors.iter().map(Mirror::to_string).collect());
            }
            let key = self.address.key.clone();
            let nonce = self.address.nonce.clone();
            effects.push(Effect::Report { key, nonce, report });
            self.report_at = now + REPORT_EVERY;
        }
        let due = |blob: &Blob| blob.session.fetch.deadline().unwrap_or(blob.used_at + LINGER);
        let keeps_pin = self.pin().is_some() && may_linger && now < self.asked_at + LINGER;
        let pin_due = match &self.opening {
            Some(opening) => opening.deadline(),
            None if keeps_pin => Some(self.asked_at + LINGER),
            None => None,
        };
        let retries = self.exchanges.iter().filter_map(|it| it.retry_at.filter(|at| now < *at));
        self.blobs.iter().map(due).chain(report_at).chain(pin_due).chain(retries).min()
    }

    fn pin(&self) -> Option<&Arc<Pin>> {
        self.mirrors.first()?.pin()
    }

    /// Reads on in the pin, and when that has come answers the requests that wait for it.
    fn open_pin(&mut self, now: Duration, effects: &mut Vec<Effect>) {
        let Some(outcome) = self.opening.as_mut().and_then(|it| it.run(now, effects)) else {
            return;
        };
        let waiting = self.opening.take().map_or(Vec::new(), |opening| opening.waiting);
        match outcome {
            Ok(pin) => {
                self.take_pin(pin.into());
                for (request, member) in waiting {
                    self.answer(request, member, effects);
                }
            }
            Err(stop) => {
                effects.extend(waiting.iter().map(|(it, _)| Effect::failure(it.id, &stop)));
                self.report.failure = Some(stop);
            }
        }
    }

    fn take_pin(&mut self, pin: Arc<Pin>) {
        let Some((location, expected)) = &self.address.pin else { return };
        // A feed's other URLs are sites that have the pin, and not the data.
        let given = match expected {
            Expected::Content(_) => &self.address.mirrors[1..],
            Expected::File(_) => &[],
        };
        self.mirrors = pin.mirrors(location, given);
        self.hash = pin.hash();
        self.standings = self.mirrors.iter().map(Standing::of).collect();
        if self.directory.is_none() {
            self.directory = pin.directory().cloned().map(Rc::new);
        }
        if self.address.member.is_none() {
            self.address.name.clone_from(&pin.head().name);
        }
    }

    /// Why its pin cannot give what the page has opened, if it cannot.
    fn misfit_with_pin(&self) -> Option<Stop> {
        let (cause, why) = match (self.pin()?.directory(), &self.address.member) {
            (None, Some(_)) => (Cause::NotAFolder, "the pin is of one file, and not of a folder"),
            (Some(_), None) => (Cause::Other, "the pin is of a folder; use openFolder"),
            _ if self.mirrors.iter().all(Mirror::is_pin) => {
                (Cause::NotFound, "the pin names no place that a browser can read; add a mirror")
            }
            _ => return None,
        };
        Some(Stop::because(cause, why.into()))
    }

    /// The hash of `member`. A plain blob is the member with no name.
    fn find(&self, member: &str) -> Option<Hash> {
        match (&self.address.member, &self.directory) {
            (None, _) => member.is_empty().then_some(self.hash),
            (Some(_), directory) => Some(directory.as_ref()?.get(member)?.hash),
        }
    }

    /// Moves every exchange on as far as the verified bytes allow.
    fn advance(&mut self, now: Duration, ids: &mut u64, effects: &mut Vec<Effect>) {
        let mut waiting = Vec::new();
        while let Some(mut exchange) = self.exchanges.pop() {
            let blob = self.blob(&exchange, now, ids);
            if exchange.retry_at.is_some_and(|at| now < at) {
                waiting.push(exchange);
                continue;
            }
            let halt = exchange.advance(&mut blob.session, blob.has_failed, effects);
            if let (Err(failure), true) = (&halt, exchange.outlasts_failure()) {
                // A fetch fails for all of its readers, though only one may be at the damage.
                if exchange.is_past(failure.offset) {
                    self.exchanges.push(exchange);
                    continue;
                }
                if exchange.retry_at.is_none() {
                    self.report.failure = Some(blob.explain(failure));
                }
                exchange.retry_at = Some(now + RETRY_EVERY);
                waiting.push(exchange);
                continue;
            }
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
                    self.answer(exchange.request, exchange.member, effects);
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
                    let stop = blob.explain(&failure);
                    self.stop(&exchange, stop, effects);
                }
            }
        }
        waiting.reverse();
        self.exchanges = waiting;
    }

    /// The blob that `exchange` reads.
    fn blob(&mut self, exchange: &Exchange, now: Duration, ids: &mut u64) -> &mut Blob {
        let hash = exchange.hash;
        let index =
            self.blobs.iter().position(|it| it.identity.hash == hash).unwrap_or_else(|| {
                *ids += 1;
                self.blobs.push(Blob::new(
                    *ids,
                    self.identify(exchange),
                    &self.mirrors,
                    &self.standings,
                ));
                self.blobs.len() - 1
            });
        self.blobs[index].used_at = now;
        &mut self.blobs[index]
    }

    fn identify(&self, exchange: &Exchange) -> Identity {
        let is_member = exchange.hash != self.hash;
        Identity {
            hash: exchange.hash,
            path: if is_member { Some(exchange.member.clone()) } else { None },
            // A pin has shown by its head that the hash is a real one.
            is_vouched_for: is_member || self.address.is_signed || self.pin().is_some(),
        }
    }

    /// Runs the sessions. Says whether they brought anything that readers wait for.
    fn fetch(&mut self, now: Duration, may_linger: bool, effects: &mut Vec<Effect>) -> bool {
        let mut has_news = false;
        let mut crowd = self.blobs.len();
        for mut blob in std::mem::take(&mut self.blobs) {
            while let Some(action) = blob.session.poll(now) {
                has_news |=
                    matches!(action, Action::Length(_) | Action::Piece(..) | Action::Failed(_));
                effects.extend(Effect::of_action(blob.id, &action));
                blob.take(now, &action, &mut self.report);
                self.report_progress(blob.identity.hash, &action);
            }
            blob.report_silence(now, &mut self.report);
            blob.session.fetch.report(&mut self.standings);
            let is_read = self.exchanges.iter().any(|exchange| exchange.hash == blob.identity.hash);
            let lingers =
                blob.session.fetch.verified_len().is_some() && now < blob.used_at + LINGER;
            if is_read || (lingers && may_linger && crowd <= MAX_LINGERING) {
                self.blobs.push(blob);
            } else {
                crowd -= 1;
                blob.close(effects);
            }
        }
        has_news
    }

    /// Reports what `action` has verified of the blob `hash`, if that is the one that was opened.
    fn report_progress(&mut self, hash: Hash, action: &Action) {
        if self.find(self.address.member.as_deref().unwrap_or_default()) != Some(hash) {
            return;
        }
        match action {
            Action::Length(len) => self.report.size = Some(len.get()),
            Action::Piece(_, piece) => self.report.verified.extend([piece.range()]),
            _ => {}
        }
    }

    fn stop(&mut self, exchange: &Exchange, stop: Stop, effects: &mut Vec<Effect>) {
        let id = exchange.request.id;
        effects.push(match exchange.has_responded() {
            true => Effect::Break { id, failure: stop.clone() },
            false => Effect::failure(id, &stop),
        });
        self.report.failure = Some(stop);
    }
}
