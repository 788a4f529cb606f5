//! A file without a proof from all mirrors at once, and the search for damage in it.
//!
//! A **round** fills the output from the mirrors that agree on a size. If the result is wrong,
//! **trials** follow. Each fetches some ranges again into a scratch file, and the output is checked
//! with those laid over it. The first trials each replace what one suspect has supplied, so they
//! add up to one more file at most, and find the right one if only one suspect is at fault. The
//! later ones each complete a single mirror's copy.
//!
//! A mirror is blamed only for what is proved: a copy that is all its own and wrong, or bytes that
//! differ from the file that has verified. The mirrors that a round has not judged, such as those
//! with another size, get the next.

use super::{Turns, more_telling};
use crate::Outline;
use crate::fetch::bare::{Bare, Replica, Version};
use crate::fetch::{Action, Failure, Fault, Fetch};
use baostream_encoding::Ranges;
use std::collections::VecDeque;
use url::Url;

/// The state of fetching one file from all mirrors, which are named by their index.
///
/// For each [`Spread::start`], carry out the fetch's actions, and show each to [`Spread::take`].
/// Then check the file. If it is right, call [`Spread::succeed`], and otherwise [`Spread::miss`].
#[derive(Debug)]
pub struct Spread {
    bare: Bare,
    mirrors: Vec<Source>,
    /// What the output held before this round, and has not been given anew.
    earlier: Ranges,
    pass: Pass,
    /// Who is asked in this pass, and what it has yet to bring.
    asked: Vec<usize>,
    missing: Ranges,
    trials: VecDeque<Trial>,
    /// A host may claim another size each time, so there is a bound.
    rounds_left: usize,
    has_filled_disk: bool,
}

/// Where the bytes of a fetch go.
#[derive(Debug, Clone, PartialEq)]
pub enum Pass {
    /// Into the output.
    Fill,
    /// Into an empty scratch file, at their offsets. They stand in for these ranges of the output.
    Trial(Ranges),
}

/// Why a pass did not bring the right file.
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// It is complete and wrong, in the way that [`diagnose`](super::diagnose) says.
    Wrong(Fault),
    /// The fetch has failed.
    Failed(Failure),
    /// The disk is full.
    NoRoom,
}

#[derive(Debug)]
struct Source {
    state: State,
    /// What stopped it last.
    fault: Fault,
    has_wrong_file: bool,
    /// What it has put in the output in past rounds, and in this one, and in the scratch file in
    /// this trial.
    kept: Ranges,
    filled: Ranges,
    tried: Ranges,
}

#[derive(Debug, PartialEq)]
enum State {
    Open,
    /// Ranges have not done, but its whole file may. That of this host behind it will not.
    Deferred(Option<Url>),
    Out,
}

#[derive(Debug, Clone, Copy)]
enum Trial {
    WithoutEarlier,
    Without(usize),
    Only(usize),
}

impl Spread {
    /// A fetch of at most `limit` bytes from `urls`, into an output that has the ranges `held`.
    /// After a `failure`, only the mirrors are asked that lacked nothing but a proof.
    pub fn new(
        urls: Vec<Url>,
        failure: Option<&Failure>,
        limit: Option<u64>,
        held: Ranges,
    ) -> Self {
        let mut mirrors = Vec::new();
        for mirror in 0..urls.len() {
            let is_open = failure.is_none_or(|failure| failure.unproven.contains(&mirror));
            mirrors.push(Source {
                state: if is_open { State::Open } else { State::Out },
                fault: failure.map_or(Fault::NoProof, |failure| failure.faults[mirror].clone()),
                has_wrong_file: false,
                kept: Ranges::new(),
                filled: Ranges::new(),
                tried: Ranges::new(),
            });
        }
        Self {
            rounds_left: urls.len() + 1,
            bare: Bare {
                copies: urls.into_iter().map(Replica::new).collect(),
                outline: None,
                limit,
            },
            mirrors,
            earlier: held,
            pass: Pass::Fill,
            asked: Vec::new(),
            missing: Ranges::new(),
            trials: VecDeque::new(),
            has_filled_disk: false,
        }
    }

    /// Lets the first round go by `outline`.
    pub fn expect(&mut self, outline: Outline) {
        if self.bare.limit.is_none_or(|limit| outline.size() <= limit) {
            self.bare.outline = Some(outline);
            self.rounds_left += 1;
        }
    }

    /// Sets a new `fetch` to the next pass. If there is none, go on with [`Spread::turns`].
    pub fn start(&mut self, fetch: &mut Fetch) -> Option<Pass> {
        self.pass = match self.next_trial() {
            Some(ranges) => {
                self.missing = ranges.clone();
                Pass::Trial(ranges)
            }
            None => {
                self.asked = self.open_mirrors();
                if self.asked.is_empty() {
                    return None;
                }
                self.rounds_left = self.rounds_left.checked_sub(1)?;
                self.missing = self.bare.cover(self.earlier.gaps(0..u64::MAX).iter());
                self.earlier.subtract(&self.missing);
                for source in &mut self.mirrors {
                    source.kept.subtract(&self.missing);
                }
                Pass::Fill
            }
        };
        fetch.want_bare(self.bare.clone(), &self.asked, self.missing.clone());
        Some(self.pass.clone())
    }

    /// Notes what an action of the fetch says.
    pub fn take(&mut self, action: &Action) {
        match action {
            Action::Claimed(size) => {
                self.bare.outline = Some(Outline::new(*size));
                self.missing.remove(*size..u64::MAX);
            }
            Action::Arrived(mirror, range) => {
                self.missing.remove(range.clone());
                match self.pass {
                    Pass::Fill => self.mirrors[*mirror].filled.insert(range.clone()),
                    Pass::Trial(_) => self.mirrors[*mirror].tried.insert(range.clone()),
                }
            }
            _ => {}
        }
    }

    /// The size that this round goes by, once there is one.
    pub fn size(&self) -> Option<u64> {
        self.bare.size()
    }

    /// Up to where this pass's file is complete, and so can be hashed.
    pub fn complete_until(&self) -> u64 {
        let size = self.size().unwrap_or(0);
        self.missing.iter().next().map_or(size, |gap| gap.start.min(size))
    }

    /// The ranges of the output that are worth keeping.
    pub fn held(&self) -> Ranges {
        let mut held = self.earlier.clone();
        held.extend(self.mirrors.iter().flat_map(|source| source.filled.iter()));
        held
    }

    /// How many bytes this pass's file has so far.
    pub fn present(&self) -> u64 {
        match self.size() {
            Some(size) => size - self.missing.bytes(),
            None => self.earlier.bytes(),
        }
    }

    /// How many bytes of this pass's file `mirror` has sent.
    pub fn share(&self, mirror: usize) -> u64 {
        self.in_use(&self.mirrors[mirror].kept) + self.share_in_round(mirror)
    }

    /// The file of this pass is right, and differs from the output at the offsets `damaged`. Gives the
    /// mirrors that this proves wrong.
    pub fn succeed(&mut self, fetch: &Fetch, damaged: &Ranges) -> Vec<(usize, Fault)> {
        self.bare.copies = fetch.copies().to_vec();
        let mut blamed = Vec::new();
        for (mirror, (source, copy)) in self.mirrors.iter().zip(&self.bare.copies).enumerate() {
            if source.has_wrong_file {
                continue;
            }
            if let Some(range) = source.filled.iter().find_map(|it| damaged.within(it).next()) {
                blamed.push((mirror, Fault::WrongData(range.start)));
            } else if let (State::Open, Some(size)) = (&source.state, copy.size)
                && Some(size) != self.size()
                && copy.hosts.is_empty()
            {
                blamed.push((mirror, Fault::WrongLength(size)));
            }
        }
        blamed
    }

    /// The hosts behind redirects that have claimed another size than the verified `size`.
    pub fn wrong_hosts(&self, size: u64) -> Vec<(Url, Fault)> {
        let hosts = self.bare.copies.iter().flat_map(|copy| &copy.hosts);
        let wrong = hosts.filter(|(_, claim)| *claim != size);
        wrong.map(|(host, claim)| (host.clone(), Fault::WrongLength(*claim))).collect()
    }

    /// Takes the outcome of a pass that went wrong, and gives the mirrors that it proves wrong.
    pub fn miss(&mut self, fetch: &Fetch, verdict: Verdict) -> Vec<(usize, Fault)> {
        self.bare.copies = fetch.copies().to_vec();
        let blamed = match verdict {
            Verdict::Wrong(fault) => self.note_mismatch(&fault),
            Verdict::Failed(failure) => {
                self.note_failure(failure);
                Vec::new()
            }
            Verdict::NoRoom => self.note_full_disk(),
        };
        for source in &mut self.mirrors {
            source.tried = Ranges::new();
        }
        blamed
    }

    /// Whether a full disk may be the doing of mirrors that overstate the size, while another
    /// has not vouched for that. If not, the download should stop with what it has.
    pub fn may_outlast_full_disk(&self, fetch: &Fetch) -> bool {
        let mut mirrors = self.mirrors.iter().zip(fetch.copies());
        let has_dissent =
            mirrors.any(|(source, copy)| source.state != State::Out && copy.size != self.size());
        self.pass != Pass::Fill || (self.bare.limit.is_none() && has_dissent)
    }

    /// What is left to try, for an output of `len` bytes that has the ranges of [`Spread::held`].
    /// A failure is to name `offset`.
    pub fn turns(&self, offset: u64, len: u64) -> Turns {
        let faults = self.mirrors.iter().map(|source| source.fault.clone()).collect();
        let mut failure = Failure::new(offset, faults);
        let mut shunned = Vec::new();
        for (mirror, source) in self.mirrors.iter().enumerate() {
            if source.state != State::Out {
                failure.unproven.push(mirror);
            }
            if let State::Deferred(Some(host)) = &source.state {
                shunned.push((host.clone(), source.fault.clone()));
            }
        }
        let mut turns = Turns::new(failure, self.bare.limit, len);
        turns.has_gaps = self.held().bytes() < len;
        turns.has_filled_disk = self.has_filled_disk;
        turns.shunned = shunned;
        turns
    }

    /// Picks the mirrors of the next trial that can tell anything, and gives its ranges.
    fn next_trial(&mut self) -> Option<Ranges> {
        while let Some(trial) = self.trials.pop_front() {
            let size = self.size()?;
            self.asked = self.open_mirrors();
            self.asked.retain(|it| self.bare.copies[*it].size.is_none_or(|its| its == size));
            let ranges = match trial {
                Trial::WithoutEarlier => self.earlier.clone(),
                Trial::Without(suspect) => {
                    self.asked.retain(|mirror| *mirror != suspect);
                    self.mirrors[suspect].filled.clone()
                }
                Trial::Only(only) => {
                    self.asked.retain(|it| *it == only && self.bare.copies[only].size.is_some());
                    self.mirrors[only].filled.gaps(0..size)
                }
            };
            let ranges = self.bare.cover(ranges.iter());
            if !self.asked.is_empty() && !ranges.is_empty() {
                return Some(ranges);
            }
            if self.trials.is_empty() {
                self.end_round();
            }
        }
        None
    }

    fn note_mismatch(&mut self, fault: &Fault) -> Vec<(usize, Fault)> {
        let size = self.size().unwrap_or(0);
        let mut judged = self.open_mirrors();
        judged.retain(|it| {
            self.bare.copies[*it].size == Some(size) && self.share_in_round(*it) == size
        });
        let mut blamed = Vec::new();
        for &mirror in &judged {
            let source = &mut self.mirrors[mirror];
            source.state = match &self.bare.copies[mirror].version {
                Version::One { host: None, .. } => {
                    blamed.push((mirror, fault.clone()));
                    State::Out
                }
                Version::One { host, .. } => State::Deferred(host.clone()),
                // Its file has changed meanwhile, or it has several hosts.
                Version::Unseen | Version::Several => State::Deferred(None),
            };
            source.fault = more_telling(&source.fault, fault.clone());
            source.has_wrong_file = true;
        }
        if self.pass == Pass::Fill && judged.is_empty() {
            self.plan_trials();
        }
        if self.trials.is_empty() {
            self.end_round();
        }
        blamed
    }

    fn plan_trials(&mut self) {
        let mut suspects = Vec::from_iter(0..self.mirrors.len());
        suspects.sort_by_key(|mirror| self.mirrors[*mirror].filled.bytes());
        self.trials.push_back(Trial::WithoutEarlier);
        self.trials.extend(suspects.iter().map(|mirror| Trial::Without(*mirror)));
        self.trials.extend(suspects.iter().rev().map(|mirror| Trial::Only(*mirror)));
    }

    fn note_failure(&mut self, failure: Failure) {
        for &mirror in &self.asked {
            let fault = &failure.faults[mirror];
            let claim = self.bare.copies[mirror].size;
            let has_other_size = claim.is_some() && claim != self.bare.size();
            let source = &mut self.mirrors[mirror];
            source.state = match fault {
                // The outline may be what is wrong, and the next round goes without it.
                Fault::WrongPiece(_) => State::Open,
                _ if has_other_size => continue,
                Fault::Status(401 | 404 | 410 | 429) | Fault::TooLarge(_) => State::Out,
                _ => State::Deferred(None),
            };
            source.fault = more_telling(&source.fault, fault.clone());
        }
        if self.trials.is_empty() {
            self.end_round();
        }
    }

    fn note_full_disk(&mut self) -> Vec<(usize, Fault)> {
        let mut blamed = Vec::new();
        for mirror in self.open_mirrors() {
            let source = &mut self.mirrors[mirror];
            if self.pass != Pass::Fill {
                // A mirror's turn can make room.
                source.state = State::Deferred(None);
            } else if self.bare.copies[mirror].size == self.bare.size() {
                self.has_filled_disk = true;
                source.fault = Fault::TooLarge(source.filled.bytes());
                source.has_wrong_file = true;
                source.state = State::Out;
                blamed.push((mirror, source.fault.clone()));
            }
        }
        self.trials.clear();
        self.end_round();
        blamed
    }

    /// Keeps the bytes of all mirrors but those with a wrong file, and forgets the size.
    fn end_round(&mut self) {
        for (source, copy) in self.mirrors.iter_mut().zip(&mut self.bare.copies) {
            let filled = std::mem::take(&mut source.filled);
            if !source.has_wrong_file {
                self.earlier.extend(filled.iter());
                source.kept.extend(filled.iter());
            }
            copy.reset();
        }
        self.bare.outline = None;
    }

    fn share_in_round(&self, mirror: usize) -> u64 {
        self.in_use(&self.mirrors[mirror].filled) + self.mirrors[mirror].tried.bytes()
    }

    /// How many bytes of these ranges of the output are a part of this pass's file.
    fn in_use(&self, ranges: &Ranges) -> u64 {
        let mut ranges: Ranges = ranges.within(0..self.size().unwrap_or(0)).collect();
        if let Pass::Trial(replaced) = &self.pass {
            ranges.subtract(replaced);
        }
        ranges.bytes()
    }

    fn open_mirrors(&self) -> Vec<usize> {
        (0..self.mirrors.len()).filter(|it| self.mirrors[*it].state == State::Open).collect()
    }
}
