//! Simulated mirrors of a file that has no proof, and the connections to them.

use super::net::{Path, STEP, shares};
use baostream_protocol::ContentRange;
use baostream_protocol::fetch::{Head, Reply, Request, RequestId};
use bytes::Bytes;
use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

pub const LEN: usize = 6_000_000;
const DOWNLINK: u64 = 25_000_000;

pub static RIGHT: LazyLock<Bytes> = LazyLock::new(|| (0..LEN).map(|at| (at % 251) as u8).collect());
pub static WRONG: LazyLock<Bytes> = LazyLock::new(|| vec![255; 5 * LEN].into());
static DAMAGED: LazyLock<Bytes> = LazyLock::new(|| {
    let mut file = RIGHT.to_vec();
    file.iter_mut().skip(700_000).step_by(900_000).for_each(|byte| *byte ^= 1);
    file.into()
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conduct {
    Honest,
    /// Drops each connection after 400,000 bytes.
    Cuts,
    /// Answers 503 to every request for a range.
    RefusesRanges,
    IgnoresRanges,
    /// Answers 429 while it is sending another response.
    OneConnection,
    /// Ignores ranges, and does not say how long the file is.
    Sizeless,
    /// Redirects to a host with a wrong file, and from its fourth request on to a sound one.
    Rotates,
    /// Has a wrong file for its first request, and then the right one. That is enough only if the
    /// change is seen before the wrong file is whole.
    Changes,
    /// Answers 410 to all but its first request.
    OneUse,
    /// Sends a part of the right file, and is down from then on.
    Dies,
    Down,
    Stalls,
    Missing,
    /// Has a few wrong bytes.
    Damaged,
    WrongFile,
    /// Has a wrong file of another size.
    OtherSize,
    /// Sends a part of a wrong file, and is down from then on.
    LiesAndDies,
    Page,
    /// Has more than the disk has room for, and says so.
    Huge,
    /// Does not say so.
    Endless,
}

#[derive(Debug, Clone, Copy)]
pub struct Host {
    pub conduct: Conduct,
    pub path: Path,
}

/// The hosts, and their open responses.
pub struct Network {
    hosts: Vec<Host>,
    open: Vec<Response>,
    pub now: Duration,
    /// How many requests each has had, and how many bytes all have sent.
    pub requests: Vec<usize>,
    pub received: usize,
}

struct Response {
    id: RequestId,
    mirror: usize,
    head: Option<(Duration, Reply)>,
    /// What is left of the body, and what follows that.
    rest: Bytes,
    ending: Option<Reply>,
    is_read: bool,
}

impl Conduct {
    pub fn is_enough(self) -> bool {
        use Conduct::*;
        matches!(
            self,
            Honest | Cuts | RefusesRanges | IgnoresRanges | OneConnection | Sizeless | Rotates
        )
    }

    pub fn may_lie(self) -> bool {
        use Conduct::*;
        matches!(
            self,
            Rotates
                | Changes
                | Damaged
                | WrongFile
                | OtherSize
                | LiesAndDies
                | Page
                | Huge
                | Endless
        )
    }

    /// The file behind its response number `turn`.
    fn file(self, turn: usize) -> Bytes {
        match (self, turn) {
            (Self::WrongFile | Self::LiesAndDies, _)
            | (Self::Rotates, ..3)
            | (Self::Changes, 0) => WRONG.slice(..LEN),
            (Self::Damaged, _) => DAMAGED.clone(),
            (Self::OtherSize, _) => WRONG.slice(..LEN - 5000),
            (Self::Huge | Self::Endless, _) => WRONG.clone(),
            (Self::Page, _) => Bytes::from_static(b"<!DOCTYPE html>"),
            _ => RIGHT.clone(),
        }
    }
}

impl Network {
    pub fn new(hosts: &[Host]) -> Self {
        Self {
            hosts: hosts.into(),
            open: Vec::new(),
            now: Duration::ZERO,
            requests: vec![0; hosts.len()],
            received: 0,
        }
    }

    pub fn send(&mut self, request: &Request) {
        let mirror = request.mirror;
        let (reply, mut rest) = self.answer(request);
        self.requests[mirror] += 1;
        let reset = Some(Reply::Failed("reset".into()));
        let (most, ending) = match self.hosts[mirror].conduct {
            Conduct::Cuts => (400_000, reset),
            Conduct::Dies | Conduct::LiesAndDies => (200_000, reset),
            Conduct::Stalls => (0, None),
            _ => (usize::MAX, None),
        };
        let ending = if rest.len() > most { ending } else { Some(Reply::End) };
        rest.truncate(most);
        let head = Some((self.now + self.hosts[mirror].path.latency(), reply));
        self.open.push(Response { id: request.id, mirror, head, rest, ending, is_read: false });
    }

    pub fn read(&mut self, id: RequestId) {
        if let Some(response) = self.open.iter_mut().find(|it| it.id == id) {
            response.is_read = true;
        }
    }

    pub fn close(&mut self, id: RequestId) {
        self.open.retain(|response| response.id != id);
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }

    /// Lets one step of time pass, and gives what has come in it.
    pub fn step(&mut self) -> Vec<(RequestId, Reply)> {
        self.now += STEP;
        let is_flowing = |it: &Response| it.is_read && !it.rest.is_empty();
        let flowing =
            Vec::from_iter(self.open.iter().filter(|it| is_flowing(it)).map(|it| it.mirror));
        let paths = Vec::from_iter(self.hosts.iter().map(|host| host.path));
        let mut shares = shares(&flowing, &paths, DOWNLINK).into_iter();
        let mut replies = Vec::new();
        for response in &mut self.open {
            let reply = if is_flowing(response) {
                let count = response.rest.len().min(shares.next().unwrap() as usize);
                self.received += count;
                Some(Reply::Body(response.rest.split_to(count)))
            } else if response.is_read {
                response.ending.take()
            } else {
                response.head.take_if(|(at, _)| *at <= self.now).map(|(_, reply)| reply)
            };
            if let Some(reply) = reply {
                response.is_read = false;
                replies.push((response.id, reply));
            }
        }
        replies
    }

    fn answer(&self, request: &Request) -> (Reply, Bytes) {
        use Conduct::*;
        let conduct = self.hosts[request.mirror].conduct;
        let turn = self.requests[request.mirror];
        let is_busy = self.open.iter().any(|it| it.mirror == request.mirror && !it.rest.is_empty());
        let file = conduct.file(turn);
        let size = file.len() as u64;
        let mut headers = HashMap::new();
        let (status, body) = match (conduct, turn, request.ranges.iter().next()) {
            (Down, ..) | (Dies | LiesAndDies, 1.., _) => {
                return (Reply::Failed("refused".into()), Bytes::new());
            }
            (Missing, ..) => (404, Bytes::new()),
            (OneUse, 1.., _) => (410, Bytes::new()),
            (OneConnection, ..) if is_busy => (429, Bytes::new()),
            (IgnoresRanges | Sizeless | Endless | Page, ..) | (.., None) => (200, file),
            (RefusesRanges, ..) => (503, Bytes::new()),
            (.., Some(range)) if range.start >= size => {
                headers.insert("content-range", format!("bytes */{size}"));
                (416, Bytes::new())
            }
            (.., Some(range)) => {
                let range = range.start..range.end.min(size);
                let body = file.slice(range.start as usize..range.end as usize);
                let sent = ContentRange { range: Some(range), size: Some(size) };
                headers.insert("content-range", sent.to_string());
                (206, body)
            }
        };
        if !matches!(conduct, Sizeless | Endless) {
            headers.insert("content-length", body.len().to_string());
        }
        if conduct == Changes {
            headers.insert("etag", turn.min(1).to_string());
        }
        let redirect = match (conduct, turn) {
            (Rotates, ..3) => "http://wrong/file".parse().ok(),
            (Rotates, _) => "http://sound/file".parse().ok(),
            _ => None,
        };
        (Reply::Head(Head::new(status, redirect, |name| headers.get(name).cloned())), body)
    }
}
