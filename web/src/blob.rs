//! A blob that is being read, or was a moment ago: its session, and what its mirrors have shown.

use crate::cause::Blame;
use crate::message::Effect;
use crate::report::{Deed, Report, Stop};
use crate::sight::{Asked, Sight, Subject};
use baostream_encoding::Hash;
use baostream_protocol::Mirror;
use baostream_protocol::fetch::{
    Action, Failure, Fault, Fetch, Policy, Reply, RequestId, Session, Standing,
};
use std::{collections::BTreeMap, time::Duration};

/// The page is told of a mirror that has kept a request waiting for so long. The request goes on
/// until the fetch's own timeout, since the mirror may only be slow.
const SILENCE: Duration = Duration::from_secs(4);

/// Which blob it is.
pub struct Identity {
    pub hash: Hash,
    /// Its path, if it is a file of a directory.
    pub path: Option<String>,
    /// Whether the hash is from a verified directory, feed or pin.
    pub is_vouched_for: bool,
}

pub struct Blob {
    /// The number of its session.
    pub id: u64,
    pub identity: Identity,
    pub session: Session,
    /// When it last had a reader.
    pub used_at: Duration,
    /// The fetch has failed, and nothing has arrived since.
    pub has_failed: bool,
    mirrors: Vec<Watched>,
    requests: BTreeMap<u64, OpenRequest>,
}

struct Watched {
    mirror: Mirror,
    sight: Sight,
    /// When it last sent anything, or `None` once its silence has been reported.
    heard_at: Option<Duration>,
}

struct OpenRequest {
    mirror: usize,
    asked: Asked,
    /// Since when the mirror has owed the next reply, if it owes one.
    awaited_since: Option<Duration>,
}

impl Blob {
    pub fn new(id: u64, identity: Identity, mirrors: &[Mirror], standings: &[Standing]) -> Self {
        let mut policy = Policy::default();
        policy.is_browser = true;
        let known = mirrors.iter().cloned().zip(standings.iter().cloned());
        let watch = |mirror: &Mirror| Watched {
            mirror: mirror.for_blob(identity.hash, None),
            sight: Sight::default(),
            heard_at: Some(Duration::ZERO),
        };
        Self {
            id,
            session: Session::new(Fetch::new(identity.hash, None, known, policy)),
            mirrors: mirrors.iter().map(watch).collect(),
            identity,
            used_at: Duration::ZERO,
            has_failed: false,
            requests: BTreeMap::new(),
        }
    }

    pub fn reply(&mut self, now: Duration, id: u64, reply: Reply) {
        if let Some(request) = self.requests.get_mut(&id) {
            request.awaited_since = None;
            let watched = &mut self.mirrors[request.mirror];
            watched.heard_at = Some(now);
            if let Reply::Head(head) = &reply {
                watched.sight.note(request.asked, head);
            }
        }
        self.session.fetch.reply(now, RequestId(id), reply);
    }

    /// Keeps track of the requests, and reports what the mirrors have done.
    pub fn take(&mut self, now: Duration, action: &Action, report: &mut Report) {
        match action {
            Action::Send(request) => {
                let file = self.mirrors[request.mirror].mirror.data_url(self.identity.hash);
                let asked = Asked::of(request, request.url == file);
                let open = OpenRequest { mirror: request.mirror, asked, awaited_since: Some(now) };
                self.requests.insert(request.id.0, open);
            }
            Action::Read(id) => {
                if let Some(request) = self.requests.get_mut(&id.0) {
                    request.awaited_since = Some(now);
                }
            }
            Action::Close(id) => _ = self.requests.remove(&id.0),
            Action::Piece(mirror, piece) => {
                let range = piece.range();
                report.supplied(*mirror, range.end - range.start);
                self.has_failed = false;
            }
            Action::Fault { mirror, fault, is_proved, .. } => {
                report.deeds.push(self.deed(*mirror, fault, *is_proved));
            }
            Action::Failed(failure) => {
                self.has_failed = true;
                for (mirror, fault) in faults_of(failure) {
                    report.deeds.push(self.deed(mirror, fault, true));
                }
            }
            _ => {}
        }
    }

    /// Reports each mirror that owes a reply and has gone silent.
    pub fn report_silence(&mut self, now: Duration, report: &mut Report) {
        for request in self.requests.values() {
            let heard_at = self.mirrors[request.mirror].heard_at;
            let (Some(asked_at), Some(heard_at)) = (request.awaited_since, heard_at) else {
                continue;
            };
            if now >= asked_at.max(heard_at) + SILENCE {
                self.mirrors[request.mirror].heard_at = None;
                report.deeds.push(self.deed(request.mirror, &Fault::Stalled, false));
            }
        }
    }

    /// What the page is told when `failure` stops a read.
    pub fn explain(&self, failure: &Failure) -> Stop {
        let mut blames = Vec::new();
        let mut is_tampered = false;
        for (mirror, fault) in faults_of(failure) {
            let blame = self.blame(mirror, fault);
            is_tampered |= blame.is_tampering(fault);
            blames.push(blame);
        }
        Stop::at(self.identity.path.clone(), failure.offset, is_tampered, blames)
    }

    /// Drops its requests.
    pub fn close(self, effects: &mut Vec<Effect>) {
        for id in self.requests.keys() {
            effects.push(Effect::Close { upstream: (self.id, *id) });
        }
    }

    fn deed(&self, mirror: usize, fault: &Fault, is_proved: bool) -> Deed {
        let blame = self.blame(mirror, fault);
        let tampered = blame.is_tampering(fault);
        let proved = is_proved && self.mirrors[mirror].sight.is_lie(fault, blame.cause);
        Deed::Fault { mirror, blame, tampered, proved }
    }

    fn blame(&self, mirror: usize, fault: &Fault) -> Blame {
        let subject = Subject {
            path: self.identity.path.as_deref(),
            is_vouched_for: self.identity.is_vouched_for,
            is_sized: self.session.fetch.verified_len().is_some(),
        };
        let Watched { mirror, sight, .. } = &self.mirrors[mirror];
        sight.blame(mirror, fault, subject)
    }
}

/// Each mirror's fault, but for a pin that has done no wrong.
fn faults_of(failure: &Failure) -> impl Iterator<Item = (usize, &Fault)> {
    failure.faults.iter().enumerate().filter(|(_, fault)| **fault != Fault::OnlyProofs)
}
