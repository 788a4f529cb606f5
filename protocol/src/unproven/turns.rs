//! A file without a proof from one mirror after another, each asked for all of it.
//!
//! [`Turns`] says which is next and where its bytes go. The caller fetches them with
//! [`Fetch::want_unproven`](crate::fetch::Fetch::want_unproven), which retries and resumes a broken
//! response, and then hashes the result. If that is right it is done; otherwise it calls
//! [`Turns::missed`], and takes the next [`Step`].
//!
//! What the output already holds may be good, so each mirror first goes on from there. But it
//! may also be another mirror's lie, so a wrong result then proves nothing: the mirror is asked
//! for the whole file, into a scratch file, and blamed only if that is wrong too. The output's
//! bytes stay until something better has verified, or their room is needed.

use super::more_telling;
use crate::fetch::{Failure, Fault, Head};
use std::collections::VecDeque;
use url::Url;

/// How often a mirror is asked whose redirects have led to a wrong file.
const DETOURS: u32 = 6;

/// The state of fetching one file without a proof. Mirrors are named by their index.
#[derive(Debug)]
pub struct Turns {
    /// Why the ways before this one did not do.
    earlier: Failure,
    /// The most bytes that the file may have.
    limit: Option<u64>,
    /// How many bytes the output holds.
    held: u64,
    /// Whether some of those are missing, so that it cannot be appended to.
    pub(super) has_gaps: bool,
    /// What stopped each mirror whose turn is over. The next one's turn is now.
    faults: Vec<Fault>,
    /// How often that one has led to a wrong file on another host.
    detours: u32,
    /// The hosts behind redirects whose file was wrong.
    pub(super) shunned: Vec<(Url, Fault)>,
    /// Where the present attempt starts.
    start: Start,
    pub(super) has_filled_disk: bool,
    steps: VecDeque<Step>,
}

/// What [`Turns`] wants done.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Fetch the rest of this mirror's file, and check the whole.
    Fetch(usize, Start),
    /// Cut the output back to this length.
    Truncate(u64),
    /// This host, to which a mirror redirects, has a wrong file. The mirror is asked again.
    Shun(Url, Fault),
    /// This mirror's turn is over.
    Blame(usize, Fault),
    /// No mirror has the file.
    Failed(Failure),
    /// Fail with the error of the last [`Miss::NoRoom`] or [`Miss::Local`].
    Abort,
}

/// What a mirror's bytes are appended to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// The output, which has so many bytes.
    Output(u64),
    /// An empty file, which replaces the output if it turns out right.
    Scratch,
}

/// Why a [`Step::Fetch`] did not bring the right file.
#[derive(Debug, Clone, PartialEq)]
pub enum Miss {
    /// It could not be had.
    Failed(Fault),
    /// It came, from this other host if any, and is wrong.
    Wrong(Fault, Option<Box<Url>>),
    /// The disk filled up at this size, which may be the fault of either side.
    NoRoom(u64),
    /// Something else failed on this machine.
    Local,
}

impl Miss {
    /// A wrong file, from this other host if any.
    pub fn wrong(fault: Fault, host: Option<&Url>) -> Self {
        Self::Wrong(fault, host.cloned().map(Box::new))
    }
}

impl Turns {
    /// A fetch of at most `limit` bytes into an output that has `held`. Only the mirrors that
    /// the `earlier` failure calls unproven are tried.
    pub(super) fn new(earlier: Failure, limit: Option<u64>, held: u64) -> Self {
        Self {
            earlier,
            limit,
            held,
            has_gaps: false,
            faults: Vec::new(),
            detours: 0,
            shunned: Vec::new(),
            start: Start::Output(held),
            has_filled_disk: false,
            steps: VecDeque::new(),
        }
    }

    /// The next thing to do.
    pub fn step(&mut self) -> Step {
        let step = self.steps.pop_front().unwrap_or_else(|| self.next_attempt());
        if let Step::Fetch(_, start) = step {
            self.start = start;
        }
        step
    }

    /// Fails if a response to a request for `url` comes from a host whose file was wrong.
    pub fn check_host(&self, url: &Url, head: &Head) -> Result<(), Miss> {
        if let Some(host) = head.other_host(url)
            && let Some(fault) = self.fault_of(host)
        {
            return Err(Miss::wrong(fault.clone(), Some(host)));
        }
        Ok(())
    }

    /// Fails if the file of a response, whose bytes reach to `end` so far, is too large.
    pub fn check_size(&self, url: &Url, head: &Head, end: u64) -> Result<(), Miss> {
        let Some(mut limit) = self.limit else { return Ok(()) };
        if head.is_compressed {
            // Compression can make a file a little larger.
            limit = limit.saturating_add(limit / 64 + 1024);
        }
        if end.max(head.size().unwrap_or(0)) > limit {
            return Err(Miss::wrong(Fault::TooLarge(limit), head.other_host(url)));
        }
        Ok(())
    }

    /// Takes the outcome of the last [`Step::Fetch`], after which the output has `size` bytes.
    pub fn missed(&mut self, miss: Miss, size: u64) {
        let mirror = self.faults.len();
        self.held = size;
        match (self.start, miss) {
            (Start::Output(start @ 1..), Miss::Wrong(..)) => {
                self.truncate(start);
                self.steps.push_back(Step::Fetch(mirror, Start::Scratch));
            }
            (Start::Output(start), miss) => {
                // Under a limit a full disk is not the mirror's doing, and a later run can resume.
                let is_endless = matches!(miss, Miss::NoRoom(_)) && self.limit.is_none();
                if is_endless || matches!(miss, Miss::Wrong(..)) {
                    self.truncate(start);
                }
                self.end_attempt(miss);
            }
            // The output holds more than the disk has free. An endless response may have left
            // that, so it is dropped to make room.
            (Start::Scratch, Miss::NoRoom(reached)) if reached < size => {
                self.truncate(0);
                self.steps.push_back(Step::Fetch(mirror, Start::Output(0)));
            }
            (Start::Scratch, miss) => self.end_attempt(miss),
        }
    }

    fn next_attempt(&mut self) -> Step {
        while let Some(fault) = self.earlier.faults.get(self.faults.len()) {
            let mirror = self.faults.len();
            if self.earlier.unproven.contains(&mirror) {
                let start = if self.has_gaps { Start::Scratch } else { Start::Output(self.held) };
                return Step::Fetch(mirror, start);
            }
            self.faults.push(fault.clone());
        }
        if self.has_filled_disk {
            return Step::Abort;
        }
        Step::Failed(Failure::new(self.earlier.offset, self.faults.clone()))
    }

    /// `miss` is the mirror's own result, which nothing that the output held can explain.
    fn end_attempt(&mut self, miss: Miss) {
        match miss {
            Miss::Wrong(fault, Some(host)) if self.detours + 1 < DETOURS => {
                self.detours += 1;
                if self.fault_of(&host).is_none() {
                    self.shunned.push((Url::clone(&host), fault.clone()));
                    self.steps.push_back(Step::Shun(*host, fault));
                }
            }
            Miss::Failed(fault) | Miss::Wrong(fault, _) => self.end_turn(fault),
            Miss::NoRoom(size) if self.limit.is_none() => {
                self.has_filled_disk = true;
                self.end_turn(Fault::TooLarge(size));
            }
            Miss::NoRoom(_) | Miss::Local => self.steps.push_back(Step::Abort),
        }
    }

    fn end_turn(&mut self, fault: Fault) {
        let mirror = self.faults.len();
        self.steps.push_back(Step::Blame(mirror, fault.clone()));
        self.detours = 0;
        self.faults.push(more_telling(&self.earlier.faults[mirror], fault));
    }

    fn truncate(&mut self, len: u64) {
        self.held = len;
        self.has_gaps = false;
        self.steps.push_back(Step::Truncate(len));
    }

    fn fault_of(&self, host: &Url) -> Option<&Fault> {
        let (_, fault) = self.shunned.iter().find(|(other, _)| other.origin() == host.origin())?;
        Some(fault)
    }
}
