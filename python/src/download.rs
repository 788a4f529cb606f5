//! Downloads a file or a folder.

use crate::arguments::{self, Selection, parse};
use crate::error::Failure;
use crate::process::Process;
use crate::remote::{self, watched};
use crate::wait::run;
use baostream_client::{
    Checksum, Download, Error, Filter, FolderDownload, Hash, Mirror, Output, Remote, Signer, Tail,
    Written,
};
use baostream_protocol::Directory;
use pyo3::prelude::*;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

const NO_HASH: &str = "nothing can be verified without a hash; give hash=, checksum=\"sha256:HEX\", or for a feed signer=";

#[derive(Clone, FromPyObject)]
pub struct Options {
    path: Option<PathBuf>,
    hash: Option<String>,
    checksum: Option<String>,
    selection: Selection,
    delete: bool,
    allow_mass_delete: bool,
    /// The files that the call was handed, which it must not delete or replace.
    protected: Vec<PathBuf>,
    base: Option<PathBuf>,
    max_size: Option<u64>,
    /// The signer of a feed that is to be followed.
    followed: Option<String>,
}

#[derive(Clone)]
struct Job {
    remote: Remote,
    url: Mirror,
    hash: Option<Hash>,
    checksum: Option<Checksum>,
    filter: Filter,
    options: Options,
    /// What a follower may replace, where the name is from the URL.
    written: Written,
}

/// Gives the path that was written.
#[pyfunction]
pub fn download(
    py: Python<'_>,
    mirrors: &remote::Remote,
    options: Options,
    progress: Option<&Bound<'_, PyAny>>,
) -> PyResult<PathBuf> {
    let (process, remote) = (Process::current(py)?, mirrors.named()?.clone());
    let urls: Vec<Mirror> = remote.standings().into_iter().map(|(url, _)| url).collect();
    let checksum = options.checksum.as_deref().map(parse).transpose()?;
    let checksum = Checksum::agreed(checksum, &urls).map_err(Error::from).map_err(Failure::from)?;
    let hash = options.hash.as_deref().map(arguments::hash).transpose()?;
    let (url, filter) = (mirrors.first.clone(), options.selection.filter()?);
    let followed = options.followed.as_deref().map(parse).transpose()?;
    run(py, progress, |meter| async move {
        let remote = watched(remote, process, meter);
        let job = Job { remote, url, hash, checksum, filter, options, written: Written::default() };
        match followed {
            Some(signer) => job.follow(signer).await,
            None => job.run().await,
        }
        .map_err(Failure::from)
    })
}

impl Job {
    async fn run(self) -> Result<PathBuf, Error> {
        let Some(hash) = self.hash else { return self.file(None).await };
        if self.options.delete || !self.options.selection.is_all() {
            return self.folder(hash).await;
        }
        let Some(path) = self.url.member().map(str::to_owned) else {
            if self.is_directory(hash).await? {
                return self.folder(hash).await;
            }
            return match self.clone().file(Some(hash)).await {
                Err(Error::IsDirectory) => self.folder(hash).await,
                written => written,
            };
        };
        let written = match self.remote.follow(hash).await {
            // It may be a subtree.
            Err(Error::NoMember(_)) => return self.folder(hash).await,
            Err(error) => Err(error),
            Ok((remote, found)) => Self { remote, ..self }.file(Some(found)).await,
        };
        written.map_err(|source| Error::Member { path, source: source.into() })
    }

    /// Appends to a growing file, or takes each state of a folder, until the final one.
    async fn follow(self, signer: Signer) -> Result<PathBuf, Error> {
        let mut subscription = self.remote.subscribe(signer)?;
        let (first, given) = (subscription.peek().await?, self.options.path.as_deref());
        let (url, hash) = (self.url.for_feed(&first), Some(first.hash()));
        if !first.is_directory() {
            let output = Output::for_file(given, &url, hash)?.protect(&self.options.protected)?;
            let tail = self.options.max_size.into_iter().fold(subscription.tail(), Tail::max_size);
            return tail.to_file(output.path()).await.map(|_| output.path().into());
        }
        let mut path = PathBuf::new();
        while let Some(feed) = subscription.next().await? {
            let (remote, url) = (self.remote.for_feed(&feed), self.url.for_feed(&feed));
            match (Self { remote, url, hash: Some(feed.hash()), ..self.clone() }).run().await {
                Ok(written) => path = written,
                Err(error) => subscription.retry(error).await?,
            }
        }
        Ok(path)
    }

    async fn is_directory(&self, hash: Hash) -> Result<bool, Error> {
        if self.checksum.is_some() {
            return Ok(false);
        }
        let header = 0..Directory::HEADER.len() as u64;
        match async { Ok(self.remote.blob(hash).await?.read(header).await?) }.await {
            Ok(header) => Ok(Directory::is_header(&header)),
            // A file can do without a good proof.
            Err(Error::NoProof(_) | Error::Verification(_)) => Ok(false),
            // One that is here already needs no mirror at all.
            Err(error) => {
                match Output::for_file(self.options.path.as_deref(), &self.url, Some(hash)) {
                    Ok(output) if output.path().is_file() => Ok(false),
                    _ => Err(error),
                }
            }
        }
    }

    async fn file(self, hash: Option<Hash>) -> Result<PathBuf, Error> {
        let Self { remote, url, checksum, options, written, .. } = self;
        let download = remote.download_by(hash, checksum);
        let mut download = download.ok_or_else(|| Error::Options(NO_HASH.into()))?;
        download = options.base.into_iter().fold(download, Download::base);
        download = options.max_size.into_iter().fold(download, Download::max_size);
        if url.member().is_none() {
            download = download.refuse_directory();
        }
        let output = Output::for_file(options.path.as_deref(), &url, hash)?;
        let output = output.protect(&options.protected)?;
        if let Output::Derived(_) = output {
            download = download.keep_existing_except(&written);
        }
        download.to_file(output.path()).await?;
        Ok(output.path().into())
    }

    async fn folder(self, hash: Hash) -> Result<PathBuf, Error> {
        let Self { remote, url, checksum, filter, options, written, .. } = self;
        if checksum.is_some() {
            Err(Error::Options("a checksum is for one file, and this is a folder".into()))?;
        }
        let mut download = remote.download_folder(hash).filter(filter).protect(options.protected);
        if options.allow_mass_delete {
            download = download.allow_mass_delete();
        }
        download = options.base.into_iter().fold(download, FolderDownload::base);
        download = options.max_size.into_iter().fold(download, FolderDownload::max_size);
        let output = Output::for_folder(options.path.as_deref(), &url, Some(hash))?;
        if options.delete {
            download = download.delete();
        } else if let Output::Derived(_) = output {
            download = download.keep_existing_except(&written);
        }
        let path = output.path();
        if path.is_file() {
            let source = io::Error::new(ErrorKind::NotADirectory, "it is a file; give a folder");
            return Err(Error::Io { path: path.into(), source });
        }
        download.run(path).await?.into_result().map(|_| path.into())
    }
}
