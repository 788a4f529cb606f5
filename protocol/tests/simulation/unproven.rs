//! A file without a proof, from simulated mirrors onto a simulated disk, in simulated time. The
//! tests and the fuzzer share it.

use baostream_protocol::ContentRange;
use baostream_protocol::fetch::{
    Action, Fault, Fetch, Head, Policy, Reply, Request, Session, Standing,
};
use baostream_protocol::unproven::{Miss, Start, Step, Unproven};
use baostream_protocol::{Mirror, Url};
use bytes::Bytes;
use std::collections::HashMap;
use std::time::Duration;

const LEN: usize = 100_000;
/// The disk has room for this much.
const ROOM: usize = 2 * LEN + 5000;
const PART: usize = 10_000;
/// How long a head or a part of a body takes.
const DELAY: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Conduct {
    Honest,
    /// Drops each connection after 30,000 bytes.
    Cuts,
    /// Answers 503 to every request for a range.
    RefusesRanges,
    IgnoresRanges,
    /// Redirects to three hosts in turn, of which the first two have a wrong file.
    Rotates,
    /// Sends half of the right file, and is down from then on.
    Dies,
    Down,
    Stalls,
    Missing,
    WrongFile,
    /// Sends half of a wrong file, and is down from then on.
    LiesAndDies,
    Page,
    /// Sends more than the disk has room for, and does not say how much.
    Endless,
}

/// What a partial file holds.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Partial {
    Empty,
    Right(usize),
    Wrong(usize),
}

#[derive(Debug, Clone)]
struct Scenario {
    mirrors: Vec<Conduct>,
    output: Partial,
    foreign: Partial,
    knows_size: bool,
}

struct World<'a> {
    scenario: &'a Scenario,
    plan: Unproven,
    right: Vec<u8>,
    output: Vec<u8>,
    now: Duration,
    /// How many requests each mirror has had, and how many bytes all have sent.
    requests: Vec<usize>,
    received: usize,
    blamed: Vec<(usize, Fault)>,
    shunned: Vec<Url>,
}

/// An open response: what is left of it, and what follows that.
struct Body {
    rest: Bytes,
    ending: Option<Reply>,
}

impl Conduct {
    fn is_enough(self) -> bool {
        use Conduct::*;
        matches!(self, Honest | Cuts | RefusesRanges | IgnoresRanges | Rotates)
    }
}

impl Partial {
    fn bytes(self) -> Vec<u8> {
        match self {
            Self::Empty => Vec::new(),
            Self::Right(len) => (0..len).map(|offset| (offset % 251) as u8).collect(),
            Self::Wrong(len) => vec![255; len],
        }
    }
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let output = scenario.output.bytes();
        let limit = if scenario.knows_size { Some(LEN as u64) } else { None };
        let mut plan = Unproven::new(scenario.mirrors.len(), None, limit, output.len() as u64);
        if let Partial::Right(len) | Partial::Wrong(len) = scenario.foreign {
            plan.offer_foreign(len as u64);
        }
        Self {
            scenario,
            plan,
            right: Partial::Right(LEN).bytes(),
            output,
            now: Duration::ZERO,
            requests: vec![0; scenario.mirrors.len()],
            received: 0,
            blamed: Vec::new(),
            shunned: Vec::new(),
        }
    }

    /// Takes the steps, and says whether the output has become the right file.
    fn run(&mut self) -> bool {
        for _ in 0..200 {
            match self.plan.step() {
                Step::Fetch(mirror, start) => match self.attempt(mirror, start) {
                    Ok(()) => return true,
                    Err(miss) => self.plan.missed(miss, self.output.len() as u64),
                },
                Step::Truncate(len) => self.output.truncate(len as usize),
                Step::Shun(host, _) => self.shunned.push(host),
                Step::Blame(mirror, fault) => self.blamed.push((mirror, fault)),
                Step::Failed(failure) => {
                    assert_eq!(failure.faults.len(), self.scenario.mirrors.len());
                    return false;
                }
                Step::Abort => return false,
            }
        }
        panic!("it does not end: {:?}", self.scenario);
    }

    fn attempt(&mut self, mirror: usize, start: Start) -> Result<(), Miss> {
        let mut file = match start {
            Start::Output(len) => {
                assert_eq!(self.output.len() as u64, len);
                std::mem::take(&mut self.output)
            }
            Start::Foreign(_) => {
                assert!(self.output.is_empty());
                self.scenario.foreign.bytes()
            }
            Start::Scratch => Vec::new(),
        };
        let result = match self.append(mirror, &mut file) {
            Ok(_) if file == self.right => Ok(()),
            Ok(host) => Err(Miss::Wrong(Unproven::diagnose(&file[..file.len().min(512)]), host)),
            Err(miss) => Err(miss),
        };
        if start != Start::Scratch || result.is_ok() {
            self.output = file;
        }
        result
    }

    /// Appends the rest of the mirror's file, and gives the other host that sent it.
    fn append(&mut self, mirror: usize, file: &mut Vec<u8>) -> Result<Option<Url>, Miss> {
        let url: Url = "http://mirror/file".parse().unwrap();
        let known = (url.as_str().parse::<Mirror>().unwrap(), Standing::default());
        let mirrors = vec![known; self.scenario.mirrors.len()];
        let mut session =
            Session::new(Fetch::new([0; 32].into(), None, mirrors, Policy::default()));
        session.fetch.want_unproven(mirror, url.clone(), (file.len() as u64..u64::MAX).into());
        let mut head = Head::default();
        let mut body = Body { rest: Bytes::new(), ending: None };
        loop {
            assert!(self.now.as_secs() < 5000, "it hangs: {:?}", self.scenario);
            match session.poll(self.now) {
                Some(Action::Send(request)) => {
                    self.now += DELAY;
                    let reply = self.answer(&request, &mut body);
                    session.fetch.reply(self.now, request.id, reply);
                }
                Some(Action::Read(id)) if !body.rest.is_empty() => {
                    self.now += DELAY;
                    let part = body.rest.split_to(body.rest.len().min(PART));
                    self.received += part.len();
                    session.fetch.reply(self.now, id, Reply::Body(part));
                }
                Some(Action::Read(id)) => {
                    if let Some(ending) = body.ending.take() {
                        session.fetch.reply(self.now, id, ending);
                    }
                }
                Some(Action::Begun(begun)) => {
                    head = begun;
                    self.plan.check_host(&url, &head)?;
                }
                Some(Action::Unverified(offset, bytes)) => {
                    assert_eq!(offset, file.len() as u64);
                    self.plan.check_size(&url, &head, offset + bytes.len() as u64)?;
                    if self.output.len() + file.len() + bytes.len() > ROOM {
                        return Err(Miss::NoRoom(offset));
                    }
                    file.extend_from_slice(&bytes);
                }
                Some(Action::Failed(mut failure)) => {
                    return Err(Miss::Failed(failure.faults.swap_remove(mirror)));
                }
                Some(_) => {}
                None => match session.fetch.deadline() {
                    Some(deadline) => self.now = deadline,
                    None => return Ok(head.other_host(&url).cloned()),
                },
            }
        }
    }

    fn answer(&mut self, request: &Request, body: &mut Body) -> Reply {
        let conduct = self.scenario.mirrors[request.mirror];
        let turn = self.requests[request.mirror];
        self.requests[request.mirror] += 1;
        let mut redirect = None;
        if conduct == Conduct::Rotates {
            redirect = format!("http://host{}/file", turn % 3).parse().ok();
        }
        let file = match conduct {
            Conduct::Down => return Reply::Failed("refused".into()),
            Conduct::Dies | Conduct::LiesAndDies if turn > 0 => {
                return Reply::Failed("refused".into());
            }
            Conduct::WrongFile | Conduct::LiesAndDies => Partial::Wrong(LEN).bytes(),
            Conduct::Rotates if turn % 3 < 2 => Partial::Wrong(LEN).bytes(),
            Conduct::Endless => Partial::Wrong(2 * ROOM).bytes(),
            Conduct::Page => b"<!DOCTYPE html>".to_vec(),
            _ => self.right.clone(),
        };
        let size = file.len() as u64;
        let mut headers = HashMap::new();
        let (status, start) = match (conduct, request.ranges.iter().next()) {
            (Conduct::Missing, _) => (404, size),
            (Conduct::IgnoresRanges | Conduct::Endless, _) | (_, None) => (200, 0),
            (Conduct::RefusesRanges, _) => (503, size),
            (_, Some(range)) if range.start >= size => (416, size),
            (_, Some(range)) => {
                let sent = ContentRange { range: Some(range.start..size), size: Some(size) };
                headers.insert("content-range", sent.to_string());
                (206, range.start)
            }
        };
        if conduct != Conduct::Endless {
            headers.insert("content-length", (size - start).to_string());
        }
        *body = Body { rest: Bytes::from(file).slice(start as usize..), ending: Some(Reply::End) };
        let (most, ending) = match conduct {
            Conduct::Cuts => (30_000, Some(Reply::Failed("reset".into()))),
            Conduct::Dies | Conduct::LiesAndDies => (LEN / 2, Some(Reply::Failed("reset".into()))),
            Conduct::Stalls => (0, None),
            _ => (usize::MAX, None),
        };
        if body.rest.len() > most {
            body.rest.truncate(most);
            body.ending = ending;
        }
        Reply::Head(Head::new(status, redirect, |name| headers.get(name).cloned()))
    }
}

/// Runs a world that `choose` makes up, by picking a number under each that it is given. It must
/// end, blame only liars, succeed if one honest mirror remains, and lose no right bytes to a
/// mirror that fails. Mirrors are tried in turn, so only one that is added last costs no time.
pub fn check_any(mut choose: impl FnMut(u64) -> u64) {
    use Conduct::*;
    #[rustfmt::skip]
    let conducts = [
        Honest, Cuts, RefusesRanges, IgnoresRanges, Rotates, Dies, Down, Stalls, Missing,
        WrongFile, LiesAndDies, Page, Endless,
    ];
    let mut any_partial = || match choose(4) {
        0 => Partial::Right(1 + choose(LEN as u64) as usize),
        1 => Partial::Wrong(1 + choose(2 * LEN as u64) as usize),
        _ => Partial::Empty,
    };
    let output = any_partial();
    let foreign = any_partial();
    let count = 2 + choose(4);
    let mirrors = (0..count).map(|_| conducts[choose(conducts.len() as u64) as usize]).collect();
    let scenario = Scenario { mirrors, output, foreign, knows_size: choose(2) == 1 };

    let mut world = World::new(&scenario);
    if world.run() {
        assert!(world.output == world.right, "{scenario:?}");
    } else {
        assert!(!scenario.mirrors.iter().any(|it| it.is_enough()), "{scenario:?}");
        if matches!(output, Partial::Right(_)) {
            assert!(world.output.starts_with(&output.bytes()), "{scenario:?}");
        }
    }
    for (mirror, fault) in &world.blamed {
        let conduct = scenario.mirrors[*mirror];
        let may_lie = matches!(conduct, WrongFile | LiesAndDies | Page | Endless);
        assert!(!conduct.is_enough() && (may_lie || !fault.is_lie()), "{fault:?} in {scenario:?}");
        assert!(conduct != WrongFile || *fault == Fault::WrongFile, "{fault:?} in {scenario:?}");
        assert!(conduct != Page || *fault == Fault::Page, "{fault:?} in {scenario:?}");
    }
    assert!(world.shunned.iter().all(|host| host.host_str() != Some("host2")), "{scenario:?}");

    let mut fewer = scenario.clone();
    fewer.mirrors.pop();
    let mut without = World::new(&fewer);
    if without.run() {
        assert_eq!(world.now, without.now, "{scenario:?}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many bytes are sent until the output is right.
    fn received(mirrors: &[Conduct], output: Partial, foreign: Partial) -> usize {
        let scenario = Scenario { mirrors: mirrors.into(), output, foreign, knows_size: false };
        let mut world = World::new(&scenario);
        assert!(world.run());
        world.received
    }

    #[test]
    fn any_mix_ends_and_blames_only_liars_and_one_honest_mirror_is_enough() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            check_any(|bound| rng.u64(..bound));
        }
    }

    #[test]
    fn right_bytes_are_not_fetched_again() {
        use {Conduct::*, Partial::*};
        assert_eq!(received(&[Dies, Cuts], Empty, Empty), LEN);
        assert_eq!(received(&[Honest], Right(40_000), Empty), 60_000);
        assert_eq!(received(&[Down, Missing, Honest], Empty, Right(40_000)), 60_000);
    }

    #[test]
    fn wrong_bytes_cost_one_more_fetch() {
        use {Conduct::*, Partial::*};
        assert_eq!(received(&[LiesAndDies, Honest], Empty, Empty), 2 * LEN);
        assert_eq!(received(&[Honest], Empty, Wrong(40_000)), 60_000 + LEN);
    }

    #[test]
    fn wrong_bytes_that_fill_the_disk_make_way() {
        assert!(received(&[Conduct::Honest], Partial::Wrong(2 * LEN), Partial::Empty) < 2 * LEN);
    }
}
