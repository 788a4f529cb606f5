//! Brings a folder up to date in one step, by swapping it with a new tree.
//!
//! The plan is made for the folder as in any other run, and nothing is written there. The wanted
//! files are fetched into a `workshop` beside it, where a run that is killed keeps them. All that is
//! to stay is then carried over by hard links, the run is finished in the new tree, and the two are
//! swapped.

mod carry;
mod workshop;

use super::history::History;
use super::job::{Item, Job};
use super::plan::{Plan, Want, is_executable};
use super::protected::Protected;
use super::report::FolderReport;
use super::staging::Staging;
use super::survey::PathState;
use super::{LOCK_POLL, WriteOptions, fetch, finish, links, wait_for_lock};
use crate::StagedFile;
use crate::filesystem::lock::FolderLock;
use crate::filesystem::marker::Marker;
use crate::filesystem::scope::Scope;
use crate::local::in_place::{changed, open_regular};
use baostream_blob::{Error, Event, Source, unblock};
use baostream_encoding::Params;
use carry::Carrier;
use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use workshop::Workshop;

/// A run whose plan is made.
struct Swap {
    job: Arc<Job>,
    entries: Vec<Item>,
    plan: Plan,
    /// The paths that the new tree does not take from the folder.
    replaced: HashSet<PathBuf>,
    /// It writes to the new tree, and holds the workshop's lock.
    staging: Arc<Staging>,
    workshop: Workshop,
}

pub(super) async fn write(job: Arc<Job>, source: Arc<dyn Source>) -> Result<FolderReport, Error> {
    let shared = job.clone();
    let (entries, protected) =
        unblock(move || Ok::<_, Error>((shared.select()?, Protected::new(&shared)?))).await?;
    let protected = Arc::new(protected);
    let (workshop, lock) = enter_workshop(&job, &protected).await?;
    let swap = unblock(move || Swap::prepare(job, entries, &protected, workshop, lock)).await?;
    fetch(&swap.staging, &swap.plan.wanted, source, true).await?;
    unblock(move || swap.finish()).await
}

/// Waits until no other run is writing to the folder, in this way or the usual one.
async fn enter_workshop(
    job: &Arc<Job>,
    protected: &Arc<Protected>,
) -> Result<(Workshop, FolderLock), Error> {
    loop {
        let shared = job.clone();
        let protected = protected.clone();
        let (workshop, scope) = unblock(move || Workshop::open(&shared.folder, &protected)).await?;
        let lock = match wait_for_lock(job, &scope, &workshop.path).await {
            // The run before has cleared it away.
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => continue,
            lock => lock?,
        };
        if FolderLock::is_held(&workshop.folder) {
            job.tell(Event::Waiting(&format!("another run is writing to {:?}", job.folder)));
        }
        while FolderLock::is_held(&workshop.folder) {
            unblock(|| std::thread::sleep(LOCK_POLL)).await;
        }
        return Ok((workshop, lock));
    }
}

impl Swap {
    fn prepare(
        job: Arc<Job>,
        entries: Vec<Item>,
        protected: &Protected,
        workshop: Workshop,
        lock: FolderLock,
    ) -> Result<Self, Error> {
        workshop.check_file_system()?;
        let mut plan = Plan::new(&job, &job.with_paths(&entries), &Marker::default(), protected)?;
        protected.check(&job, &plan)?;
        History::open(&job).check(&job, &plan, protected)?;
        let mut failures = std::mem::take(&mut plan.report.failures);
        links::refuse_unsafe(&job, &mut plan, &mut failures);
        plan.report.failures = failures;
        want_copies_for_modes(&job, &mut plan);

        let wanted = plan.wanted.iter().map(|want| &job.member(want.member).path);
        let links = plan.links.iter().map(|(link, _)| &job.directory.symlinks()[*link].path);
        let mut replaced: HashSet<_> = wanted.chain(links).map(PathBuf::from).collect();
        replaced.extend(plan.removals.iter().map(|removal| removal.path.clone()));

        let tree = workshop.tree();
        let tree_job = Arc::new(Job {
            directory: job.directory.clone(),
            hash: job.hash,
            checksums: job.checksums.clone(),
            folder: tree.clone(),
            options: WriteOptions { delays: false, ..job.options.clone() },
            index: job.index.clone(),
            listener: job.listener.clone(),
        });
        let mut scope = &tree;
        if plan.report.failures.is_empty() {
            resume(&workshop, &tree_job, &mut plan)?;
        } else {
            // There will be no swap, so no tree is begun.
            plan.wanted.clear();
            scope = &workshop.path;
        }
        // It has no file of its own, which would be swapped in. The next run clears the tree anyway.
        let marker = Marker::unheld(Scope::below(scope).map_err(Error::at(scope))?);
        let report = std::mem::take(&mut plan.report);
        let staging = Arc::new(Staging::new(tree_job, marker, lock, report));
        Ok(Self { job, entries, plan, replaced, staging, workshop })
    }

    fn finish(mut self) -> Result<FolderReport, Error> {
        let (_, mut report) = self.staging.close();
        if !report.failures.is_empty() {
            report.is_held_back = true;
            return Ok(report.sorted());
        }
        let has_changes = !self.replaced.is_empty() || !self.plan.folders.is_empty();
        if has_changes || !self.workshop.folder.exists() {
            self.check_unchanged()?;
            let index = self.job.index.clone();
            index.across_linking(|| self.swap(&mut report))?;
        } else {
            self.workshop.clear_tree()?;
            finish::sync(&self.job, &self.plan).map_err(Error::at(&self.job.folder))?;
        }
        if report.failures.is_empty() {
            self.record()?;
        }
        self.plan.note_remains(&self.job, &mut report);
        Ok(report.sorted())
    }

    /// Fails if a file that was found right has been changed since, perhaps by another run.
    fn check_unchanged(&self) -> Result<(), Error> {
        for &member in &self.plan.right {
            let path = self.job.target(member);
            let (hash, _) = self.job.index.hash(&path).map_err(Error::at(&path))?;
            if self.job.checksum(member).is_none() && hash != self.job.member(member).hash {
                return Err(Error::at(&path)(changed()));
            }
        }
        Ok(())
    }

    fn swap(&mut self, report: &mut FolderReport) -> Result<(), Error> {
        let mut carrier = Carrier::new(&self.workshop);
        carrier.carry_all_but(&self.replaced)?;
        for (_, path_state) in self.plan.links.iter_mut().chain(&mut self.plan.folders) {
            *path_state = PathState::Free(0);
        }
        finish::add_other_entries(&self.staging, &self.plan, report);
        if !report.failures.is_empty() {
            report.is_held_back = true;
            return Ok(());
        }
        carrier.seal()?;
        finish::sync(&self.staging.job, &self.plan).map_err(Error::at(&self.job.folder))?;
        self.staging.check_lock()?;
        self.workshop.swap()?;
        report.deleted = self.plan.removals.len() as u64;
        carrier.carry_latecomers(&self.replaced)?;
        self.workshop.clear_tree()
    }

    /// The new tree has another identity than the old, so its record is made once it is in place.
    fn record(&self) -> Result<(), Error> {
        let job = &self.job;
        let scope = Scope::below(&job.folder).map_err(Error::at(&job.folder))?;
        let mut history = History::open(job);
        history.begin(job, &scope, &job.with_paths(&self.entries), &self.plan)?;
        history.end(job, true);
        Ok(())
    }
}

/// A file that is shared with the old tree cannot change its mode, so the new tree gets a copy.
fn want_copies_for_modes(job: &Job, plan: &mut Plan) {
    let modes: HashSet<usize> = plan.modes.drain(..).collect();
    plan.right.retain(|member| !modes.contains(member));
    for member in modes {
        let size = job.size(member).unwrap_or(0);
        plan.report.unchanged -= 1;
        plan.report.size -= size;
        plan.report.reused -= size;
        job.tell(Event::Discarded(size));
        plan.wanted.push(Want { member, path_state: PathState::Taken });
    }
    plan.wanted.sort_unstable_by_key(|want| want.member);
}

/// Leaves in the new tree only what an earlier run has fetched of the wanted files, and takes those
/// that are whole off the plan. Each of the others starts as a link to its old version, from which
/// it gets the parts that are the same, and its owner and mode.
fn resume(workshop: &Workshop, tree_job: &Job, plan: &mut Plan) -> Result<(), Error> {
    let mut kept = HashSet::new();
    let mut wanted = Vec::new();
    for mut want in std::mem::take(&mut plan.wanted) {
        let path = &tree_job.member(want.member).path;
        if let Some(size) = size_if_done(tree_job, want.member) {
            kept.insert(PathBuf::from(path));
            plan.report.copied += 1;
            plan.report.size += size;
            plan.report.reused += size;
            tree_job.tell(Event::Reused(size));
            continue;
        }
        kept.insert(format!("{path}{}", StagedFile::PARTIAL_ENDING).into());
        if want.path_state != PathState::Taken {
            want.path_state = PathState::Free(0);
        }
        wanted.push(want);
    }
    workshop.clear_tree_but(&kept)?;
    let mut carrier = Carrier::new(workshop);
    carrier.carry_folders_above("".as_ref())?;
    for want in &wanted {
        let path = tree_job.member(want.member).path.as_ref();
        carrier.carry_folders_above(path)?;
        if want.path_state == PathState::Taken {
            carrier.link(path)?;
        }
    }
    plan.wanted = wanted;
    Ok(())
}

/// The size of a member, if the new tree has it whole and as a file of its own.
fn size_if_done(tree_job: &Job, member: usize) -> Option<u64> {
    let path = tree_job.target(member);
    // After a kill, the tree may be the old one, with links of any kind.
    if fs::canonicalize(&path).ok()? != path {
        return None;
    }
    let (file, stamp) = open_regular(&path).ok()?;
    let mode = is_executable(&file.metadata().ok()?);
    if tree_job.executable(member).zip(mode).is_some_and(|(wanted, is)| wanted != is)
        || tree_job.size(member).is_some_and(|size| size != stamp.len)
    {
        return None;
    }
    let hash = Params::default().hash_file(&file).ok()?.hash();
    if tree_job.is_content(member, &file, hash).ok()? { Some(stamp.len) } else { None }
}
