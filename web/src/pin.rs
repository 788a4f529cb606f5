//! Reads the start of a pin, which says where the data and its proofs are.

use crate::cause::Cause;
use crate::message::{Effect, Request};
use crate::report::Stop;
use crate::sight::{Asked, Sight, Subject};
use baostream_encoding::{Hash, Mode};
use baostream_protocol::fetch::{
    Action, Fault, Fetch, Policy, Reply, RequestId, Session, Standing,
};
use baostream_protocol::pin::{PinHead, PinLocation};
use baostream_protocol::{Pin, PinError};
use bytes::Bytes;
use std::ops::Range;
use std::time::Duration;

/// A pin that a feed names is verified whole, in memory.
const MAX_IN_FEED: u64 = 64 << 20;

/// What a pin must match.
#[derive(Debug, Clone, Copy)]
pub enum Expected {
    /// The page has given the hash of its data.
    Content(Hash),
    /// A feed has given that of its file.
    File(Hash),
}

/// A pin on its way.
pub struct Opening {
    /// The number of its session.
    pub id: u64,
    /// The page's requests that wait for it, each with the member that it names.
    pub waiting: Vec<(Request, String)>,
    location: PinLocation,
    expected: Expected,
    session: Session,
    sight: Sight,
    bytes: Vec<u8>,
    head: Option<PinHead>,
}

impl Opening {
    pub fn new(id: u64, location: PinLocation, expected: Expected) -> Self {
        let mut policy = Policy::default();
        policy.is_browser = true;
        let (Expected::Content(hash) | Expected::File(hash)) = expected;
        let mirror = (location.file().clone(), Standing::default());
        let mut opening = Self {
            id,
            waiting: Vec::new(),
            location,
            expected,
            session: Session::new(Fetch::new(hash, None, [mirror], policy)),
            sight: Sight::default(),
            bytes: Vec::new(),
            head: None,
        };
        opening.ask(match expected {
            Expected::Content(_) => 0..PinHead::MAX_LEN,
            Expected::File(_) => 0..MAX_IN_FEED,
        });
        opening
    }

    pub fn reply(&mut self, now: Duration, id: u64, reply: Reply) {
        if let Reply::Head(head) = &reply {
            self.sight.note(Asked::File(0), head);
        }
        self.session.fetch.reply(now, RequestId(id), reply);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.session.fetch.deadline()
    }

    /// Does all that can be done now, and gives the outcome once there is one.
    pub fn run(&mut self, now: Duration, effects: &mut Vec<Effect>) -> Option<Result<Pin, Stop>> {
        loop {
            match self.session.poll(now) {
                Some(Action::Unverified(_, bytes)) => self.bytes.extend_from_slice(&bytes),
                Some(Action::Failed(failure)) => {
                    return Some(Err(self.stop(&failure.faults[0])));
                }
                Some(action) => effects.extend(Effect::of_action(self.id, &action)),
                None if self.deadline().is_some() => return None,
                None => match self.advance() {
                    Ok(None) => {}
                    Ok(Some(pin)) => return Some(Ok(pin)),
                    Err(why) => return Some(Err(self.explain(&why))),
                },
            }
        }
    }

    /// Takes what has come, and asks for the rest of the listing if there is more of that.
    fn advance(&mut self) -> Result<Option<Pin>, PinError> {
        let has = self.bytes.len() as u64;
        let is_first = self.head.is_none();
        let head = match self.head.take() {
            Some(head) => head,
            None => self.checked_head()?,
        };
        let listing = head.listing();
        if listing.end <= has {
            let listing = listing.start as usize..listing.end as usize;
            return Pin::new(head, Bytes::copy_from_slice(&self.bytes[listing])).map(Some);
        }
        if !is_first {
            return Err(PinError::Damaged("it is cut short"));
        }
        self.head = Some(head);
        self.ask(has..listing.end);
        Ok(None)
    }

    fn checked_head(&self) -> Result<PinHead, PinError> {
        let head = PinHead::parse(&self.bytes)?;
        match self.expected {
            Expected::Content(hash) if hash != head.hash => Err(PinError::OtherContent(head.hash)),
            Expected::File(_) if head.record().end > MAX_IN_FEED => Err(PinError::TooLarge),
            Expected::File(hash) if Mode::PLAIN.hasher().update(&self.bytes).finalize() != hash => {
                Err(PinError::Damaged("it is not the one that the feed names"))
            }
            _ => Ok(head),
        }
    }

    fn ask(&mut self, range: Range<u64>) {
        self.session.fetch.want_unproven(0, self.location.file().url().clone(), range.into());
    }

    fn stop(&self, fault: &Fault) -> Stop {
        let blame = self.sight.blame(self.location.file(), fault, Subject::default());
        Stop::at(None, 0, false, vec![blame])
    }

    fn explain(&self, why: &PinError) -> Stop {
        if self.bytes.trim_ascii_start().starts_with(b"<") {
            return self.stop(&Fault::Page);
        }
        let cause = match why {
            PinError::OtherContent(_) => Cause::WrongHash,
            PinError::Damaged(_) => Cause::Tampered,
            _ => Cause::Other,
        };
        let message = match (why, self.expected) {
            (PinError::TooLarge, Expected::File(_)) => {
                "a browser takes a pin of at most 64 MiB from a feed".to_owned()
            }
            _ => format!("{} {why}", self.location.file()),
        };
        Stop { tampered: cause == Cause::Tampered, ..Stop::because(cause, message) }
    }
}
