//! All of `get` in one call: it finds out what a URL names, chooses the output, and downloads.

use crate::download::output::ends_in_slash;
use crate::{
    ByteRange, Checksum, Download, Downloaded, Error, Feed, FolderReport, Hash, List, ListedFile,
    Mirror, Output, Remote, Subscription, Version, Versions, WriteOptions, Written,
};
use baostream_blob::unblock;
use baostream_files::{LocalIndex, origin};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

/// The options of [`Versions::get`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct GetOptions {
    /// Where to write, replacing what is there. Without it, or if a file is to go into this folder,
    /// the name is from the URL, and other content under that name is not replaced.
    pub output: Option<PathBuf>,
    /// Whether a folder goes inside `output` too, under the name from the URL.
    pub goes_inside: bool,
    /// Whether a name from the URL may replace other content.
    pub force: bool,
    /// Whether a folder that was not [expected](Self::expects_folder) is treated as one that was.
    /// Otherwise it replaces nothing in `output`, and goes inside one that ends in a slash, since
    /// the caller may have had a file in mind.
    pub accepts_folder: bool,
    /// Another checksum that a file must have. It may take the place of the hash.
    pub checksum: Option<Checksum>,
    /// Only these bytes of a file.
    pub range: Option<ByteRange>,
    /// Whether it must be a folder. A folder is fetched as one without this too.
    pub expects_folder: bool,
    /// The files to fetch, in place of what the URL names.
    pub list: Option<Vec<ListedFile>>,
    /// What a list says of the one file to fetch: its checksum and name, and perhaps more mirrors.
    pub file: Option<ListedFile>,
    /// How a folder is written. Its base, its limit on the size and the paths that it protects
    /// count for a file too.
    pub write: WriteOptions,
}

impl GetOptions {
    /// Sets it to fetch what a Metalink has: a lone file as that of a URL, and others as a list.
    pub fn set_metalink(&mut self, metalink: &List) -> Result<(), Error> {
        let mut files = metalink.files()?;
        match &files[..] {
            [only] if only.file_name().is_some() && !self.expects_folder => self.file = files.pop(),
            _ => self.list = Some(files),
        }
        Ok(())
    }
}

/// A download of each version that has not started.
///
/// ```no_run
/// use baostream_client::{Client, GetOptions};
///
/// # async fn follow(signer: baostream_client::Signer) -> Result<(), Box<dyn std::error::Error>> {
/// let remote = Client::new()?.remote(["https://dl.example/feeds/docs".parse()?]);
/// let mut get = remote.versions(signer, true)?.get(GetOptions::default());
/// while let Some(got) = get.next().await? {
///     println!("{:?} is up to date", got.into_result()?.path);
/// }
/// # Ok(()) }
/// ```
#[must_use]
pub struct Get {
    versions: Versions,
    options: GetOptions,
    writer: Option<SharedWriter>,
    /// What a follower may replace, where the name is from the URL.
    written: Written,
    /// The files that were hashed for the last version.
    index: Arc<LocalIndex>,
    has_started: bool,
}

/// One version that has been downloaded.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "entries of a folder may have failed"]
pub struct Got {
    /// What was read.
    pub version: Version,
    /// Where it is, unless it went to a writer.
    pub path: Option<PathBuf>,
    /// What it turned out to be.
    pub outcome: Outcome,
}

/// How a download has ended.
#[derive(Debug)]
pub enum Outcome {
    /// It was a file.
    File(Downloaded),
    /// It was a folder or a list, of which entries may have failed.
    Folder(FolderReport),
}

#[derive(Clone)]
struct SharedWriter(Arc<Mutex<dyn Write + Send>>);

impl Versions {
    /// Prepares to download each of them.
    pub fn get(mut self, options: GetOptions) -> Get {
        let is_checked =
            options.checksum.is_some() || options.file.is_some() || options.list.is_some();
        if is_checked && !self.url().is_ok_and(Mirror::is_local) {
            self.ignore_pin();
        }
        Get {
            versions: self,
            options,
            writer: None,
            written: Written::default(),
            index: Arc::default(),
            has_started: false,
        }
    }
}

impl Got {
    /// The first entry of a folder that has failed, as an error.
    pub fn into_result(mut self) -> Result<Self, Error> {
        if let Outcome::Folder(report) = self.outcome {
            self.outcome = Outcome::Folder(report.into_result()?);
        }
        Ok(self)
    }
}

impl Get {
    /// Writes a file to `writer`, in order. Of a folder it then gives the listing.
    pub fn to_writer(self, writer: impl Write + Send + 'static) -> Self {
        Self { writer: Some(SharedWriter(Arc::new(Mutex::new(writer)))), ..self }
    }

    /// Downloads the next version, if there is another. A followed file is one version, which is
    /// appended to until it is final. A follower waits for mirrors that are down or behind.
    pub async fn next(&mut self) -> Result<Option<Got>, Error> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        if is_first
            && !self.options.expects_folder
            && let Some((subscription, version)) = self.versions.take_followed_file().await?
        {
            return self.tail(subscription, version).await.map(Some);
        }
        while let Some(version) = self.versions.next().await? {
            if self.is_behind_output(&version).await {
                continue;
            }
            self.index = Arc::new(match version.feed.as_ref().is_some_and(Feed::is_final) {
                // A write through `mmap` may leave a file's times as they were.
                true => LocalIndex::default(),
                false => self.index.successor(),
            });
            let mut got = match self.fetch(version).await {
                Ok(got) => got,
                // A writer may have had some bytes.
                Err(error) if self.writer.is_some() && self.versions.followed().is_none() => {
                    return Err(error);
                }
                Err(error) => {
                    self.versions.retry(error).await?;
                    continue;
                }
            };
            if !self.will_retry(&mut got).await? {
                self.remember_feed(&got).await?;
                return Ok(Some(got));
            }
        }
        Ok(None)
    }

    /// Whether a version is to be tried again, since an entry of `got` has failed for want of a mirror.
    async fn will_retry(&mut self, got: &mut Got) -> Result<bool, Error> {
        let Outcome::Folder(FolderReport { failures, .. }) = &mut got.outcome else {
            return Ok(false);
        };
        let Some(index) = failures.iter().position(|failure| failure.report().is_some()) else {
            return Ok(false);
        };
        match self.versions.retry(failures.remove(index)).await {
            Ok(()) => Ok(true),
            Err(error) if self.versions.followed().is_some() => Err(error),
            Err(error) => {
                failures.insert(index, error);
                Ok(false)
            }
        }
    }

    /// Whether the output has been brought up to a newer feed than that of `version`.
    async fn is_behind_output(&mut self, version: &Version) -> bool {
        let (Some(feed), None) = (&version.feed, &self.writer) else { return false };
        let given = self.options.output.as_deref();
        let output = if self.options.expects_folder || version.is_named_folder() {
            self.folder_output(version, given, false)
        } else {
            self.file_output(version, version.hash)
        };
        let Ok(output) = output else { return false };
        let name = feed.name().clone();
        let mark = unblock(move || origin::recall(output.path(), &name)).await;
        mark.is_some_and(|mark| self.versions.refuses_for(mark, feed))
    }

    async fn remember_feed(&self, got: &Got) -> Result<(), Error> {
        let (Some(feed), Some(path)) = (got.version.feed.clone(), got.path.clone()) else {
            return Ok(());
        };
        if self.options.write.is_dry {
            return Ok(());
        }
        unblock(move || origin::remember(&path, &feed).map_err(Error::at(&path))).await
    }

    async fn fetch(&self, mut version: Version) -> Result<Got, Error> {
        version.check_places()?;
        if let Some(file) = &self.options.file {
            version.remote = version.remote.download_listed(file)?.remote;
        }
        let is_folder =
            self.options.expects_folder || self.options.list.is_some() || version.is_named_folder();
        if is_folder && !self.may_be_folder() {
            return Err(Error::Options(if version.is_named_folder() {
                let what = if version.feed.is_some() { "feed" } else { "pin" };
                format!("the {what} names a folder; for one of its files, add a slash and its path")
            } else {
                "a checksum, a range or a writer is for one file, and this is a folder".into()
            }));
        }
        if !is_folder && let Some((done, path)) = self.file(&version).await? {
            return Ok(Got { version, path, outcome: Outcome::File(done) });
        }
        let is_surprise = !is_folder && !self.options.accepts_folder;
        let (report, path) = self.folder(&version, is_surprise).await?;
        Ok(Got { version, path: Some(path), outcome: Outcome::Folder(report) })
    }

    fn may_be_folder(&self) -> bool {
        let GetOptions { range, checksum, file, .. } = &self.options;
        self.writer.is_none() && range.is_none() && checksum.is_none() && file.is_none()
    }

    /// Gives none if the URL turns out to be a folder's.
    async fn file(
        &self,
        version: &Version,
    ) -> Result<Option<(Downloaded, Option<PathBuf>)>, Error> {
        let options = &self.options;
        let (remote, hash) = match version.hash {
            Some(hash) => match version.remote.follow(hash).await {
                Ok((remote, hash)) => (remote, Some(hash)),
                // It may be a subtree.
                Err(Error::NoMember(_)) if self.may_be_folder() => return Ok(None),
                Err(error) => return Err(error),
            },
            None => (version.remote.clone(), None),
        };
        let mut download = self.prepare(&remote, hash)?;
        download.range = options.range;
        download.base.clone_from(&options.write.base);
        download.max_size = options.write.max_size;
        if let Some(writer) = self.writer.clone() {
            return Ok(Some((download.to_writer(writer).await?, None)));
        }
        let output = self.file_output(version, hash)?;
        if matches!(output, Output::Derived(_)) && !options.force {
            download = download.keep_existing_except(&self.written);
        }
        let path = output.path();
        // A folder's member is a file, whatever it holds, and so is what a feed or a pin calls one.
        let is_known = version.feed.is_some() || remote.pin().is_some();
        if self.may_be_folder() && hash == version.hash && !is_known {
            download = download.refuse_directory();
        } else {
            refuse_folder(path)?;
        }
        match download.to_file(path).await {
            Ok(done) => Ok(Some((done, Some(path.to_owned())))),
            Err(Error::IsDirectory) => Ok(None),
            Err(error) if error.report().is_some() => Err(error),
            Err(error) => refuse_folder(path).and(Err(error)),
        }
    }

    /// A download that must meet `hash`, the checksum and the list's entry, where there are any.
    fn prepare(&self, remote: &Remote, hash: Option<Hash>) -> Result<Download, Error> {
        let checksum = self.options.checksum.clone();
        let Some(file) = &self.options.file else { return remote.download_by(hash, checksum) };
        let hashes_differ = hash.zip(file.hash()).is_some_and(|(given, listed)| given != listed);
        let checksums_differ = (checksum.as_ref().zip(file.checksum()))
            .is_some_and(|(given, listed)| given.to_hex() != listed.to_hex());
        if hashes_differ || checksums_differ {
            let why = "the hash or checksum in the list differs from the one that was given; give only one of them";
            return Err(Error::Options(why.into()));
        }
        let checksum = checksum.or(file.checksum().cloned());
        let mut download = remote.download_by(hash.or(file.hash()), checksum)?;
        download.outline = file.outline().cloned();
        Ok(download)
    }

    async fn tail(&self, subscription: Subscription, version: Version) -> Result<Got, Error> {
        let mut tail = subscription.tail();
        if let Some(range) = self.options.range {
            tail = tail.range(range);
        }
        if let Some(max_size) = self.options.write.max_size {
            tail = tail.max_size(max_size);
        }
        if self.options.force {
            tail = tail.force();
        }
        let (done, path) = match self.writer.clone() {
            Some(writer) => (tail.to_writer(writer).await?, None),
            None => {
                let path = self.file_output(&version, version.hash)?.path().to_owned();
                refuse_folder(&path)?;
                (tail.to_file(&path).await?, Some(path))
            }
        };
        Ok(Got { version: Version { feed: None, ..version }, path, outcome: Outcome::File(done) })
    }

    fn file_output(&self, version: &Version, hash: Option<Hash>) -> Result<Output, Error> {
        let given = self.options.output.as_deref();
        let output = match &self.options.file {
            Some(file) => Output::for_name(given, file.file_name())?,
            None => Output::for_file(given, version.url()?, hash)?,
        };
        if let Some(folder) = output.path().parent()
            && folder != ""
            && matches!(folder.try_exists(), Ok(false))
        {
            let why = format!("there is no folder {folder:?}; make it first");
            return Err(Error::at(output.path())(io::Error::new(ErrorKind::NotFound, why)));
        }
        output.protect(&self.options.write.protected)
    }

    async fn folder(
        &self,
        version: &Version,
        is_surprise: bool,
    ) -> Result<(FolderReport, PathBuf), Error> {
        let GetOptions { output, list, force, write, .. } = &self.options;
        let (download, output) = match (list.clone(), output) {
            (Some(_), None) if write.deletes => {
                return Err(Error::Options(
                    "to delete files that a list does not have, name the output folder".into(),
                ));
            }
            (Some(files), None) => {
                (version.remote.download_list(files), Output::Derived(".".into()))
            }
            (Some(files), Some(path)) => {
                (version.remote.download_list(files), Output::Given(path.clone()))
            }
            (None, path) => {
                let download = version.remote.download_folder(version.known_hash()?);
                (download, self.folder_output(version, path.as_deref(), is_surprise)?)
            }
        };
        let mut download = download.options(write.clone());
        download.index = self.index.clone();
        if (is_surprise || matches!(output, Output::Derived(_))) && !force && !write.deletes {
            download = download.keep_existing_except(&self.written);
        }
        let path = output.path();
        if path.is_file() {
            let why = "it is a file; remove it, or name a folder";
            return Err(Error::at(path)(io::Error::new(ErrorKind::NotADirectory, why)));
        }
        Ok((download.run(path).await?, path.to_owned()))
    }

    fn folder_output(
        &self,
        version: &Version,
        given: Option<&Path>,
        is_surprise: bool,
    ) -> Result<Output, Error> {
        match given {
            Some(parent) if self.options.goes_inside || (is_surprise && ends_in_slash(parent)) => {
                let named = Output::for_folder(None, version.url()?, version.hash)?;
                Ok(Output::Derived(parent.join(named.path())))
            }
            given => Output::for_folder(given, version.url()?, version.hash),
        }
    }
}

fn refuse_folder(path: &Path) -> Result<(), Error> {
    if path.is_dir() {
        let why = "it names a folder; add the file's name";
        return Err(Error::at(path)(io::Error::new(ErrorKind::IsADirectory, why)));
    }
    Ok(())
}

impl Write for SharedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).flush()
    }
}

impl std::fmt::Debug for Get {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Get").field("options", &self.options).finish_non_exhaustive()
    }
}
