//! Brings a folder up to date with a directory, or with a list of files.
//!
//! The `plan` says what each entry needs, and `holdings` what the disk has, by hash. The
//! `sources`, cheapest first, each take the members that are still wanted, and hand those
//! that verify to `staging`. What cannot be undone waits for `finish`. Before any of that,
//! `protected` and `history` may refuse the plan.

mod finish;
mod history;
mod holdings;
mod job;
mod links;
mod list;
mod listing;
mod plan;
mod protected;
mod report;
mod sources;
mod staging;
mod strays;
mod survey;

pub use list::ListedFile;
pub use report::{Change, FolderReport};

use crate::{Download, Downloaded, Error, Event, Hash, Mirror, Remote, Written};
use baostream_encoding::Mode;
use baostream_protocol::{Directory, Resolved};
use baostream_store::{Filter, Marker, create_folder, unblock};
use history::History;
use job::{Item, Job, Options};
use listing::Packed;
use plan::Plan;
use protected::Protected;
use staging::Staging;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A download of many files that has not started.
///
/// ```no_run
/// # async fn update(remote: baostream_client::Remote, hash: baostream_client::Hash)
/// # -> Result<(), Box<dyn std::error::Error>> {
/// let filter = baostream_client::Filter::default().exclude(["*.log".parse()?]);
/// let download = remote.download_folder(hash).filter(filter).delete();
/// let report = download.run("model").await?.into_result()?;
/// println!("{} fetched, {} deleted", report.fetched, report.deleted);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct FolderDownload {
    remote: Remote,
    content: Content,
    options: Options,
}

#[derive(Debug, Clone)]
enum Content {
    /// What the first URL names under this hash.
    Named(Hash),
    /// This very blob.
    Blob(Hash),
    List(Vec<ListedFile>),
}

impl Remote {
    /// Prepares to download what [`Remote::directory`] gives.
    pub fn download_folder(&self, hash: Hash) -> FolderDownload {
        FolderDownload::new(self, Content::Named(hash))
    }

    /// Prepares to download these files. One that has no mirrors of its own is looked for
    /// at its path below each of this remote's URLs. The credentials go to the origin of
    /// the first of those, or if there is none to that of the first file's first mirror.
    pub fn download_list(&self, files: impl IntoIterator<Item = ListedFile>) -> FolderDownload {
        FolderDownload::new(self, Content::List(files.into_iter().collect()))
    }

    /// The directory `hash`. If the first URL is `/dirs/HASH/PATH`, it is the folder at that
    /// path, or the directory that the file there holds. Its own hash comes with it.
    pub async fn directory(&self, hash: Hash) -> Result<(Hash, Directory), Error> {
        Ok(self.named_directory(hash, Vec::new()).await?.0)
    }

    /// The same with the pack that has its members, which may build on what `folders` hold.
    async fn named_directory(
        &self,
        hash: Hash,
        folders: Vec<PathBuf>,
    ) -> Result<((Hash, Directory), Option<Packed>), Error> {
        let (whole, packed) = listing::fetch(self, hash, folders.clone()).await?;
        let Some(path) = self.mirrors.urls.first().and_then(Mirror::member) else {
            return Ok(((hash, whole), packed));
        };
        let path = match whole.resolve(path).map_err(baostream_store::Error::from)? {
            Some(Resolved::File(member)) => {
                let (inner, packed) = listing::fetch(&self.bases(), member.hash, folders).await?;
                return Ok(((member.hash, inner), packed));
            }
            Some(Resolved::Folder(path)) if path.is_empty() => return Ok(((hash, whole), packed)),
            Some(Resolved::Folder(path)) => path,
            None => return Err(Error::NoMember(path.into())),
        };
        unblock(move || {
            let subtree = whole.subtree(&path).ok_or(Error::NoMember(path))?;
            Ok(((Mode::PLAIN.hasher().update(&subtree.to_bytes()).finalize(), subtree), packed))
        })
        .await
    }
}

impl Download {
    /// Takes the blob as a directory, and writes its entries under `folder`. Files that
    /// are already right are skipped, and others in the folder are left alone.
    ///
    /// No path or symlink can lead it outside `folder`. If members fail, the others are
    /// finished, and the first is an [`Error::Member`]. [`Remote::download_folder`] has
    /// more options, and names them all.
    pub async fn to_folder(self, folder: impl AsRef<Path>) -> Result<Downloaded, Error> {
        let hash = self
            .expected
            .hash
            .filter(|_| self.expected.checksum.is_none())
            .ok_or_else(|| Error::Options("a directory needs its BLAKE3 hash".into()))?;
        if self.range.is_some() {
            return Err(Error::Options("a range cannot be taken of a directory's files".into()));
        }
        let Self { remote, base, max_size, keeps_existing, written, .. } = self;
        let options = Options { base, max_size, keeps_existing, written, ..Options::default() };
        let download = FolderDownload { remote, content: Content::Blob(hash), options };
        let report = download.run(folder).await?.into_result()?;
        Ok(Downloaded { hash, size: report.size, reused: report.reused })
    }
}

impl FolderDownload {
    fn new(remote: &Remote, content: Content) -> Self {
        Self { remote: remote.clone(), content, options: Options::default() }
    }

    /// Takes only the entries that `filter` allows, and deletes nothing else.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.options.filter = filter;
        self
    }

    /// Removes what the directory does not have, once all that it has is verified. Only
    /// then can a file become a folder or a link, or the reverse.
    ///
    /// It spares what is [protected](Self::protect), and other file systems that are mounted in
    /// the folder. It fails with [`Error::MassDelete`], before it writes anything, if it would
    /// delete more than ten files that no earlier download wrote or verified there, and those are
    /// more than half of the folder.
    pub fn delete(mut self) -> Self {
        self.options.deletes = true;
        self
    }

    /// Lets [deleting](Self::delete) remove any number of files that no download put there.
    pub fn allow_mass_delete(mut self) -> Self {
        self.options.allows_mass_delete = true;
        self
    }

    /// Never deletes these files and folders, or the links that lead to them, and fails with
    /// [`Error::Protected`] rather than write to one. Give it what the download depends on, such
    /// as its key, its token and its cache. The base and the user's state folder need no mention.
    pub fn protect(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.options.protected.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Puts all files in place together at the end, and none if any fails.
    pub fn delay_updates(mut self) -> Self {
        self.options.delays = true;
        self
    }

    /// Changes nothing, and reports [what it would change](FolderReport::changes).
    pub fn dry_run(mut self) -> Self {
        self.options.is_dry = true;
        self
    }

    /// Also makes links that lead out of the folder. They are still never followed.
    pub fn unsafe_links(mut self) -> Self {
        self.options.allows_any_link = true;
        self
    }

    /// Copies from this folder the files that it has, under any name, and the groups that
    /// are the same in a file with the same path.
    pub fn base(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.base = Some(folder.into());
        self
    }

    /// Fails with [`Error::TooLarge`] if the files claim more than so many bytes together,
    /// and refuses any one that has more.
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.options.max_size = Some(bytes);
        self
    }

    /// Reports [`Error::Exists`] for a file or link with other content, and leaves it.
    pub fn keep_existing(mut self) -> Self {
        self.options.keeps_existing = true;
        self
    }

    /// As [`FolderDownload::keep_existing`], but replaces what an earlier download with the same
    /// `written` has left.
    pub fn keep_existing_except(mut self, written: &Written) -> Self {
        self.options.written = Some(written.clone());
        self.keep_existing()
    }

    /// Writes the entries under `folder`, which is made if need be. Nothing is written or
    /// deleted outside it, and each file is at all times the old one or the new one.
    ///
    /// An entry that fails is not an error here: it is in [`FolderReport::failures`], the
    /// others are finished, and nothing is deleted.
    pub async fn run(self, folder: impl AsRef<Path>) -> Result<FolderReport, Error> {
        let Self { remote, content, options } = self;
        let (folder, mirrors) = (folder.as_ref().to_owned(), remote.mirrors.clone());
        let olds = options.base.iter().chain([&folder]).cloned().collect();
        let (job, packed) = match content {
            Content::Named(hash) => {
                let (directory, packed) = remote.named_directory(hash, olds).await?;
                (Job::new(&remote, directory, folder, options), packed)
            }
            Content::Blob(hash) => {
                let (directory, packed) = listing::fetch(&remote, hash, olds).await?;
                (Job::new(&remote, (hash, directory), folder, options), packed)
            }
            Content::List(files) => {
                (unblock(move || Job::for_list(remote, files, folder, options)).await?, None)
            }
        };
        let job = Arc::new(unblock(move || job.with_filter_as_meant()).await?);
        let shared = job.clone();
        if job.options.is_dry {
            return unblock(move || preview(&job)).await;
        }
        let (mut plan, marker, history) = unblock(move || prepare(&shared)).await?;
        let report = std::mem::take(&mut plan.report);
        let staging = Arc::new(Staging::new(job, marker, report));
        let (wanted, holdings) = (std::mem::take(&mut plan.wanted), plan.holdings.clone());
        let (job, cached) = (&staging.job, wanted.iter().filter(|_| mirrors.cache.is_some()));
        let files = cached.map(|it| (job.member(it.member).hash, job.target(it.member))).collect();
        sources::supply(&staging, &holdings, packed, wanted).await?;
        let finish = move || {
            let report = finish::finish(&staging, plan)?;
            history.end(report.failures.is_empty());
            Ok::<_, Error>(report)
        };
        let report = unblock(finish).await?;
        mirrors.fill_cache(files).await;
        Ok(report)
    }
}

/// The entries to write, unless they cannot be written or are too large.
fn select(job: &Job) -> Result<Vec<(&str, Item)>, Error> {
    let entries = job.select()?;
    if let Some(size) = job.claimed_size(&entries) {
        Error::check_size(size, job.options.max_size)?;
        job.tell(Event::Total(size));
    }
    Ok(entries)
}

/// Makes the folder, looks at what it has, and refuses a plan that would do harm.
fn prepare(job: &Job) -> Result<(Plan, Marker, History), Error> {
    let entries = select(job)?;
    let protected = Protected::new(job)?;
    create_folder(&job.folder).map_err(Error::at(&job.folder))?;
    let marker = Marker::for_folder(&job.folder);
    let plan = Plan::new(job, &entries, &marker, &protected)?;
    protected.check(job, &plan)?;
    let mut history = History::open(job);
    history.check(job, &plan, &protected)?;
    history.begin(job, &entries, &plan)?;
    Ok((plan, marker, history))
}

/// The dry run. It shows the deletions that would be refused, so that the user can judge them.
fn preview(job: &Job) -> Result<FolderReport, Error> {
    let entries = select(job)?;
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
