//! Brings a folder up to date with a directory on mirrors, or with a list of files.

pub(crate) mod list;
pub(crate) mod listing;

use crate::cache::Finished;
use crate::many::MirrorSource;
use crate::{Download, Downloaded, Error, FolderReport, Hash, ListedFile, Mirror, Remote, Written};
use baostream_blob::unblock;
use baostream_encoding::Mode;
use baostream_files::{Filter, FolderWriter, LocalIndex, WriteOptions};
use baostream_protocol::{Directory, Resolved};
use listing::{OldFolders, Packed};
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
    options: WriteOptions,
    /// What is known of the files on the disk.
    pub(crate) index: Arc<LocalIndex>,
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
        Ok(self.named_directory(hash, OldFolders::default()).await?.0)
    }

    /// The same with the pack that has its members, which may build on what `folders` hold.
    async fn named_directory(
        &self,
        hash: Hash,
        folders: OldFolders,
    ) -> Result<((Hash, Directory), Option<Packed>), Error> {
        let (whole, packed) = listing::fetch(self, hash, folders.clone()).await?;
        let Some(path) = self.mirrors.urls.first().and_then(Mirror::member) else {
            return Ok(((hash, whole), packed));
        };
        let path = match whole.resolve(path)? {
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
        let (Some(hash), None) = (self.expected.hash, &self.expected.checksum) else {
            return Err(Error::Options("a directory needs its BLAKE3 hash".into()));
        };
        if self.range.is_some() {
            return Err(Error::Options("a range is for one file, not for a folder".into()));
        }
        let mut options = WriteOptions::default();
        options.base = self.base;
        options.max_size = self.max_size;
        options.keeps_existing = self.keeps_existing;
        options.written = self.written;
        let download = FolderDownload::new(&self.remote, Content::Blob(hash)).options(options);
        let report = download.run(folder).await?.into_result()?;
        Ok(Downloaded { hash, size: report.size, reused: report.reused })
    }
}

impl FolderDownload {
    fn new(remote: &Remote, content: Content) -> Self {
        Self {
            remote: remote.clone(),
            content,
            options: WriteOptions::default(),
            index: Arc::default(),
        }
    }

    /// Sets all its options at once.
    pub fn options(self, options: WriteOptions) -> Self {
        Self { options, ..self }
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

    /// Builds the new tree beside the folder, and swaps the two in one step. So the folder is at all
    /// times wholly the old tree or wholly the new one. Unchanged files are shared by hard links.
    ///
    /// Where that cannot be done, it fails before it fetches any file.
    pub fn atomic(mut self) -> Self {
        self.options.is_atomic = true;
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
    /// deleted outside it, and each file is at all times the old one or the new one. If another run
    /// is writing to the folder, this waits for it.
    ///
    /// An entry that fails is not an error here: it is in [`FolderReport::failures`], the
    /// others are finished, and nothing is deleted.
    pub async fn run(self, folder: impl AsRef<Path>) -> Result<FolderReport, Error> {
        let Self { remote, content, options, index } = self;
        let folder = folder.as_ref();
        let paths = options.base.iter().cloned().chain([folder.to_owned()]).collect();
        let olds = OldFolders { paths, index: index.clone() };
        let mut source = MirrorSource::new(&remote, options.max_size);
        let (hash, directory) = match content {
            Content::Named(hash) => {
                let ((hash, directory), packed) = remote.named_directory(hash, olds).await?;
                source.packed = packed;
                (Some(hash), directory)
            }
            Content::Blob(hash) => {
                let (directory, packed) = listing::fetch(&remote, hash, olds).await?;
                source.packed = packed;
                (Some(hash), directory)
            }
            Content::List(files) => {
                let remote = remote.clone();
                let (directory, origins) =
                    unblock(move || list::as_directory(&remote, files)).await?;
                source.origins = Some(origins);
                (None, directory)
            }
        };
        let checksums = source.origins.as_ref().map(list::Origins::checksums).unwrap_or_default();
        let mut to_cache = Vec::new();
        let mut _turn = None;
        if remote.mirrors.cache.is_some() && !options.is_dry {
            let mut job = Mode::PLAIN.hasher();
            for member in directory.members().iter().filter(|it| options.filter.allows(&it.path)) {
                job.update(member.hash.as_bytes());
                let checksum = checksums.get(&member.hash).cloned();
                let hash = checksum.is_none().then_some(member.hash);
                to_cache.push(Finished { path: folder.join(&member.path), hash, checksum });
            }
            _turn = remote.mirrors.take_turn(job.finalize().as_bytes()).await;
        }
        let mut writer = match hash {
            Some(hash) => FolderWriter::new(hash, directory, folder, options),
            None => FolderWriter::for_list(directory, folder, options).checksums(checksums),
        };
        writer = writer.index(index);
        if source.packed.as_ref().is_some_and(|packed| packed.old.index.is_some()) {
            writer = writer.keep_old_files();
        }
        let report = writer.listener(remote.mirrors.as_listener()).write(Arc::new(source)).await?;
        remote.mirrors.fill_cache(to_cache).await;
        Ok(report)
    }
}
