//! A publisher, simulated mirrors of its feed, and a follower, in simulated time. The tests and
//! the fuzzer share it.
//!
//! A read of what a feed names takes a fixed time, and succeeds if any mirror has that. The
//! simulation of fetches covers the rest.

use baostream_encoding::{ClaimedLen, GrowingTree, Hash};
use baostream_protocol::feed::{
    Content, Follower, HOLD, NAMESPACE, Next, Now, Response, Retry, RunKey, Stage, Statement,
};
use baostream_protocol::fetch::{Fault, Head, Policy};
use baostream_protocol::{Feed, FeedError, Problem};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};
use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

/// The publisher signs so many releases, of which the last is final.
const RELEASES: u64 = 6;
const PERIOD: Duration = Duration::from_millis(2300);
/// How long each release but the last is believed, in seconds.
const LIFE: u64 = 20;
const READ: Duration = Duration::from_millis(40);
/// How finely a server that holds a request looks for news.
const STEP: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Conduct {
    Honest,
    /// Has nothing for the first five seconds.
    Late,
    /// Drops every third request.
    Flaky,
    /// Is down from the third second to the twenty-fifth.
    Restarts,
    /// Answers 429 with `Retry-After: 7` for seven seconds.
    Busy,
    /// Has our server's ETag, but answers a held request at once, as a cache would.
    Echoes,
    Down,
    Stalls,
    /// Stays at the first release.
    Frozen,
    /// Goes back to the first release after five seconds.
    RollsBack,
    /// Has the feeds, but not what they name.
    Bare,
    WrongContent,
    /// Has a feed with a high sequence, which has expired.
    Expired,
    /// Has a feed with a high sequence, whose file does not extend the reader's.
    Rewritten,
    /// Has ever newer feeds of its own key.
    Forges,
    /// Does so after four seconds.
    TurnsForger,
    Tampers,
    OtherName,
    Page,
}

#[derive(Debug, Clone, Copy)]
struct Link {
    conduct: Conduct,
    /// Whether it is our server, which holds requests.
    holds: bool,
    /// How long a release takes to reach it.
    lag: Duration,
    latency: Duration,
}

#[derive(Debug, Clone)]
struct Scenario {
    links: Vec<Link>,
    /// Whether a file grows, or else a folder changes.
    grows: bool,
    /// When the reader starts, after the first release.
    start: Duration,
    /// The release that the reader has seen before.
    seen: Option<u64>,
    /// When to stop waiting for the reader.
    patience: Duration,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    /// It has the release with this sequence.
    Done(u64),
    Failed(Vec<Fault>),
    StillWaiting,
}

struct World<'a> {
    scenario: &'a Scenario,
    follower: Follower,
    /// The time since the reader started.
    elapsed: Duration,
    /// For each mirror, the outcome of its open request, and when that comes.
    responses: Vec<(Duration, Result<Response, Fault>)>,
    /// For each mirror, when its requests were sent.
    requests: Vec<Vec<Duration>>,
    reports: Vec<(usize, Fault)>,
}

/// Signing is slow, so every world has the same feeds.
struct Feeds {
    growing: Vec<Feed>,
    folder: Vec<Feed>,
    forged: Vec<Feed>,
    expired: Feed,
    rewritten: Feed,
    other_name: Feed,
}

static FEEDS: LazyLock<Feeds> = LazyLock::new(|| {
    let checkpoint = |run: u8| {
        let mut tree = GrowingTree::default();
        tree.append(&[run], &mut Vec::new());
        Content::Growing(RunKey([run; 16]).run(), tree.checkpoint())
    };
    let hash = Hash::from([3; 32]);
    let size = ClaimedLen::new(1);
    let mut feeds = Feeds {
        growing: Vec::new(),
        folder: Vec::new(),
        forged: (100..140).map(|sequence| sign(2, "log", sequence, None, checkpoint(1))).collect(),
        expired: sign(1, "log", 50, Some(0), checkpoint(1)),
        rewritten: sign(1, "log", 60, None, checkpoint(2)),
        other_name: sign(1, "other", 70, None, checkpoint(1)),
    };
    for sequence in 1..=RELEASES {
        let is_final = sequence == RELEASES;
        let expires = if is_final { None } else { Some(signed_at(sequence).as_secs() + LIFE) };
        let file = if is_final { Content::File(hash, size) } else { checkpoint(1) };
        feeds.growing.push(sign(1, "log", sequence, expires, file));
        let stage = if is_final { Stage::Final } else { Stage::Live };
        let folder = Content::Directory { hash, size, stage };
        feeds.folder.push(sign(1, "log", sequence, expires, folder));
    }
    feeds
});

fn sign(key: u8, name: &str, sequence: u64, expires: Option<u64>, content: Content) -> Feed {
    let name = name.parse().unwrap();
    let file = "f".into();
    let statement = Statement {
        name,
        serial: None,
        sequence,
        time: 0,
        expires,
        file,
        content,
        is_paged: false,
    };
    let line = statement.to_line();
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&[key; 32]));
    let signature = key.sign(NAMESPACE, HashAlg::Sha512, &line).unwrap();
    Feed::parse(&[line, signature.to_pem(LineEnding::LF).unwrap().into()].concat()).unwrap()
}

fn signed_at(sequence: u64) -> Duration {
    PERIOD * (sequence as u32 - 1)
}

/// The newest release at `time`.
fn release_at(time: Duration) -> u64 {
    RELEASES.min(1 + (time.as_millis() / PERIOD.as_millis()) as u64)
}

impl Conduct {
    fn is_honest(self) -> bool {
        use Conduct::*;
        matches!(self, Honest | Late | Flaky | Restarts | Busy | Echoes)
    }

    fn may_lie(self) -> bool {
        use Conduct::*;
        matches!(self, Forges | TurnsForger | Tampers | OtherName | Page)
    }
}

impl Scenario {
    fn release(&self, sequence: u64) -> &'static Feed {
        let releases = if self.grows { &FEEDS.growing } else { &FEEDS.folder };
        &releases[sequence as usize - 1]
    }

    /// The newest release that has reached `link`, or 0.
    fn reached(&self, link: &Link, elapsed: Duration) -> u64 {
        match (link.conduct, elapsed.as_secs()) {
            (Conduct::Late, ..5) => 0,
            (Conduct::Frozen, _) | (Conduct::RollsBack, 5..) => 1,
            _ => release_at((self.start + elapsed).saturating_sub(link.lag)),
        }
    }

    fn is_down(&self, link: &Link, elapsed: Duration) -> bool {
        matches!((link.conduct, elapsed.as_secs()), (Conduct::Down, _) | (Conduct::Restarts, 3..25))
    }

    /// The feed that `link` shows for its request number `turn`.
    fn shown(&self, link: &Link, elapsed: Duration, turn: usize) -> Option<&'static Feed> {
        match (link.conduct, elapsed.as_secs()) {
            (Conduct::Forges, _) | (Conduct::TurnsForger, 4..) => {
                Some(&FEEDS.forged[turn % FEEDS.forged.len()])
            }
            (Conduct::Expired, _) => Some(&FEEDS.expired),
            (Conduct::Rewritten, _) => Some(&FEEDS.rewritten),
            (Conduct::OtherName, _) => Some(&FEEDS.other_name),
            _ => match self.reached(link, elapsed) {
                0 => None,
                sequence => Some(self.release(sequence)),
            },
        }
    }

    /// Whether `link` supplies what `feed` names.
    fn supply(&self, link: &Link, elapsed: Duration, feed: &Feed) -> Result<(), Fault> {
        let reached = self.reached(link, elapsed);
        let has_run_ended = feed.is_growing() && reached == RELEASES;
        match link.conduct {
            _ if self.is_down(link, elapsed) => Err(Fault::Connection("refused".into())),
            Conduct::Stalls => Err(Fault::Stalled),
            Conduct::WrongContent => Err(Fault::WrongData(0)),
            Conduct::Bare | Conduct::Expired | Conduct::Rewritten => Err(Fault::Status(404)),
            conduct if conduct.may_lie() => Err(Fault::Status(404)),
            _ if reached < feed.sequence() || has_run_ended => Err(Fault::Status(404)),
            _ => Ok(()),
        }
    }

    /// Whether a follower must come to the end: an honest mirror is there, and does not start out
    /// behind what the reader has seen.
    fn has_honest_mirror(&self) -> bool {
        self.links.iter().any(|link| {
            let first = release_at(self.start.saturating_sub(link.lag));
            link.conduct.is_honest() && Some(first) >= self.seen
        })
    }
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let first = scenario.release(1);
        let mirrors = scenario.links.iter().map(|_| "http://mirror/feeds/log".parse().unwrap());
        let mut follower =
            Follower::new(first.signer(), first.name().clone(), mirrors, Policy::default());
        if let Some(seen) = scenario.seen {
            follower.refuse_before(scenario.release(seen).mark());
        }
        let mut world = Self {
            scenario,
            follower,
            elapsed: Duration::ZERO,
            responses: Vec::new(),
            requests: vec![Vec::new(); scenario.links.len()],
            reports: Vec::new(),
        };
        world.responses = (0..scenario.links.len()).map(|mirror| world.ask(mirror)).collect();
        world
    }

    /// Takes the newest feed that there is now.
    fn latest(&mut self) -> Outcome {
        match self.choose(Follower::latest) {
            Ok(feed) => Outcome::Done(feed.sequence()),
            Err(outcome) => outcome,
        }
    }

    /// Follows the feed, and reads what each state names.
    fn follow(&mut self) -> Outcome {
        let mut failures = 0;
        loop {
            let feed = match self.choose(Follower::next) {
                Ok(feed) => feed,
                Err(outcome) => return outcome,
            };
            if feed == FEEDS.rewritten {
                self.follower.reject(&feed, FeedError::Rewritten(1));
                continue;
            }
            self.follower.accept(&feed);
            match self.read(&feed) {
                Ok(()) => failures = 0,
                Err(faults) => {
                    failures += 1;
                    if self.follower.retry(self.now(), &faults, failures) == Retry::Never {
                        return Outcome::Failed(faults);
                    }
                }
            }
        }
    }

    /// Waits for a feed, and checks that it is the signer's, unexpired and not rolled back.
    fn choose(&mut self, next: fn(&mut Follower, Now) -> Next) -> Result<Feed, Outcome> {
        let scenario = self.scenario;
        while self.elapsed < scenario.patience {
            let now = self.now();
            let last = self.follower.last().map(Feed::sequence);
            match next(&mut self.follower, now) {
                Next::Feed(feed) => {
                    let is_release = (1..=RELEASES).any(|it| *scenario.release(it) == feed);
                    assert!(is_release || feed == FEEDS.rewritten, "{feed:?} in {scenario:?}");
                    assert!(feed.expires().is_none_or(|it| now.date < it), "{scenario:?}");
                    assert!(Some(feed.sequence()) >= last.max(scenario.seen), "{scenario:?}");
                    return Ok(feed);
                }
                Next::Pending(wait) => {
                    assert_ne!(wait, Some(Duration::ZERO), "it spins in {scenario:?}");
                    self.hear_before(wait.map_or(scenario.patience, |wait| self.elapsed + wait));
                }
                Next::Fault(mirror, fault) => self.reports.push((mirror, fault)),
                Next::Waiting(_) => {}
                Next::Failed(faults) => {
                    return Err(Outcome::Failed(faults.into_iter().map(|it| it.1).collect()));
                }
                Next::Ended => return Err(Outcome::Done(last.unwrap())),
            }
        }
        Err(Outcome::StillWaiting)
    }

    fn read(&mut self, feed: &Feed) -> Result<(), Vec<Fault>> {
        let end = self.elapsed + READ;
        while self.hear_before(end) {}
        let mut faults = Vec::new();
        for link in &self.scenario.links {
            match self.scenario.supply(link, self.elapsed, feed) {
                Ok(()) => return Ok(()),
                Err(fault) => faults.push(fault),
            }
        }
        Err(faults)
    }

    fn now(&self) -> Now {
        Now { elapsed: self.elapsed, date: (self.scenario.start + self.elapsed).as_secs() }
    }

    /// Lets time pass until the next response or `deadline`, and says whether one came.
    fn hear_before(&mut self, deadline: Duration) -> bool {
        let mirror = (0..self.responses.len()).min_by_key(|it| self.responses[*it].0).unwrap();
        let (at, outcome) = self.responses[mirror].clone();
        self.elapsed = at.min(deadline);
        if at > deadline {
            return false;
        }
        self.follower.hear(self.now(), mirror, outcome);
        self.responses[mirror] = self.ask(mirror);
        true
    }

    /// Makes the next request of `mirror`, and gives its outcome with the time of that.
    fn ask(&mut self, mirror: usize) -> (Duration, Result<Response, Fault>) {
        let scenario = self.scenario;
        let link = &scenario.links[mirror];
        let ask = self.follower.ask(self.now(), mirror);
        let sent = self.elapsed + ask.wait;
        let turn = self.requests[mirror].len();
        self.requests[mirror].push(sent);

        let mut at = sent + link.latency / 2;
        if let Some(after) = ask.request.url.query().and_then(|it| it.strip_prefix("after=")) {
            assert!(link.holds);
            let after: u64 = after.parse().unwrap();
            let is_held = |at| {
                link.conduct != Conduct::Echoes
                    && !scenario.is_down(link, at)
                    && scenario.shown(link, at, turn).map_or(0, Feed::sequence) <= after
            };
            while at < sent + HOLD && is_held(at) {
                at += STEP;
            }
        }
        let mut headers = HashMap::new();
        let (status, body) = match (link.conduct, scenario.shown(link, at, turn)) {
            (Conduct::Stalls, _) => return (sent + ask.timeout, Err(Fault::Stalled)),
            (conduct, _)
                if scenario.is_down(link, at)
                    || (conduct == Conduct::Flaky && turn.is_multiple_of(3)) =>
            {
                return (at + link.latency / 2, Err(Fault::Connection("refused".into())));
            }
            (Conduct::Busy, _) if at.as_secs() < 7 => {
                headers.insert("retry-after", "7".to_owned());
                (429, Vec::new())
            }
            (Conduct::Page, _) => (200, b"<html>".to_vec()),
            (Conduct::Tampers, Some(feed)) => {
                let text = String::from_utf8_lossy(feed.as_bytes());
                (200, text.replace("\"sequence\":", "\"sequence\":9").into())
            }
            (_, Some(feed)) => {
                if link.holds {
                    headers.insert("etag", feed.etag());
                }
                (200, feed.as_bytes().to_vec())
            }
            (_, None) => {
                if link.holds {
                    headers.insert("content-type", Problem::MEDIA_TYPE.to_owned());
                }
                (404, Vec::new())
            }
        };
        let head = Head::new(status, None, |name| headers.get(name).cloned());
        (at + link.latency / 2, Ok(Response { head, body }))
    }

    /// Checks that only liars were blamed, that a liar was if it was heard in time, and that no
    /// mirror was hammered.
    fn check_conduct(&self) {
        let scenario = self.scenario;
        for (mirror, link) in scenario.links.iter().enumerate() {
            let mut reports = self.reports.iter().filter(|(it, _)| *it == mirror);
            if link.conduct.is_honest() {
                assert!(reports.all(|(_, fault)| !fault.failed_verification()), "{scenario:?}");
            } else if !link.conduct.may_lie() {
                assert!(reports.all(|(_, fault)| !fault.is_lie()), "{scenario:?}");
            } else if link.conduct != Conduct::TurnsForger && link.latency + READ < self.elapsed {
                assert!(reports.any(|(_, fault)| fault.is_lie()), "{scenario:?}");
            }
            let allowed = 2 * self.elapsed.as_secs() + RELEASES + 4;
            assert!(self.requests[mirror].len() as u64 <= allowed, "{mirror} in {scenario:?}");
        }
    }
}

/// Runs a reader, and gives how it ended and how long it took.
fn run(scenario: &Scenario, follows: bool) -> (Outcome, Duration) {
    let mut world = World::new(scenario);
    let outcome = if follows { world.follow() } else { world.latest() };
    world.check_conduct();
    (outcome, world.elapsed)
}

fn any_link(choose: &mut impl FnMut(u64) -> u64) -> Link {
    use Conduct::*;
    #[rustfmt::skip]
    let conducts = [
        Honest, Honest, Late, Flaky, Restarts, Busy, Echoes, Down, Stalls, Frozen, RollsBack, Bare,
        WrongContent, Expired, Rewritten, Forges, TurnsForger, Tampers, OtherName, Page,
    ];
    Link {
        conduct: conducts[choose(conducts.len() as u64) as usize],
        holds: choose(2) == 1,
        lag: Duration::from_millis([0, 0, 300, 2500, 14_000][choose(5) as usize]),
        latency: Duration::from_millis(2 << choose(10)),
    }
}

/// Runs a world that `choose` makes up, by picking a number under each that it is given, and then
/// the same with one more mirror. A follower must reach the last release if one honest mirror
/// remains, and the added mirror may cost it 10% or one second.
pub fn check_any(mut choose: impl FnMut(u64) -> u64) {
    let count = 1 + choose(3);
    let start = Duration::from_millis(choose(13_000));
    let seen = choose(release_at(start) + 1);
    let mut scenario = Scenario {
        links: (0..count).map(|_| any_link(&mut choose)).collect(),
        grows: choose(2) == 1,
        start,
        seen: if seen == 0 { None } else { Some(seen) },
        patience: Duration::from_secs(40),
    };
    let follows = choose(4) > 0;
    let must_end = follows && scenario.has_honest_mirror();
    let (outcome, time) = run(&scenario, follows);
    assert!(!must_end || outcome == Outcome::Done(RELEASES), "{outcome:?} in {scenario:?}");

    let place = choose(count + 1) as usize;
    scenario.links.insert(place, any_link(&mut choose));
    let (with_more, longer) = run(&scenario, follows);
    if must_end || (!follows && matches!(outcome, Outcome::Done(_))) {
        assert!(matches!(with_more, Outcome::Done(_)), "{with_more:?} in {scenario:?}");
        let allowed = time + Duration::from_secs(1).max(time / 10);
        assert!(longer <= allowed, "{longer:?} against {time:?} without {place} in {scenario:?}");
    }
}

#[cfg(test)]
#[path = "feed_cases.rs"]
mod tests;
