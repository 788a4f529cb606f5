//! Runs a [`Follower`] for each feed that a page has opened. The page's script makes the requests,
//! keeps the timers, and posts a [`Question`] whenever something has happened.
//!
//! A browser may stop the worker at any time. So each question has all that it takes to start the
//! follower anew: the mirrors, the signer, and the last feed that the page has taken.

use crate::address::{AddressError, read_mirrors};
use crate::cause::{Cause, Outage};
use crate::message::Headers;
use crate::polls::Polls;
use crate::report::Report;
use baostream_protocol::feed::{Content, Follower, Mark, Next, Now, Response, Retry};
use baostream_protocol::fetch::{Fault, Head, Policy};
use baostream_protocol::{Feed, FeedName, Mirror, Signer, Signers};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A page does not say when it goes away, so a follower is dropped after so long with no question.
const LINGER: Duration = Duration::from_secs(120);

/// The feeds that pages have opened.
#[derive(Default)]
pub struct Feeds(Vec<Following>);

struct Following {
    nonce: String,
    follower: Follower,
    signers: Signers,
    name: FeedName,
    mirrors: Vec<Mirror>,
    polls: Polls,
    used_at: Duration,
}

#[derive(Deserialize)]
struct Question {
    mirrors: Vec<String>,
    signer: Option<String>,
    nonce: String,
    /// The text of the last feed that the page has taken.
    feed: Option<String>,
    /// The time, in seconds since 1970.
    date: u64,
    /// For each of the answer's `ids`, the `mark` of the newest feed that the site has seen.
    #[serde(default)]
    newest: Vec<Option<String>>,
    event: Event,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Event {
    /// The page has opened the feed.
    Open,
    /// The request to this mirror is over.
    Heard(usize, Reply),
    /// What the last feed names could not be read, for these causes, so many times in a row.
    Unread(Vec<Cause>, u32),
    /// The time of the last `wake` has come.
    Wake,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Reply {
    Response(u16, Headers, String),
    Outage(Outage),
    Stalled,
}

/// What the page is to do. Times are in milliseconds.
#[derive(Serialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    /// What each signer's feed is remembered under.
    ids: Vec<String>,
    /// The mirrors, as they are to be shown.
    mirrors: Vec<String>,
    asks: Vec<Ask>,
    report: Report,
    taken: Option<Taken>,
    /// Whether a read that has failed is to be tried again, once a feed is `taken`.
    retries: bool,
    wake: Option<u64>,
}

#[derive(Serialize)]
struct Ask {
    mirror: usize,
    url: String,
    wait: u64,
    timeout: u64,
}

/// The feed to believe from now on.
#[derive(Serialize)]
struct Taken {
    state: State,
    text: String,
    /// What to remember, and under which id. Of two marks, the later is the greater string.
    id: String,
    mark: String,
}

/// What a page is told of a feed. `core/contract.ts` explains each.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct State {
    sequence: u64,
    time: u64,
    expires: Option<u64>,
    hash: String,
    size: u64,
    file_name: String,
    kind: &'static str,
    is_final: bool,
}

impl Feeds {
    pub fn answer(&mut self, elapsed: Duration, json: &[u8]) -> Result<Answer, AddressError> {
        let question: Question =
            serde_json::from_slice(json).map_err(|_| AddressError::Malformed)?;
        self.0.retain(|following| elapsed < following.used_at + LINGER);
        let mut following = match self.0.iter().position(|it| it.nonce == question.nonce) {
            Some(index) => self.0.swap_remove(index),
            None => Following::new(&question)?,
        };
        following.used_at = elapsed;
        for (signer, text) in following.signers.iter().zip(&question.newest) {
            if let Some(mark) = text.as_deref().and_then(|text| Mark::read(text, signer)) {
                following.follower.refuse_before(mark);
            }
        }
        let answer = following.take(Now { elapsed, date: question.date }, question.event)?;
        self.0.push(following);
        Ok(answer)
    }
}

impl Following {
    fn new(question: &Question) -> Result<Self, AddressError> {
        let mirrors = read_mirrors(&question.mirrors)?;
        let name = mirrors[0].feed().ok_or(AddressError::NoFeed)?;
        let signers = agreed_signers(question.signer.as_deref(), &mirrors)?;
        let mut follower =
            Follower::new(signers.clone(), name.clone(), mirrors.clone(), Policy::default());
        if let Some(text) = &question.feed {
            follower.accept(&Feed::parse(text.as_bytes()).map_err(|_| AddressError::Malformed)?);
        }
        Ok(Self {
            nonce: question.nonce.clone(),
            follower,
            signers,
            name,
            polls: Polls::new(&mirrors),
            mirrors,
            used_at: Duration::ZERO,
        })
    }

    fn take(&mut self, now: Now, event: Event) -> Result<Answer, AddressError> {
        let mirrors = self.mirrors.iter().map(Mirror::to_string).collect();
        let ids = self.signers.iter().map(|signer| id_of(signer, &self.name)).collect();
        let mut answer = Answer { ids, mirrors, ..Answer::default() };
        match event {
            Event::Open => {
                answer.asks = (0..self.mirrors.len()).map(|it| self.ask(now, it)).collect();
            }
            Event::Heard(mirror, _) if mirror >= self.mirrors.len() => {
                return Err(AddressError::Malformed);
            }
            Event::Heard(mirror, reply) => {
                self.follower.hear(now, mirror, reply.into_outcome());
                answer.asks.push(self.ask(now, mirror));
                let status = self.follower.statuses(now).swap_remove(mirror);
                let is_following = self.follower.last().is_some();
                self.polls.note(mirror, status, is_following, &mut answer.report);
            }
            Event::Unread(causes, failures) => {
                let faults: Vec<Fault> = causes.into_iter().map(fault_like).collect();
                answer.retries = self.follower.retry(now, &faults, failures) != Retry::Never;
            }
            Event::Wake => {}
        }
        self.choose(now, &mut answer);
        answer.report.failure = self.polls.take_failure(self.follower.last().is_some());
        Ok(answer)
    }

    fn ask(&mut self, now: Now, mirror: usize) -> Ask {
        let ask = self.follower.ask(now, mirror);
        let url = ask.request.url.into();
        Ask { mirror, url, wait: millis(ask.wait), timeout: millis(ask.timeout) }
    }

    /// Takes each feed as soon as it is offered. A stream proves for itself that it is extended.
    fn choose(&mut self, now: Now, answer: &mut Answer) {
        loop {
            let next = match self.follower.last() {
                None => self.follower.latest(now),
                Some(_) => self.follower.next(now),
            };
            match next {
                Next::Feed(feed) => {
                    self.follower.accept(&feed);
                    self.polls.recover();
                    answer.taken = Some(Taken::of(&feed));
                }
                Next::Fault(..) => {}
                Next::Pending(wait) => {
                    answer.wake = wait.map(millis);
                    return;
                }
                Next::Waiting(faults) | Next::Failed(faults) => return self.polls.fail(faults),
                Next::Ended => return,
            }
        }
    }
}

impl Reply {
    fn into_outcome(self) -> Result<Response, Fault> {
        match self {
            Self::Response(status, mut headers, text) => {
                // The browser has undone any compression.
                headers.remove("content-encoding");
                let head = Head::new(status, None, |name| headers.get(name).cloned());
                Ok(Response { head, body: text.into() })
            }
            Self::Outage(outage) => Err(Fault::Connection(outage.to_string())),
            Self::Stalled => Err(Fault::Stalled),
        }
    }
}

/// A fault that calls for the same patience as `cause`, which is all that a page keeps of one.
fn fault_like(cause: Cause) -> Fault {
    match cause {
        Cause::Unreachable | Cause::Stalled | Cause::ServerError | Cause::WebPage => Fault::Stalled,
        Cause::Tampered | Cause::WrongHash => Fault::WrongFile,
        // A missing file may also look like a refusal, or like a lack of CORS headers.
        _ => Fault::Behind,
    }
}

/// It rounds up, so that a timer does not fire early. A script's timer takes 31 bits.
fn millis(time: Duration) -> u64 {
    time.as_micros().div_ceil(1000).min(i32::MAX as u128) as u64
}

fn agreed_signers(given: Option<&str>, mirrors: &[Mirror]) -> Result<Signers, AddressError> {
    let given = given.filter(|text| !text.trim().is_empty()).map(str::parse).transpose()?;
    let signers = Mirror::agreed_signers(given, None, mirrors);
    signers.map_err(|_| AddressError::TwoSigners)?.ok_or(AddressError::NoSigner)
}

fn id_of(signer: Signer, name: &FeedName) -> String {
    format!("{signer} {name}")
}

impl Taken {
    fn of(feed: &Feed) -> Self {
        let state = State {
            sequence: feed.sequence(),
            time: feed.time(),
            expires: feed.valid_until(),
            hash: feed.hash().to_string(),
            size: feed.size().unverified(),
            file_name: feed.file_name().into(),
            kind: match feed.content() {
                Content::File(..) => "file",
                Content::Directory { .. } => "directory",
                Content::Growing(..) => "growing",
            },
            is_final: feed.is_final(),
        };
        Self {
            state,
            text: String::from_utf8_lossy(feed.as_bytes()).into_owned(),
            id: id_of(feed.signer(), feed.name()),
            mark: feed.mark().to_string(),
        }
    }
}
