//! What a page is told of the polls for a feed.
//!
//! A CDN's nodes take turns, and a publisher replaces its feed while others read it. So while a
//! feed is being followed, one poll that fails or is stale is not worth a word, but two in a row are.

use crate::cause::{Blame, Cause};
use crate::report::{Deed, Report, Stop};
use crate::sight::{Sight, Subject};
use baostream_protocol::Mirror;
use baostream_protocol::feed::Status;
use baostream_protocol::fetch::Fault;

pub struct Polls {
    mirrors: Vec<Polled>,
    outlook: Outlook,
}

struct Polled {
    mirror: Mirror,
    /// How it stands, as far as the page has been told.
    shown: Status,
    /// How many polls in a row have brought no good feed.
    misses: u32,
}

enum Outlook {
    Good,
    /// No mirror has a good feed, for these reasons, and the page has yet to be told.
    Failing(Vec<(usize, Fault)>),
    Reported,
}

impl Polls {
    pub fn new(mirrors: &[Mirror]) -> Self {
        let unheard =
            |mirror: &Mirror| Polled { mirror: mirror.clone(), shown: Status::Unheard, misses: 0 };
        Self { mirrors: mirrors.iter().map(unheard).collect(), outlook: Outlook::Good }
    }

    /// Takes how `mirror` stands after a poll, and reports that if it is news.
    pub fn note(&mut self, mirror: usize, status: Status, is_following: bool, report: &mut Report) {
        let polled = &mut self.mirrors[mirror];
        match &status {
            Status::Unheard => {}
            Status::Has(_) => {
                if polled.misses > 0 {
                    self.outlook = Outlook::Good;
                }
                polled.misses = 0;
                if !matches!(polled.shown, Status::Has(_)) {
                    report.supplied(mirror, 0);
                }
            }
            Status::Failing(fault) | Status::Failed(fault) => {
                polled.misses += 1;
                let blame = polled.blame(fault);
                let is_lie = is_forgery(fault, &blame);
                let is_passing = is_following && polled.misses == 1 && !is_lie;
                if is_passing || polled.shown == status {
                    return;
                }
                report.deeds.push(Deed::Fault { mirror, blame, tampered: is_lie, proved: is_lie });
            }
        }
        polled.shown = status;
    }

    /// No mirror has a good feed.
    pub fn fail(&mut self, faults: Vec<(usize, Fault)>) {
        if !matches!(self.outlook, Outlook::Reported) {
            self.outlook = Outlook::Failing(faults);
        }
    }

    /// A feed has been taken.
    pub fn recover(&mut self) {
        self.outlook = Outlook::Good;
    }

    /// The failure to report now, if there is one.
    pub fn take_failure(&mut self, is_following: bool) -> Option<Stop> {
        let Outlook::Failing(faults) = &self.outlook else { return None };
        if is_following && self.mirrors.iter().any(|polled| polled.misses == 1) {
            return None;
        }
        let mut blames = Vec::new();
        let mut is_tampered = false;
        for (mirror, fault) in faults {
            let blame = self.mirrors[*mirror].blame(fault);
            is_tampered |= is_forgery(fault, &blame);
            blames.push(blame);
        }
        self.outlook = Outlook::Reported;
        Some(Stop::of_feed(is_tampered, blames))
    }
}

impl Polled {
    fn blame(&self, fault: &Fault) -> Blame {
        Sight::default().blame(&self.mirror, fault, Subject::default())
    }
}

/// A feed that is only stale is no forgery, and neither is a web page in its place.
fn is_forgery(fault: &Fault, blame: &Blame) -> bool {
    fault.is_lie() && blame.cause != Cause::WebPage
}
