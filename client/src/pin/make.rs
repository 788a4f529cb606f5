//! Makes a pin of what a host has: one file, the files of a list, or all below a bucket's prefix.

use crate::many::Gate;
use crate::mirrors::Mirrors;
use crate::reading::{Journal, Read, Reading, Windows, files_at_once};
use crate::{Checksum, Error, Event, Fault, Filter, ListedFile, Mirror, Remote, read_location};
use baostream_blob::{Replica, Terms, Uploads, unblock};
use baostream_encoding::{ClaimedLen, Hash};
use baostream_files::pin::PinnedFile;
use baostream_files::{PinOptions, PinWriter, Pinned};
use baostream_protocol::fetch::{Failure, Request};
use baostream_protocol::pin::{Place, Stamp};
use baostream_protocol::{Directory, Member, Pin};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What to pin of a remote's URLs.
#[derive(Debug, Clone)]
pub enum PinSubject {
    /// The file at each of them, which must meet this checksum if there is one.
    File(Option<Checksum>),
    /// These files below each of them, which must meet their checksums.
    List(Vec<ListedFile>),
    /// The files at these paths below each of them.
    Paths(Vec<String>),
    /// All objects below the first, which is a bucket's prefix.
    Prefix,
}

/// The making of a pin that has not started.
///
/// It reads each file once, and writes nothing to the host. A file with no checksum is taken as the
/// first URL has it now. What an older pin at the same path has is not read again, if its checksum
/// is the same or its host says that it has not changed, and neither is what an interrupted run has
/// read.
///
/// ```no_run
/// use baostream_client::{Client, PinSubject};
///
/// # async fn pin() -> Result<(), Box<dyn std::error::Error>> {
/// let remote = Client::new()?.remote(["https://models.example/tiny.onnx".parse()?]);
/// let report = remote.pinning(PinSubject::File(None)).run("tiny.pin").await?;
/// println!("{}", report.pin.hash);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Pinning {
    remote: Remote,
    subject: PinSubject,
    options: PinOptions,
    filter: Filter,
    store: Option<Arc<dyn Keeper>>,
}

/// A pin that has been made.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PinningReport {
    /// What was written.
    pub pin: Pinned,
    /// How many of its files were read in this run.
    pub read: u64,
    /// How many of those had no checksum, and were taken on the host's word.
    pub trusted: u64,
}

/// A store that is to have a copy.
trait Keeper: Send + Sync {
    fn for_members(&self) -> Arc<dyn Uploads>;
    /// Copies what it still lacks of the blob `hash`, and holds that.
    fn complete(
        self: Arc<Self>,
        remote: Remote,
        hash: Hash,
    ) -> BoxFuture<'static, Result<(), Error>>;
}

/// One file to pin.
struct Item {
    /// Below the URLs. That of a lone file is empty.
    path: String,
    checksum: Option<Checksum>,
    /// Its size and ETag, if a bucket has listed it.
    listed: Option<(u64, Option<String>)>,
}

/// What the files of one run share.
struct Job<'a> {
    pinning: &'a Pinning,
    writer: Arc<PinWriter>,
    windows: Windows,
    read: AtomicU64,
    trusted: AtomicU64,
}

impl Remote {
    /// Prepares to pin `subject`. Its URLs become the pin's places, without any login or query.
    pub fn pinning(&self, subject: PinSubject) -> Pinning {
        let options = PinOptions::default();
        Pinning { remote: self.clone(), subject, options, filter: Filter::default(), store: None }
    }
}

impl Pinning {
    /// Sets how the pin is written.
    pub fn options(self, options: PinOptions) -> Self {
        Self { options, ..self }
    }

    /// Takes only the files of a list or a prefix that `filter` allows.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Also leaves the data in `store`, which then keeps it as if it had been added.
    pub fn keep_in(self, store: Arc<impl Replica>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// The usual path for the pin: the last name in the first URL, and `.pin`.
    pub fn default_path(&self) -> Option<PathBuf> {
        Some(format!("{}.{}", self.name()?, Pin::EXTENSION).into())
    }

    /// Writes the pin to `path`, whose name ends in `.pin`.
    pub async fn run(self, path: impl AsRef<Path>) -> Result<PinningReport, Error> {
        let mut items = self.items().await?;
        items.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let is_file = matches!(self.subject, PinSubject::File(_));
        if !is_file {
            // A clash of paths is refused before anything is read.
            let blank =
                |it: &Item| Member::new(&*it.path, [0; 32].into(), ClaimedLen::new(0), false);
            Directory::new(items.iter().map(blank).collect())?;
        }
        let owned = path.as_ref().to_owned();
        let options = self.options.clone();
        let writer = Arc::new(unblock(move || PinWriter::open(&owned, options)).await?);
        let sizes: Option<Vec<u64>> = items.iter().map(|it| Some(it.listed.as_ref()?.0)).collect();
        if let Some(sizes) = sizes {
            writer.check_sizes(sizes.iter().copied())?;
            self.remote.mirrors.tell(Event::Total(sizes.into_iter().fold(0, u64::saturating_add)));
        }
        let windows = Windows::new(items.len());
        let job = Job { pinning: &self, writer, windows, read: 0.into(), trusted: 0.into() };
        let files = job.pin_all(&items).await?;

        let Job { writer, read, trusted, .. } = job;
        let writer = Arc::into_inner(writer).ok_or(Error::Stopped)?;
        let places = self.remote.mirrors.urls.iter().filter_map(Place::of).collect();
        let name = self.name().unwrap_or_default();
        let pin = unblock(move || match &files[..] {
            [file] if is_file => writer.finish_file(&name, file.clone(), places),
            _ => {
                let member = |(item, file): (Item, &PinnedFile)| {
                    Member::new(item.path, file.hash, file.layout.claimed_len(), false)
                };
                let directory =
                    Directory::new(items.into_iter().zip(&files).map(member).collect())?;
                writer.finish_folder(&name, &directory, &files, places)
            }
        })
        .await?;
        self.complete_copy(&pin).await?;
        Ok(PinningReport { pin, read: read.into_inner(), trusted: trusted.into_inner() })
    }

    fn name(&self) -> Option<String> {
        let first = self.remote.mirrors.urls.first()?;
        let folder = || {
            let path = first.url().path().trim_end_matches('/');
            let name = path.rsplit('/').next().filter(|name| !name.is_empty());
            let name = percent_encoding::percent_decode_str(name.or(first.url().host_str())?);
            Some(first.below(&name.decode_utf8().ok()?).file_name()?.to_owned())
        };
        first.file_name().map(str::to_owned).or_else(folder)
    }

    async fn items(&self) -> Result<Vec<Item>, Error> {
        let urls = &self.remote.mirrors.urls;
        let first = urls.first().ok_or_else(|| Error::Options("no URL was given".into()))?;
        let item = |path: &str, checksum| Item { path: path.into(), checksum, listed: None };
        let mut items = Vec::new();
        match &self.subject {
            PinSubject::File(_) if urls.iter().any(|url| url.url().path().ends_with('/')) => {
                return Err(Error::Options(
                    "a URL that ends in a slash is a folder, and only a bucket can list one; give a list of its files".into(),
                ));
            }
            // With no checksum the further URLs are not read, so nothing else would notice.
            PinSubject::File(None) if urls.iter().any(|url| is_other_file(url, first)) => {
                return Err(Error::Options(
                    "these URLs name different files on one host, but further URLs must be mirrors of the first; to pin several files, give their folder's URL and a list of their names".into(),
                ));
            }
            PinSubject::File(checksum) => return Ok(vec![item("", checksum.clone())]),
            PinSubject::List(files) => {
                for file in files {
                    if !file.urls().is_empty() {
                        let why = "has a URL of its own, but all files of a pin must be under the same base URLs";
                        return Err(Error::Options(format!("{:?} {why}", file.path())));
                    }
                    let checksum = file.checksum().cloned().or(file.hash().map(Checksum::blake3));
                    items.push(item(file.path(), checksum));
                }
            }
            PinSubject::Paths(paths) => items.extend(paths.iter().map(|path| item(path, None))),
            PinSubject::Prefix => {
                let buckets = &self.remote.mirrors.client.0.buckets;
                let keys = match buckets {
                    Some(keys) if first.is_bucket() => keys,
                    _ => {
                        return Err(Error::Unsupported(
                            "only a bucket can be listed, and only with its access keys",
                        ));
                    }
                };
                for object in keys.list(first.url()).await? {
                    items.push(Item {
                        listed: Some((object.size, object.etag)),
                        ..item(&object.path, None)
                    });
                }
            }
        }
        items.retain(|item| self.filter.allows(&item.path));
        if items.is_empty() {
            return Err(Error::Options(format!(
                "there is no file to pin below {first}; check the URL and any patterns"
            )));
        }
        Ok(items)
    }

    /// The store has the files that were read. This brings the others, and the hold.
    async fn complete_copy(&self, pin: &Pinned) -> Result<(), Error> {
        let Some(store) = self.store.clone() else { return Ok(()) };
        let mut urls = vec![read_location(&pin.path)?];
        // The places lack what was secret in these.
        urls.extend(self.remote.mirrors.urls.iter().cloned());
        let remote = Remote::new(self.remote.mirrors.aside().with_urls(urls));
        let version = remote.version(Some(pin.hash)).next().await?.ok_or(Error::Stopped)?;
        store.complete(version.remote, pin.hash).await
    }
}

impl Job<'_> {
    async fn pin_all(&self, items: &[Item]) -> Result<Vec<PinnedFile>, Error> {
        let gate = Gate::default();
        let pin = async |index: usize| {
            let item = &items[index];
            match gate.pass(|| self.pin(item)).await {
                Err(error) if !item.path.is_empty() => Err(error.of_member(&*item.path)),
                result => result.map(|file| (index, file)),
            }
        };
        // In any order, so that small files do not wait behind a large one.
        let all = stream::iter(0..items.len()).map(pin).buffer_unordered(files_at_once());
        let mut files: Vec<(usize, PinnedFile)> = all.try_collect().await?;
        files.sort_unstable_by_key(|(index, _)| *index);
        Ok(files.into_iter().map(|(_, file)| file).collect())
    }

    async fn pin(&self, item: &Item) -> Result<PinnedFile, Error> {
        let mut mirrors = self.pinning.remote.mirrors.clone();
        if !item.path.is_empty() {
            mirrors.urls = mirrors.urls.iter().map(|base| base.below(&item.path)).collect();
        }
        let journal = Journal { writer: self.writer.clone(), path: item.path.clone() };
        let Journal { writer, path } = journal.clone();
        let (known, earlier) = unblock(move || (writer.known(&path), writer.progress(&path))).await;
        if let Some(known) = known
            && is_unchanged(&mirrors, item, &known).await
        {
            mirrors.tell(Event::Reused(known.size()));
            return Ok(known);
        }

        let urls = mirrors.urls.iter().map(|mirror| mirror.url().clone()).collect();
        let layout = |size| self.writer.layout(size);
        let mut reading = Reading::new(mirrors.clone(), urls, &layout, &self.windows);
        reading.checksum.clone_from(&item.checksum);
        reading.size = item.listed.as_ref().map(|(size, _)| *size);
        reading.is_alone = item.path.is_empty();
        reading.journal = Some(journal.clone());
        reading.store = self.pinning.store.as_ref().map(|store| store.for_members());
        // A copy needs all the bytes.
        reading.earlier = if reading.store.is_none() { earlier } else { None };
        let read = reading.run().await?;
        self.read.fetch_add(1, Relaxed);
        if item.checksum.is_none() {
            check_likeness(&mirrors, &read)?;
            self.trusted.fetch_add(1, Relaxed);
        }
        unblock(move || journal.writer.add(&journal.path, read.hash, read.note, &*read.outboard))
            .await
    }
}

/// Whether `known` is what reading the file would give.
async fn is_unchanged(mirrors: &Mirrors, item: &Item, known: &PinnedFile) -> bool {
    if let Some(checksum) = &item.checksum {
        return known.note.has_met(checksum);
    }
    let Some(stamp) = &known.note.stamp else { return false };
    let first = &mirrors.urls[0];
    if let Some((size, etag)) = &item.listed {
        return etag.as_ref().is_some_and(|etag| Stamp::of_mirror(first, *size, etag) == *stamp);
    }
    let mut request = Request::plain(0, first.url().clone());
    request.method = "HEAD";
    let answer =
        tokio::time::timeout(mirrors.client.policy().timeout, mirrors.fetch(request)).await;
    let Ok(Ok((head, _))) = answer else { return false };
    if head.status != 200 {
        return false;
    }
    let (Some(size), Some(validator)) = (head.size(), head.lasting_validator()) else {
        return false;
    };
    Stamp::of_mirror(first, size, validator) == *stamp
}

/// With no checksum to catch them, a login page or a Git LFS pointer would be pinned as the file.
fn check_likeness(mirrors: &Mirrors, read: &Read) -> Result<(), Error> {
    let first = &mirrors.urls[0];
    let is_suspect = match read.likeness {
        Fault::LfsPointer => true,
        Fault::Page => read.head.has_type("text/html") && !is_named_as_page(first),
        _ => false,
    };
    if is_suspect && !first.is_bucket() {
        return Err(mirrors.error(Failure::new(0, vec![read.likeness.clone()])));
    }
    Ok(())
}

fn is_named_as_page(url: &Mirror) -> bool {
    let name = url.file_name().unwrap_or_default().to_ascii_lowercase();
    [".html", ".htm", ".xhtml", ".shtml"].iter().any(|ending| name.ends_with(ending))
}

impl<T: Replica> Keeper for T {
    fn for_members(&self) -> Arc<dyn Uploads> {
        self.with_terms(Terms { is_member: true, ..Terms::default() })
    }

    fn complete(
        self: Arc<Self>,
        remote: Remote,
        hash: Hash,
    ) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move { remote.pull(self).blob(hash).await.map(drop) })
    }
}

impl std::fmt::Debug for Pinning {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pinning").field("remote", &self.remote).finish_non_exhaustive()
    }
}

/// Whether `url` looks like a neighbour of the file `first`, and not like a copy of it.
fn is_other_file(url: &Mirror, first: &Mirror) -> bool {
    url.origin() == first.origin() && url.file_name() != first.file_name()
}
