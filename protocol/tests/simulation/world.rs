//! Simulated mirrors behind simulated links, and readers of a session, in simulated time.
//! The tests and the fuzzer share it.

use baostream_encoding::{Encoding, Hash, Params, Ranges, VerifiedLen};
use baostream_protocol::fetch::{
    Action, Failure, Fetch, Head, Next, Pace, Policy, ReaderId, Reply, Request, RequestId, Session,
    Standing,
};
use baostream_protocol::{ContentRange, SliceQuery};
use bytes::Bytes;
use std::collections::HashMap;
use std::{ops::Range, time::Duration};

pub const MIB: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conduct {
    Honest,
    WrongData,
    WrongTree,
    /// Sends wrong data unless it is asked to bypass its cache.
    StaleCache,
    /// Redirects to four hosts in turn, of which one has wrong data and a wrong tree.
    Rotates,
    NoOutboard,
    Stalls,
    Down,
    /// Refuses connections for the first 1.6 s.
    Late,
    /// Answers 429 with `Retry-After: 7` until seven seconds have passed.
    Busy,
    /// Answers 503 while it has another request.
    OneAtATime,
    /// Answers 429 while it has six others.
    SixAtATime,
    /// Never answers a request that comes while it has another.
    DeafWhileBusy,
    /// Drops each connection after 100,000 bytes.
    Cuts,
}

/// What a mirror makes of a request for ranges.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// It is our server.
    Slices,
    /// It sends them all, as nginx does.
    Multipart,
    /// It sends the whole file if there are several, as a bucket does.
    Single,
    /// It sends at most 50,000 bytes of the first.
    Sparing,
    Ignoring,
}

#[derive(Debug, Clone, Copy)]
pub struct Link {
    pub conduct: Conduct,
    pub kind: Kind,
    /// Bytes per second, shared by its connections.
    pub rate: u64,
    pub latency_ms: u64,
    pub flow: Flow,
}

/// What limits one connection, beside its share of the link.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flow {
    Clean,
    /// The host gives each so many bytes per second.
    Capped(u64),
    /// Packet loss holds each to about so many, now more and now fewer.
    Lossy(u64),
}

pub struct World {
    pub session: Session,
    pub now: Duration,
    /// Every request so far.
    pub requests: Vec<Request>,
    /// Who was reported for wrong bytes, and whether that was proved.
    pub reports: Vec<(usize, bool)>,
    /// How many responses were open at each request.
    pub crowds: Vec<(Duration, usize)>,
    /// How many requests were refused for that.
    pub refusals: usize,
    blob: Bytes,
    outboard: Bytes,
    hash: Hash,
    links: Vec<Link>,
    free_at: Vec<Duration>,
    /// The open responses: their mirror, what is left of them, and how much has been sent.
    bodies: HashMap<RequestId, (usize, Bytes, usize)>,
    replies: Vec<(Duration, RequestId, Reply)>,
    last_reader: u64,
}

/// How a reader fared, in seconds since it began.
#[derive(Debug, Clone, Default)]
pub struct Read {
    pub first_byte: f64,
    pub seconds: f64,
    pub failure: Option<Failure>,
}

impl World {
    pub fn new(len: u64, links: &[Link], policy: Policy) -> Self {
        let mut blob = vec![0; len as usize];
        baostream_encoding::Mode::PLAIN.hasher().finalize_xof().fill(&mut blob);
        let (outboard, root) = Params::default().outboard(&blob);
        let mirror = |link: &Link| {
            let url =
                if link.kind == Kind::Slices { "http://mirror/" } else { "http://mirror/file" };
            (url.parse().unwrap(), Standing::default())
        };
        Self {
            session: Session::new(Fetch::new(root.hash(), None, links.iter().map(mirror), policy)),
            now: Duration::ZERO,
            requests: Vec::new(),
            reports: Vec::new(),
            crowds: Vec::new(),
            refusals: 0,
            blob: blob.into(),
            outboard: outboard.into(),
            hash: root.hash(),
            links: links.to_vec(),
            free_at: vec![Duration::ZERO; links.len()],
            bodies: HashMap::new(),
            replies: Vec::new(),
            last_reader: 0,
        }
    }

    /// Runs readers side by side to their ends, and checks that each gets the right bytes,
    /// once, and in order if that is its pace.
    pub fn read(&mut self, readers: &[(Ranges, Pace)]) -> Vec<Read> {
        let (start, mut reads, mut open) = (self.now, vec![Read::default(); readers.len()], vec![]);
        for (index, (ranges, pace)) in readers.iter().enumerate() {
            self.last_reader += 1;
            self.session.open(ReaderId(self.last_reader), ranges.clone(), *pace);
            let lacking: Ranges = ranges.within(0..self.blob.len() as u64).collect();
            open.push((index, ReaderId(self.last_reader), lacking, *pace));
        }
        while !open.is_empty() {
            let seconds = (self.now - start).as_secs_f64();
            assert!(seconds < 5000.0, "it hangs: {:?}", self.links);
            open.retain_mut(|(index, id, lacking, pace)| {
                let read = &mut reads[*index];
                loop {
                    match self.session.take(*id) {
                        Next::Piece(piece, range) => {
                            let all = piece.range().start as usize..piece.range().end as usize;
                            assert!(piece.verify(self.hash).unwrap() == self.blob[all]);
                            assert_eq!(lacking.within(range.clone()).next(), Some(range.clone()));
                            assert!(
                                *pace == Pace::AnyOrder
                                    || lacking.within(0..range.start).count() == 0
                            );
                            lacking.remove(range);
                            read.first_byte =
                                if read.first_byte > 0.0 { read.first_byte } else { seconds };
                            continue;
                        }
                        Next::Pending => return true,
                        Next::Done => assert!(lacking.is_empty()),
                        Next::Failed(failure) => read.failure = Some(failure),
                        Next::Elsewhere(_) => unreachable!("there is no cache"),
                    }
                    read.seconds = seconds;
                    self.session.close(*id);
                    return false;
                }
            });
            if !self.act() && !open.is_empty() {
                self.wait();
            }
        }
        reads
    }

    /// Lets time pass with no reader taking anything, until the session is idle.
    pub fn settle(&mut self) {
        while self.act() || self.session.fetch.deadline().is_some_and(|_| (self.wait(), true).1) {}
    }

    pub fn standings(&mut self) -> Vec<Standing> {
        let mut standings = vec![Standing::default(); self.links.len()];
        self.session.fetch.report(&mut standings);
        standings
    }

    /// Carries out the session's actions, and says whether readers have news.
    fn act(&mut self) -> bool {
        let mut has_news = false;
        while let Some(action) = self.session.poll(self.now) {
            match action {
                Action::Send(request) => self.answer(request),
                Action::Read(id) => self.send_part(id),
                Action::Close(id) => {
                    self.bodies.remove(&id);
                    self.replies.retain(|reply| reply.1 != id);
                }
                Action::Fault { mirror, fault, is_proved, .. } if fault.failed_verification() => {
                    self.reports.push((mirror, is_proved));
                }
                _ => has_news = true,
            }
        }
        has_news
    }

    fn wait(&mut self) {
        let deadline = self.session.fetch.deadline();
        let deadline =
            deadline.unwrap_or_else(|| panic!("a reader is left waiting: {:?}", self.links));
        let next = (0..self.replies.len()).min_by_key(|index| self.replies[*index].0);
        match next.filter(|index| self.replies[*index].0 <= deadline) {
            Some(index) => {
                let (at, id, reply) = self.replies.remove(index);
                self.now = self.now.max(at);
                self.session.fetch.reply(self.now, id, reply);
            }
            None => self.now = deadline,
        }
    }

    fn answer(&mut self, request: Request) {
        let link = self.links[request.mirror];
        let is_same = |it: &&Request| {
            it.mirror == request.mirror
                && it.url.path() == request.url.path()
                && it.url.host() == request.url.host()
        };
        let turn = self.requests.iter().filter(is_same).count();
        self.requests.push(request.clone());
        let at = self.now + Duration::from_millis(link.latency_ms);
        let (mut url, mut headers) = (request.url.clone(), HashMap::new());
        if link.conduct == Conduct::Rotates && url.host_str() == Some("mirror") {
            url.set_host(Some(&format!("host{}", turn % 4))).unwrap();
        }
        let (is_tree, is_slice) =
            (url.path().ends_with(".obao"), url.path().starts_with("/slices"));
        let lies = match link.conduct {
            Conduct::WrongData => !is_tree,
            Conduct::WrongTree => is_tree || is_slice,
            Conduct::StaleCache => !request.fresh,
            _ => url.host_str() == Some("host0"),
        };
        let others = self.bodies.values().filter(|body| body.0 == request.mirror).count();
        self.crowds.push((self.now, others + 1));
        let is_crowded = match link.conduct {
            Conduct::OneAtATime | Conduct::DeafWhileBusy => others >= 1,
            Conduct::SixAtATime => others >= 6,
            _ => false,
        };
        self.refusals += usize::from(is_crowded);
        let (status, body) = match link.conduct {
            Conduct::Down | Conduct::Late
                if link.conduct == Conduct::Down || self.now.as_millis() < 1600 =>
            {
                return self.replies.push((at, request.id, Reply::Failed("refused".into())));
            }
            Conduct::Busy if self.now.as_secs() < 7 => {
                headers.insert("retry-after", "7".into());
                (429, Bytes::new())
            }
            Conduct::OneAtATime if is_crowded => (503, Bytes::new()),
            Conduct::SixAtATime if is_crowded => (429, Bytes::new()),
            Conduct::DeafWhileBusy if is_crowded => return,
            Conduct::NoOutboard if is_tree || is_slice => (404, Bytes::new()),
            _ if is_slice => {
                let query = SliceQuery::parse(url.query().unwrap(), 64).unwrap();
                let (len, mut slice) =
                    (VerifiedLen::from_record(self.blob.len() as u64), Vec::new());
                let encoding =
                    Encoding::outboard(Params::default(), &self.blob[..], &self.outboard[..]);
                encoding.unwrap().slice(&query.ranges(len), query.group(), &mut slice).unwrap();
                headers.insert("content-type", SliceQuery::MEDIA_TYPE.into());
                (200, spoil(slice.into(), 0, lies))
            }
            _ => {
                let file = if is_tree { &self.outboard } else { &self.blob };
                ranges_of(file, &request.ranges, link.kind, lies, &mut headers)
            }
        };
        headers.insert("content-length", body.len().to_string());
        headers.extend((link.conduct == Conduct::StaleCache).then(|| ("age", "9".into())));
        if link.kind == Kind::Single {
            headers.insert("x-amz-request-id", turn.to_string());
        }
        if !is_crowded {
            self.bodies.insert(request.id, (request.mirror, body, 0));
        }
        let redirect = (url != request.url).then_some(url);
        let head = Head::new(status, redirect, |name| headers.get(name).cloned());
        self.replies.push((at, request.id, Reply::Head(head)));
    }

    fn send_part(&mut self, id: RequestId) {
        let (mirror, body, sent) = self.bodies.get_mut(&id).unwrap();
        let (link, free_at) = (self.links[*mirror], &mut self.free_at[*mirror]);
        let own_rate = match link.flow {
            Flow::Clean => f64::INFINITY,
            Flow::Capped(rate) => rate as f64,
            Flow::Lossy(rate) => {
                let luck = (id.0 * 31 + *sent as u64 / MIB * 17) % 13;
                rate as f64 * (0.5 + luck as f64 / 10.0)
            }
        };
        let size = (own_rate.min(link.rate as f64) as usize / 50).min(32_768);
        let part = body.split_to(body.len().min(size));
        *sent += part.len();
        let sending = Duration::from_secs_f64(part.len() as f64 / link.rate as f64);
        *free_at = self.now.max(*free_at) + sending;
        let alone = Duration::from_secs_f64(part.len() as f64 / own_rate);
        let arrives_at = (*free_at).max(self.now + alone);
        let reply = match link.conduct {
            Conduct::Stalls => return,
            Conduct::Cuts if *sent > 100_000 => Reply::Failed("reset".into()),
            _ if part.is_empty() => Reply::End,
            _ => Reply::Body(part),
        };
        self.replies.push((arrives_at, id, reply));
    }
}

fn ranges_of(
    file: &Bytes,
    asked: &Ranges,
    kind: Kind,
    lies: bool,
    headers: &mut HashMap<&str, String>,
) -> (u16, Bytes) {
    let size = file.len() as u64;
    let cut = |range: &Range<u64>| {
        let header = ContentRange { range: Some(range.clone()), size: Some(size) };
        (header, spoil(file.slice(range.start as usize..range.end as usize), range.start, lies))
    };
    let mut ranges: Vec<_> = asked.within(0..size).collect();
    if let (Kind::Sparing, Some(first)) = (kind, ranges.first()) {
        ranges = std::iter::once(first.start..first.end.min(first.start + 50_000)).collect();
    }
    match (kind, &ranges[..]) {
        (Kind::Ignoring, _) | (_, []) | (Kind::Single, [_, _, ..]) => {
            (200, spoil(file.clone(), 0, lies))
        }
        (_, [range]) => {
            let (header, bytes) = cut(range);
            headers.insert("content-range", header.to_string());
            (206, bytes)
        }
        _ => {
            headers.insert("content-type", "multipart/byteranges; boundary=B".into());
            let parts = ranges.iter().map(cut).flat_map(|(header, bytes)| {
                [format!("\r\n--B\r\nContent-Range: {header}\r\n\r\n").into(), bytes]
            });
            (206, parts.chain(["\r\n--B--\r\n".into()]).collect::<Vec<_>>().concat().into())
        }
    }
}

/// Changes every 32nd byte after the length, of bytes that are at `start` of their file.
fn spoil(bytes: Bytes, start: u64, lies: bool) -> Bytes {
    if !lies {
        return bytes;
    }
    let change = |(byte, offset): (&u8, u64)| byte ^ u8::from(offset % 32 == 8);
    bytes.iter().zip(start..).map(change).collect()
}
