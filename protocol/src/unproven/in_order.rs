//! A file without a proof, read in order through a window, so that no copy of it is needed.
//!
//! Such a file can be judged only at its end, and then none of it is left to compare. So after a
//! mismatch each mirror gets a pass of its own. A pass is in ranges, unless those have not done or
//! have come from several versions of the file: then it is one stream.

use super::more_telling;
use crate::fetch::bare::{Bare, Replica, Version};
use crate::fetch::{Action, Failure, Fault, Fetch, Head};
use baostream_encoding::Ranges;
use bytes::Bytes;
use std::collections::{BTreeMap, VecDeque};
use url::Url;

/// How much is asked for until the caller has seen the size, and has chosen a window.
const FIRST_WINDOW: u64 = 1 << 20;

/// The state of reading one file in order. Mirrors are named by their index.
///
/// For each [`InOrder::start`], show the fetch's actions to [`InOrder::take`], and take the bytes
/// from [`InOrder::next_bytes`] until [`InOrder::outcome`] has one. If that is a failure or the file
/// is wrong, call [`InOrder::miss`].
#[derive(Debug)]
pub struct InOrder {
    urls: Vec<Url>,
    passes: VecDeque<Pass>,
    faults: Vec<Fault>,
    /// Whether nothing but its headers can tell that the file has changed meanwhile.
    is_unchecked: bool,
    progress: Progress,
}

#[derive(Debug, Clone, PartialEq)]
enum Pass {
    Ranges(Vec<usize>),
    Stream(usize),
}

/// How far the first of the passes has come.
#[derive(Debug, Default)]
struct Progress {
    /// Where it started, the next byte for the caller, and up to where bytes have been asked for.
    start: u64,
    position: u64,
    asked: u64,
    window: u64,
    /// The size that is claimed, and the head of the first response.
    size: Option<u64>,
    head: Option<Head>,
    /// Bytes that have come early, by their offset.
    early: BTreeMap<u64, Bytes>,
    failure: Option<Failure>,
}

impl InOrder {
    /// Reads a file that will be checked, from all of `urls`.
    pub fn checked(urls: Vec<Url>) -> Self {
        let all = Vec::from_iter(0..urls.len());
        let mut passes = VecDeque::from([Pass::Ranges(all.clone())]);
        if all.len() > 1 {
            passes.extend(all.iter().map(|mirror| Pass::Ranges(vec![*mirror])));
        }
        let faults = vec![Fault::NoProof; urls.len()];
        Self { urls, passes, faults, is_unchecked: false, progress: Progress::default() }
    }

    /// Reads whatever the first mirror has at `url`, and sees to it that this is one version.
    pub fn unchecked(url: Url) -> Self {
        Self { is_unchecked: true, ..Self::checked(vec![url]) }
    }

    /// Sets a new `fetch` to the present pass, from `offset` on if that is in ranges. Gives the
    /// offset that it starts at, or the failure if no pass is left.
    pub fn start(&mut self, fetch: &mut Fetch, offset: u64) -> Result<u64, Failure> {
        self.progress = Progress::default();
        match self.passes.front() {
            Some(Pass::Ranges(mirrors)) => {
                let asked = offset + FIRST_WINDOW;
                self.progress =
                    Progress { start: offset, position: offset, asked, ..Progress::default() };
                let copies = self.urls.iter().cloned().map(Replica::new).collect();
                fetch.want_bare(Bare { copies, ..Bare::default() }, mirrors, Ranges::new());
                fetch.want_more_bare(offset..asked, offset);
            }
            Some(Pass::Stream(mirror)) => {
                fetch.want_unproven(*mirror, self.urls[*mirror].clone(), Ranges::all());
            }
            None => return Err(Failure::new(0, self.faults.clone())),
        }
        Ok(self.progress.start)
    }

    /// Notes what an action of `fetch` says.
    pub fn take(&mut self, fetch: &Fetch, action: Action) {
        let progress = &mut self.progress;
        match action {
            Action::Claimed(size) => {
                progress.size = Some(size);
                progress.head = fetch.copies().iter().find_map(|copy| copy.first.clone());
                if size < progress.start {
                    self.fail(Fault::Unsteady);
                }
            }
            Action::Begun(head) if head.is_compressed => self.fail(Fault::Compressed),
            Action::Begun(head) => match &progress.head {
                Some(first) if first.validator() != head.validator() => self.fail(Fault::Unsteady),
                Some(_) => {}
                None => {
                    progress.size = head.size();
                    progress.head = Some(head);
                }
            },
            Action::Unverified(offset, bytes) => {
                let known = progress.early.entry(offset).or_default();
                if known.len() < bytes.len() {
                    *known = bytes;
                }
                if self.is_unchecked && self.is_of_several_versions(fetch) {
                    self.fail(Fault::Unsteady);
                }
            }
            Action::Failed(failure) => progress.failure = Some(failure),
            _ => {}
        }
    }

    /// The head of this pass's first response, once there is one.
    pub fn head(&self) -> Option<&Head> {
        self.progress.head.as_ref()
    }

    /// The size that this claims, if it claims one.
    pub fn size(&self) -> Option<u64> {
        self.progress.size
    }

    /// Lets this pass hold so many bytes that have come early.
    pub fn set_window(&mut self, bytes: u64) {
        self.progress.window = bytes;
    }

    /// The next bytes of the file, if they have come. It asks `fetch` for more as the window moves.
    pub fn next_bytes(&mut self, fetch: &mut Fetch) -> Option<Bytes> {
        let progress = &mut self.progress;
        if let (Some(Pass::Ranges(_)), Some(size)) = (self.passes.front(), progress.size) {
            let end = size.min(progress.position.saturating_add(progress.window));
            // Steps keep the requests large.
            let step = (progress.window / 8).next_multiple_of(FIRST_WINDOW);
            let end = if end == size { end } else { end - end % FIRST_WINDOW };
            if end > progress.asked && (end == size || end - progress.asked >= step) {
                fetch.want_more_bare(progress.asked..end, progress.position);
                progress.asked = end;
            }
        }
        while progress.failure.is_none() {
            let first = progress.early.first_entry().filter(|it| *it.key() <= progress.position)?;
            let (offset, bytes) = first.remove_entry();
            let seen = (progress.position - offset) as usize;
            if seen < bytes.len() {
                progress.position = offset + bytes.len() as u64;
                return Some(bytes.slice(seen..));
            }
        }
        None
    }

    /// How this pass has ended, if it has. Ask only when `fetch` has no action, and there are no
    /// next bytes.
    pub fn outcome(&self, fetch: &Fetch) -> Option<Result<(), Failure>> {
        let Progress { position, size, failure, .. } = &self.progress;
        if let Some(failure) = failure {
            return Some(Err(Failure { offset: *position, ..failure.clone() }));
        }
        let is_over = match self.passes.front() {
            Some(Pass::Ranges(_)) => *size == Some(*position),
            _ => fetch.deadline().is_none(),
        };
        if is_over { Some(Ok(())) } else { None }
    }

    /// Takes the failure of this pass, or the fault that its complete file shows, and goes on to the
    /// next. Gives the mirror that this proves wrong, if there is one.
    pub fn miss(&mut self, fetch: &Fetch, outcome: Result<Fault, Failure>) -> Option<usize> {
        let mut is_steady = !self.is_of_several_versions(fetch);
        // What was read before the start may be at fault, so the same pass is made again.
        let has_changed = |failure: &Failure| failure.faults.contains(&Fault::Unsteady);
        if self.progress.start > 0 && outcome.as_ref().err().is_none_or(has_changed) {
            return None;
        }
        let (mirror, is_stream) = match self.passes.pop_front()? {
            Pass::Ranges(mirrors) if mirrors.len() > 1 => return None,
            Pass::Ranges(mirrors) => (*mirrors.first()?, false),
            Pass::Stream(mirror) => (mirror, true),
        };
        let is_complete = outcome.is_ok();
        let fault = outcome.unwrap_or_else(|failure| failure.faults[mirror].clone());
        is_steady &= fault != Fault::Unsteady;
        let may_refuse_ranges = !is_complete
            && matches!(fault, Fault::OtherRange | Fault::Status(400 | 403 | 416 | 500..));
        if !is_stream && (may_refuse_ranges || !is_steady) {
            self.passes.push_front(Pass::Stream(mirror));
            return None;
        }
        self.faults[mirror] = more_telling(&self.faults[mirror], fault);
        if is_complete { Some(mirror) } else { None }
    }

    fn is_of_several_versions(&self, fetch: &Fetch) -> bool {
        let differs = |copy: &Replica| {
            let has_other_size = copy.size.is_some() && copy.size != self.progress.size;
            copy.version == Version::Several || (has_other_size && copy.version != Version::Unseen)
        };
        fetch.copies().iter().any(differs)
    }

    fn fail(&mut self, fault: Fault) {
        self.progress.failure = Some(Failure::new(0, vec![fault; self.urls.len()]));
    }
}
