//! Finds the mirrors' outboards, and fetches the parts that transfers and queries wait for.

use super::job::{Job, Task};
use super::peer::{Tier, Tree};
use super::standing::Ranging;
use super::{Action, Fetch, Head, RequestId};
use crate::Mirror;
use crate::feed::Part;
use crate::pin::PinnedOutboard;
use baostream_encoding::{Checkpoint, GroupSize, Layout, Ranges};
use bytes::Bytes;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;
use url::Url;

/// Outboards are fetched in whole pages, since a parent's neighbours are likely to
/// be needed next.
const PAGE: u64 = 4096;
/// The most that is kept of an outboard, apart from its front.
const KEPT: u64 = 1 << 20;
/// For random access more is kept. An outboard that fits is fetched in larger steps once a
/// sixteenth of it has been needed, so that most reads soon take one request.
const KEPT_FOR_RANDOM_ACCESS: u64 = 8 << 20;
const LARGE_STEP: u64 = 64 << 10;
/// The proof is fetched ahead for what the link carries in this time, up to so many groups.
const TIME_AHEAD: Duration = Duration::from_secs(6);
const GROUPS_AHEAD: u64 = 6144;
/// Up to so many ranges go in requests of their own. A host that cannot send several at
/// once, as a bucket cannot, takes a round trip to say so.
const FEW: usize = 8;

/// Unverified bytes of a mirror's outboard, whose length header is right.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OutboardPart {
    /// The mirror that sent them.
    pub mirror: usize,
    /// The outboard's layout.
    pub layout: Layout,
    /// The bytes asked for, cut to the outboard's size.
    pub bytes: Bytes,
}

#[derive(Debug)]
pub(super) struct Outboard {
    pub layout: Layout,
    /// Where it was found, after any redirects: behind those, another host may have
    /// another outboard.
    pub url: Url,
    pub head: Head,
    /// Its first page; or all of it, from a host that ignores ranges.
    pub front: Bytes,
    /// Other bytes by their offset, each within one page, and those offsets with the oldest first.
    pages: BTreeMap<u64, Box<[u8]>>,
    by_age: VecDeque<u64>,
    /// What to ask for along with the next pages that are needed.
    ahead: Ranges,
    form: Form,
}

/// How an outboard lies in the file at its URL.
#[derive(Debug)]
enum Form {
    /// It is that file.
    Alone,
    /// That is the tree of a growing file, and `front` is the trailer that follows it.
    Growing(Checkpoint),
    /// That is a pin, and it starts at this offset.
    InPin(u64),
}

/// Runs of one mirror's outboard, joined, as they come in.
#[derive(Debug)]
pub(super) struct Gather {
    pub tree: usize,
    pub missing: Ranges,
    pub bytes: Vec<u8>,
    /// Each run, with its place in `bytes`.
    runs: Vec<(Range<u64>, usize)>,
}

/// A call of `want_outboard` that has not been answered.
#[derive(Debug)]
pub(super) struct Query {
    pub id: RequestId,
    pub group: Option<GroupSize>,
    pub range: Range<u64>,
    pub gather: Option<Gather>,
}

impl Outboard {
    pub fn new(layout: Layout, url: Url, head: Head, front: Bytes) -> Self {
        let (pages, by_age) = Default::default();
        Self { layout, url, head, front, pages, by_age, ahead: Ranges::new(), form: Form::Alone }
    }

    fn growing(checkpoint: &Checkpoint, url: Url) -> Self {
        let layout = Layout::new(checkpoint.claimed_len(), GroupSize::DEFAULT);
        let outboard = Self::new(layout, url, Head::default(), checkpoint.trailer().into());
        Self { form: Form::Growing(checkpoint.clone()), ..outboard }
    }

    /// The one that `mirror` has if that is a pin, which need not be asked for it.
    pub fn pinned(mirror: &Mirror) -> Option<Self> {
        let PinnedOutboard { layout, range } = mirror.pinned_outboard()?;
        let outboard = Self::new(*layout, mirror.url().clone(), Head::default(), Bytes::new());
        if range.is_empty() {
            let header = layout.claimed_len().unverified().to_le_bytes();
            return Some(Self { front: Bytes::copy_from_slice(&header), ..outboard });
        }
        Some(Self { form: Form::InPin(range.start), ..outboard })
    }

    /// Up to where there is something to ask for at `url`.
    fn end(&self) -> u64 {
        match &self.form {
            Form::Alone => self.layout.size(),
            Form::Growing(checkpoint) => checkpoint.tree_size(),
            Form::InPin(start) => start + self.layout.size(),
        }
    }

    /// Starts on `runs`, with what is at hand of them. `tree` is its mirror.
    pub fn gather(&self, tree: usize, runs: impl IntoIterator<Item = Range<u64>>) -> Gather {
        let mut gather = Gather { tree, missing: Ranges::new(), bytes: vec![], runs: vec![] };
        let mut add = |run: Range<u64>| {
            gather.missing.insert(run.clone());
            gather.runs.push((run.clone(), gather.bytes.len()));
            gather.bytes.resize(gather.bytes.len() + (run.end - run.start) as usize, 0);
        };
        for run in runs.into_iter().filter(|run| !run.is_empty()) {
            match &self.form {
                Form::Alone => add(run),
                Form::Growing(checkpoint) => checkpoint.locate(run).for_each(&mut add),
                Form::InPin(start) => add(start + run.start..start + run.end),
            }
        }
        gather.runs.sort_by_key(|(run, _)| run.start);
        let front_at = if matches!(self.form, Form::Growing(_)) { self.end() } else { 0 };
        gather.fill(front_at, &self.front);
        let lacking: Ranges =
            gather.missing.iter().map(|it| it.start / PAGE * PAGE..it.end).collect();
        for (start, page) in lacking.iter().flat_map(|run| self.pages.range(run)) {
            gather.fill(*start, page);
        }
        gather
    }

    /// Keeps `run`, and forgets the oldest pages beyond `room` bytes.
    fn keep(&mut self, mut start: u64, mut run: &[u8], room: u64) {
        while !run.is_empty() {
            let (page, rest) = run.split_at(run.len().min((PAGE - start % PAGE) as usize));
            if self.pages.insert(start, page.into()).is_none() {
                self.by_age.push_back(start);
            }
            (start, run) = (start + page.len() as u64, rest);
        }
        let excess = self.by_age.len().saturating_sub((room / PAGE) as usize);
        for oldest in self.by_age.drain(..excess) {
            self.pages.remove(&oldest);
        }
    }

    /// Whether it can be kept whole, and is in such demand that the rest will be needed too.
    fn is_worth_having(&self) -> bool {
        let kept = self.pages.len() as u64 * PAGE;
        let size = self.layout.size();
        size <= KEPT_FOR_RANDOM_ACCESS && kept >= LARGE_STEP.max(size / 16)
    }
}

impl Gather {
    fn fill(&mut self, start: u64, bytes: &[u8]) {
        let span = start..start + bytes.len() as u64;
        let first = self.runs.partition_point(|(run, _)| run.end <= start);
        for (run, at) in self.runs[first..].iter().take_while(|(run, _)| run.start < span.end) {
            let from = run.start.max(start);
            let to = run.end.min(span.end);
            let part = &bytes[(from - start) as usize..(to - start) as usize];
            self.bytes[at + (from - run.start) as usize..][..part.len()].copy_from_slice(part);
        }
        self.missing.remove(span);
    }
}

impl Fetch {
    /// Takes the next step in looking for the outboard of `mirror`, if there is one.
    pub(super) fn probe(&mut self, mirror: usize) {
        let peer = &self.peers[mirror];
        let first = Ranges::from(0..PAGE);
        let (url, ranges, task) = match &peer.tree {
            Tree::Untried if let Some((checkpoint, url)) = peer.mirror.growing(Part::Tree) => {
                self.peers[mirror].tree = Tree::Found(Outboard::growing(checkpoint, url).into());
                return self.replan();
            }
            Tree::Untried => (peer.mirror.outboard_url(self.hash), first, Task::Probe(Vec::new())),
            Tree::Missing(_) => (peer.mirror.data_url(self.hash), Ranges::new(), Task::Locate),
            Tree::Moved(url) => (url.clone(), first, Task::Probe(Vec::new())),
            Tree::Found(_) | Tree::Unusable(_) => return,
        };
        let is_probe = |job: &Job| matches!(job.task, Task::Probe(_) | Task::Locate);
        if !self.jobs.iter().any(|job| job.mirror == mirror && is_probe(job)) {
            self.add_job(mirror, url, ranges.clone(), ranges, task);
        }
    }

    /// The best outboard of the `ranked` mirrors that `suits`, that of `own` among equals.
    /// Unless it is a sound mirror's, the mirrors not yet asked for theirs are asked.
    pub(super) fn find_tree(
        &mut self,
        ranked: &[usize],
        own: Option<usize>,
        suits: impl Fn(usize, &Layout) -> bool,
    ) -> Option<usize> {
        let tier = |tree: usize| self.peers[tree].tier(self.now);
        let is_fit = |tree: &usize| {
            self.peers[*tree].outboard().is_some_and(|outboard| suits(*tree, &outboard.layout))
        };
        // The ranking is by tier first.
        let best = ranked.iter().copied().find(is_fit);
        let best = own.filter(|own| is_fit(own) && Some(tier(*own)) <= best.map(tier)).or(best);
        if best.is_none_or(|tree| tier(tree) > Tier::Sound) {
            self.wants_trees = true;
        }
        best
    }

    /// Gives each query an outboard, or a better one if its own is slow, and answers
    /// those that are whole.
    pub(super) fn serve_queries(&mut self, ranked: &[usize]) {
        for mut query in std::mem::take(&mut self.queries) {
            let group = query.group;
            let suits = |_: usize, layout: &Layout| group.is_none_or(|it| layout.group() == it);
            let serving = query.gather.as_ref().map(|gather| gather.tree);
            if let Some(tree) = serving.filter(|tree| self.is_late_with_pages(*tree)) {
                self.note_slow(tree);
            }
            let found = self.find_tree(ranked, serving, suits).filter(|tree| {
                serving.is_none_or(|old| {
                    self.peers[*tree].tier(self.now) < self.peers[old].tier(self.now)
                })
            });
            if let Some((tree, outboard)) =
                found.and_then(|at| Some((at, self.peers[at].outboard()?)))
            {
                let run = query.range.start..query.range.end.min(outboard.layout.size());
                query.gather = Some(outboard.gather(tree, [run]));
            }
            let whole = query.gather.take_if(|gather| gather.missing.is_empty());
            let part = whole.and_then(|Gather { tree, bytes, .. }| {
                self.peers[tree].note_progress();
                let layout = self.peers[tree].outboard()?.layout;
                Some(OutboardPart { mirror: tree, layout, bytes: bytes.into() })
            });
            let has_hope = self.peers.iter().any(|peer| match &peer.tree {
                Tree::Found(outboard) => suits(0, &outboard.layout),
                Tree::Unusable(_) => false,
                _ => true,
            });
            if part.is_none() && has_hope {
                self.queries.push(query);
            } else {
                self.actions.push_back(Action::Outboard(query.id, part));
            }
        }
    }

    fn is_late_with_pages(&self, mirror: usize) -> bool {
        let patience = self.peers[mirror].patience();
        let is_late = |job: &Job| job.is_pages_of(mirror) && self.now >= job.progressed + patience;
        self.peers.len() > 1 && self.jobs.iter().any(is_late)
    }

    fn gathers(&mut self) -> impl Iterator<Item = &mut Gather> {
        let queries = self.queries.iter_mut().filter_map(|query| query.gather.as_mut());
        queries.chain(self.jobs.iter_mut().filter_map(Job::gather_mut))
    }

    /// Fetches the proof for what follows a `segment` of `mirror`, in large steps. Later segments
    /// then need not wait for theirs, nor give it their connection.
    pub(super) fn read_proof_ahead(&mut self, mirror: usize, tree: usize, segment: &Ranges) {
        let Some(end) = segment.iter().next_back().map(|run| run.end) else { return };
        let len = self.peers[mirror].standing.bytes_in(TIME_AHEAD);
        let Tree::Found(outboard) = &mut self.peers[tree].tree else { return };
        let span = end..end.saturating_add(len.min(GROUPS_AHEAD * outboard.layout.group().bytes()));
        let wanted: Ranges =
            self.demand.due.within(span.clone()).chain(self.demand.later.within(span)).collect();
        let Some(run) = wanted.iter().next().filter(|run| run.start == end) else { return };
        let mut gather = outboard.gather(tree, outboard.layout.proof(run));
        for job in self.jobs.iter().filter(|job| job.is_pages_of(tree)) {
            gather.missing.subtract(&job.body.wanted);
        }
        let is_asking = self.jobs.iter().any(|job| job.lacks() == Some(tree));
        if is_asking || 3 * gather.missing.bytes() >= gather.bytes.len() as u64 {
            outboard.ahead = gather.missing;
        }
    }

    /// Asks for the pages that something waits for, and that are not on their way.
    pub(super) fn request_pages(&mut self) {
        let mut needs: BTreeMap<usize, Ranges> = BTreeMap::new();
        self.gathers().for_each(|it| needs.entry(it.tree).or_default().extend(it.missing.iter()));
        for (tree, mut need) in needs {
            if let Tree::Found(outboard) = &mut self.peers[tree].tree {
                need.extend(std::mem::take(&mut outboard.ahead).iter());
            }
            let peer = &self.peers[tree];
            let room = self.room(tree);
            let Some(outboard) = peer.outboard().filter(|_| self.now >= peer.retry_at) else {
                continue;
            };
            let coming = self.jobs.iter().filter(|job| job.is_pages_of(tree));
            let room = room.saturating_sub(coming.clone().count());
            coming.flat_map(|job| job.body.wanted.iter()).for_each(|range| need.remove(range));
            let url = outboard.url.clone();
            let size = outboard.end();
            let is_eager = self.policy.is_random_access && outboard.is_worth_having();
            let step = if is_eager { LARGE_STEP } else { PAGE };
            let pages = |run: Range<u64>| {
                let end = run.end.checked_next_multiple_of(step).unwrap_or(size);
                run.start / step * step..end.min(size)
            };
            let pages: Ranges = need.iter().map(pages).collect();
            let mut runs = pages.iter().peekable();
            // At the start each further request would need a new connection.
            let goes_apart = self.len.is_some() || outboard.head.is_from_bucket;
            let ranging = match self.ranging(tree) {
                Ranging::Many if goes_apart && pages.iter().count() <= FEW.min(room) => {
                    Ranging::One
                }
                ranging => ranging,
            };
            for _ in 0..room {
                let batch = self.batch(tree, ranging, &mut runs, u64::MAX);
                if batch.is_empty() {
                    break;
                }
                self.add_job(tree, url.clone(), ranging.ask(&batch), batch, Task::Pages);
            }
        }
    }

    /// Hands bytes of the outboard of `tree` to all that wait for them.
    pub(super) fn share_pages(&mut self, tree: usize, start: u64, bytes: &[u8]) {
        let mut is_whole = false;
        for gather in self.gathers().filter(|it| it.tree == tree && !it.missing.is_empty()) {
            gather.fill(start, bytes);
            is_whole |= gather.missing.is_empty();
        }
        if is_whole {
            self.replan();
        }
        if let Tree::Found(outboard) = &mut self.peers[tree].tree {
            let room = if self.policy.is_random_access { KEPT_FOR_RANDOM_ACCESS } else { KEPT };
            outboard.keep(start, bytes, room);
        }
    }
}
