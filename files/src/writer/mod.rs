//! The one writer of folders: it brings a folder up to date with a directory, from any source.
//!
//! A run takes the folder's lock, and then goes in four steps.
//!
//! 1. The `survey` and the `plan` compare the folder with the directory, and change nothing.
//!    `protected` and `history` may refuse the plan.
//! 2. The copy brings the content that is wanted, and `destination` takes it: from other local
//!    files where the index knows of any, and else from the source.
//! 3. Each verified file waits in `staging` under another name. It is synced and renamed with
//!    others, so that each path has at all times the old file or the new one.
//! 4. What cannot be undone waits for `finish`, and is left out if anything has failed.
//!
//! An `atomic` run does steps 2 to 4 in a new tree beside the folder, and then swaps the two.
//!
//! Every change goes through a handle of the folder, so that none lands outside it, whatever
//! becomes of the folders in it meanwhile. Reads go by path, since all that is read is verified.

mod atomic;
mod destination;
mod finish;
mod history;
mod job;
mod links;
mod plan;
mod protected;
mod record;
mod report;
mod staging;
mod strays;
mod survey;
mod written;

pub use job::WriteOptions;
pub use report::{Change, FolderReport};
pub use written::Written;

use crate::filesystem::lock::{FolderLock, Waiter};
use crate::filesystem::marker::Marker;
use crate::filesystem::scope::Scope;
use crate::{LocalIndex, create_folder};
use baostream_blob::{Copier, Error, Event, Listener, Source, unblock};
use baostream_encoding::Hash;
use baostream_protocol::{Checksum, Directory};
use destination::FolderDestination;
use history::History;
use job::Job;
use plan::{Plan, Want};
use protected::Protected;
use staging::Staging;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const COMMIT_EVERY: Duration = Duration::from_secs(1);
const LOCK_POLL: Duration = Duration::from_millis(100);

/// A run that has not started.
#[must_use]
pub struct FolderWriter {
    job: Job,
    keeps_old_files: bool,
}

impl FolderWriter {
    /// One that writes `directory`, which has `hash`, under `folder`.
    pub fn new(hash: Hash, directory: Directory, folder: &Path, options: WriteOptions) -> Self {
        let mut writer = Self::for_list(directory, folder, options);
        writer.job.hash = Some(hash);
        writer
    }

    /// One for a list of files, of which only the paths and the hashes are known.
    pub fn for_list(directory: Directory, folder: &Path, options: WriteOptions) -> Self {
        let folder = if folder == "" { ".".into() } else { folder.to_owned() };
        let job = Job {
            directory,
            hash: None,
            checksums: HashMap::new(),
            folder,
            options,
            index: Arc::default(),
            listener: Listener::default(),
        };
        Self { job, keeps_old_files: false }
    }

    /// Says which hashes of a list only stand for files that are known by a checksum. The source
    /// verifies those files by it, and this goes by it for what is on the disk.
    pub fn checksums(mut self, checksums: HashMap<Hash, Checksum>) -> Self {
        self.job.checksums = checksums;
        self
    }

    /// Tells `listener` of its progress.
    pub fn listener(mut self, listener: Listener) -> Self {
        self.job.listener = listener;
        self
    }

    /// Has it hash the files on the disk into `index`, which may know some of them already.
    pub fn index(mut self, index: Arc<LocalIndex>) -> Self {
        self.job.index = index;
        self
    }

    /// Says that the source builds on the files in the folder, so that none is replaced until the
    /// source is done.
    pub fn keep_old_files(self) -> Self {
        Self { keeps_old_files: true, ..self }
    }

    /// Writes the entries under the folder, which is made if need be. Nothing is written or
    /// deleted outside it. If another run is writing to it, this waits for that.
    ///
    /// An entry that fails is not an error here: it is in [`FolderReport::failures`], the
    /// others are finished, and nothing is deleted. It needs a tokio runtime with timers, unless it
    /// [delays](WriteOptions::delays) its updates.
    pub async fn write(self, source: Arc<dyn Source>) -> Result<FolderReport, Error> {
        let Self { job, keeps_old_files } = self;
        let job = Arc::new(unblock(move || job.with_filter_as_meant()).await?);
        let shared = job.clone();
        if job.options.is_dry {
            return unblock(move || preview(&job)).await;
        }
        if job.options.is_atomic {
            return atomic::write(job, source).await;
        }
        let (entries, protected, scope) = unblock(move || {
            let entries = shared.select()?;
            let protected = Protected::new(&shared)?;
            if shared.options.delays && !shared.folder.exists() {
                links::check_for_new_folder(&shared, &entries)?;
            }
            let opened = create_folder(&shared.folder).and_then(|()| Scope::below(&shared.folder));
            Ok::<_, Error>((entries, protected, opened.map_err(Error::at(&shared.folder))?))
        })
        .await?;
        let lock = wait_for_lock(&job, &scope, &job.folder).await?;

        let (plan, history, staging) = unblock(move || {
            let entries = job.with_paths(&entries);
            let marker = Marker::within(scope, &job.folder);
            let mut plan = Plan::new(&job, &entries, &marker, &protected)?;
            protected.check(&job, &plan)?;
            let mut history = History::open(&job);
            history.check(&job, &plan, &protected)?;
            history.begin(&job, &marker.scope, &entries, &plan)?;
            let report = std::mem::take(&mut plan.report);
            Ok::<_, Error>((plan, history, Staging::new(job.clone(), marker, lock, report)))
        })
        .await?;

        let staging = Arc::new(staging);
        let may_commit = !keeps_old_files && !staging.job.options.delays;
        fetch(&staging, &plan.wanted, source, may_commit).await?;
        unblock(move || {
            let report = finish::finish(&staging, plan)?;
            history.end(&staging.job, report.failures.is_empty());
            Ok(report)
        })
        .await
    }
}

/// Stages the members that are `wanted`. If it `may_commit`, they take their names as they come.
async fn fetch(
    staging: &Arc<Staging>,
    wanted: &[Want],
    source: Arc<dyn Source>,
    may_commit: bool,
) -> Result<(), Error> {
    let (destination, wanted) = FolderDestination::new(staging.clone(), wanted);
    let copier = Copier::new(source, Arc::new(destination)).listener(staging.job.listener.clone());
    let copy = copier.blobs(wanted);
    let copied = if may_commit { committing(staging, copy).await } else { copy.await };
    match copied {
        // The members that did not fit are in the report.
        Err(Error::Stopped) if staging.is_full() => {
            let staging = staging.clone();
            unblock(move || staging.commit()).await
        }
        copied => copied.map(drop),
    }
}

/// Takes the lock of `folder`, which is the job's own unless that is to be swapped.
async fn wait_for_lock(job: &Job, scope: &Scope, folder: &Path) -> Result<FolderLock, Error> {
    let mut waiter = Waiter::new(scope, folder);
    let mut has_told = false;
    loop {
        // Waiting in short steps lets the caller give up.
        let taken;
        (waiter, taken) = unblock(move || {
            let taken = waiter.try_take();
            if let Ok(None) = taken {
                std::thread::sleep(LOCK_POLL);
            }
            (waiter, taken)
        })
        .await;
        if let Some(lock) = taken.map_err(Error::at(folder))? {
            return Ok(lock);
        }
        if !has_told {
            job.tell(Event::Waiting(&format!("another run is writing to {:?}", job.folder)));
            has_told = true;
        }
    }
}

/// Commits now and then while `work` runs, so that a run that is killed keeps most of its files.
async fn committing<T>(
    staging: &Arc<Staging>,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let (done, mut ended) = tokio::sync::oneshot::channel::<()>();
    let work = async {
        let output = work.await;
        drop(done);
        Ok(output)
    };
    let commits = async {
        while tokio::time::timeout(COMMIT_EVERY, &mut ended).await.is_err() {
            let staging = staging.clone();
            unblock(move || staging.commit()).await?;
        }
        Ok::<_, Error>(())
    };
    futures_util::future::try_join(work, commits).await?.0
}

/// The dry run. It shows the deletions that would be refused, so that the user can judge them.
fn preview(job: &Job) -> Result<FolderReport, Error> {
    let entries = job.with_paths(&job.select()?);
    let protected = Protected::new(job)?;
    let plan = Plan::new(job, &entries, &Marker::default(), &protected)?;
    protected.check(job, &plan)?;
    let refusal = History::open(job).check(job, &plan, &protected);
    let mut report = report::preview(job, plan);
    if let Err(error) = refusal {
        report.failures.insert(0, error);
    }
    Ok(report)
}
