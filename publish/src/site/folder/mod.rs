//! A static site in a folder, whose files are named as a server's routes name them.

mod storage;

use super::SiteStorage;
use crate::Packer;
use crate::publisher::{outboard_of, pack_of};
use async_trait::async_trait;
use baostream_blob::{
    Append, Blob, Destination, Error, Event, FeedTerms, Listener, Pack, Wanted, unblock,
};
use baostream_encoding::{ClaimedLen, Decoder, Format, Hash, Layout, Params, ReadAt};
use baostream_files::filesystem::marker::Marker;
use baostream_files::filesystem::staged::StagedGroup;
use baostream_files::filesystem::sync_folder;
use baostream_files::local::in_place::{changed, open_regular};
use baostream_files::{Counted, StagedFile, create_folder};
use baostream_protocol::feed::Part;
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, TryStreamExt};
use rayon::prelude::*;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

pub(crate) const BLOBS: &str = "blobs";

/// The most that takes its names together. A batch shares its waits for the disk, and is
/// done again after a kill.
const BATCH_FILES: usize = 1024;
const BATCH_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub(crate) struct FolderSite {
    params: Params,
    top: PathBuf,
    blobs: PathBuf,
}

impl FolderSite {
    pub fn new(top: &Path, params: Params) -> Self {
        Self { params, top: top.to_owned(), blobs: top.join(BLOBS) }
    }

    fn path(&self, hash: Hash) -> PathBuf {
        self.blobs.join(hash.to_string())
    }

    /// Whether the blob and its outboard are there, both intact.
    fn holds(&self, hash: Hash) -> io::Result<bool> {
        let path = self.path(hash);
        let blob = File::open(&path)?;
        let outboard = File::open(outboard_of(&path))?;
        let len = blob.size()?;
        if outboard.size()? != Layout::new(ClaimedLen::new(len), self.params.group()).size() {
            return Ok(false);
        }
        let decoder = Decoder::outboard(self.params, hash, blob, outboard);
        let verified =
            io::copy(&mut BufReader::with_capacity(256 * 1024, decoder), &mut io::sink())?;
        Ok(verified == len)
    }

    fn begin(&self) -> Result<Marker, Error> {
        create_folder(&self.blobs).map_err(Error::at(&self.blobs))?;
        Ok(Marker::for_folder(&self.blobs))
    }

    fn copy_files(&self, files: &[(Wanted, PathBuf)], listener: &Listener) -> Result<(), Error> {
        let marker = self.begin()?;
        let stage = |(wanted, path): &(Wanted, PathBuf)| {
            let (mut file, _) = open_regular(path).map_err(Error::at(path))?;
            let copy = StagedFile::create_marked(&self.path(wanted.hash), &marker);
            let mut copy = copy.map_err(Error::at(&self.blobs))?;
            // It has just been read whole, so a failure from here on is the site's.
            io::copy(&mut file, copy.file()).map_err(Error::at(&self.blobs))?;
            match self.add_outboard(wanted.hash, copy, &marker, listener) {
                Err(Error::Mismatch { .. }) => Err(Error::at(path)(changed())),
                result => result,
            }
        };
        let mut rest = files;
        while !rest.is_empty() {
            let batch;
            (batch, rest) = rest.split_at(batch_len(rest));
            let mut group = StagedGroup::default();
            for staged in batch.par_iter().map(stage).collect::<Result<Vec<_>, _>>()? {
                group.append(staged);
            }
            self.commit_group(group)?;
        }
        Ok(())
    }

    /// The outboard is made from the copy, which proves that the copy has its name's hash.
    fn add_outboard(
        &self,
        expected: Hash,
        mut copy: StagedFile,
        marker: &Marker,
        listener: &Listener,
    ) -> Result<StagedGroup, Error> {
        let failed = Error::at(&self.blobs);
        let outboard = StagedFile::create_marked(&outboard_of(&self.path(expected)), marker);
        let mut outboard = outboard.map_err(&failed)?;
        let progress = |count| listener.tell(Event::Transferred(count));
        let input = Counted(&*copy.file(), &progress);
        let root = self.params.encode_file(Format::Outboard, input, outboard.file());
        let actual = root.map_err(&failed)?.hash();
        if actual != expected {
            return Err(Error::Mismatch { expected, actual });
        }
        let mut group = StagedGroup::default();
        copy.join(&mut group).map_err(&failed)?;
        outboard.join(&mut group).map_err(&failed)?;
        Ok(group)
    }

    fn commit_group(&self, group: StagedGroup) -> Result<(), Error> {
        group.sync().and_then(|group| group.commit(&self.blobs)).map_err(Error::at(&self.blobs))
    }

    /// Writes `content` to a file that is to have the name `path`.
    async fn stage(
        &self,
        path: PathBuf,
        mut content: BoxStream<'static, Result<Bytes, Error>>,
    ) -> Result<(StagedFile, Marker), Error> {
        let site = self.clone();
        let mut staged = unblock(move || {
            let marker = site.begin()?;
            let file = StagedFile::create_marked(&path, &marker).map_err(Error::at(&path))?;
            Ok::<_, Error>((file, marker))
        })
        .await?;
        while let Some(bytes) = content.try_next().await? {
            let write = move || staged.0.file().write_all(&bytes).map(|()| staged);
            staged = unblock(write).await.map_err(Error::at(&self.blobs))?;
        }
        Ok(staged)
    }

    /// Writes a blob, and makes its outboard.
    async fn take_bytes(
        &self,
        hash: Hash,
        content: BoxStream<'static, Result<Bytes, Error>>,
        listener: &Listener,
    ) -> Result<(), Error> {
        let (copy, marker) = self.stage(self.path(hash), content).await?;
        let site = self.clone();
        let listener = listener.clone();
        unblock(move || site.commit_group(site.add_outboard(hash, copy, &marker, &listener)?)).await
    }
}

#[async_trait]
impl Destination for FolderSite {
    async fn missing(
        &self,
        wanted: Vec<Wanted>,
        listener: &Listener,
    ) -> Result<Vec<Wanted>, Error> {
        let site = self.clone();
        let listener = listener.clone();
        let is_missing = move |wanted: &Wanted| {
            let is_held = site.holds(wanted.hash).unwrap_or(false);
            if is_held {
                listener.tell(Event::Reused(wanted.size.unwrap_or(0)));
            }
            !is_held
        };
        Ok(unblock(move || wanted.into_par_iter().filter(is_missing).panic_fuse().collect()).await)
    }

    async fn take_blob(
        &self,
        wanted: &Wanted,
        blob: Blob,
        listener: &Listener,
    ) -> Result<(), Error> {
        self.take_bytes(wanted.hash, blob.bytes(0..u64::MAX), listener).await
    }

    fn takes_files(&self) -> bool {
        true
    }

    async fn take_files(
        &self,
        files: Vec<(Wanted, PathBuf)>,
        listener: &Listener,
    ) -> Result<Vec<Wanted>, Error> {
        let site = self.clone();
        let listener = listener.clone();
        unblock(move || site.copy_files(&files, &listener)).await?;
        Ok(Vec::new())
    }

    /// An earlier run may have been killed before it had synced the names that this one found.
    async fn commit(&self) -> Result<(), Error> {
        let blobs = self.blobs.clone();
        unblock(move || sync_folder(&blobs).map_err(Error::at(&blobs))).await
    }

    async fn take_pack(&self, hash: Hash, pack: Pack) -> Result<(), Error> {
        let path = pack_of(&self.path(hash));
        let target = path.clone();
        unblock(move || Packer::check_target(&target)).await?;
        let (file, _marker) = self.stage(path.clone(), pack.bytes(0..u64::MAX)).await?;
        unblock(move || file.commit().map_err(Error::at(&path))).await
    }

    async fn present_feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.feeds().feed(name).await
    }

    async fn take_feed(&self, feed: &Feed, terms: FeedTerms) -> Result<(), Error> {
        let feeds = self.feeds();
        if let Some(growing) = feeds.run_ended_by(feed).await? {
            let data =
                feeds.clone().run_bytes(&growing, Part::Data, 0..growing.size().unverified());
            self.take_bytes(feed.hash(), data, &Listener::default()).await?;
        }
        feeds.replace(feed, terms, async { Ok(()) }.boxed()).await
    }

    async fn append(&self, append: Append) -> Result<(), Error> {
        self.feeds().append(append).await
    }
}

/// Stands for the site of a publisher that has none.
pub(crate) struct NoSite;

const NO_SITE: Error = Error::Unsupported("a feed needs a folder to build its site in");

#[async_trait]
impl Destination for NoSite {
    async fn missing(&self, _: Vec<Wanted>, _: &Listener) -> Result<Vec<Wanted>, Error> {
        Err(NO_SITE)
    }

    async fn take_blob(&self, _: &Wanted, _: Blob, _: &Listener) -> Result<(), Error> {
        Err(NO_SITE)
    }

    async fn present_feed(&self, _: &FeedName) -> Result<Option<Feed>, Error> {
        Err(NO_SITE)
    }
}

/// How many of the first `files` make a batch: at least one.
fn batch_len(files: &[(Wanted, PathBuf)]) -> usize {
    let most = files.len().min(BATCH_FILES);
    let mut bytes = 0u64;
    let last = files[..most].iter().position(|(wanted, _)| {
        bytes = bytes.saturating_add(wanted.size.unwrap_or(0));
        bytes >= BATCH_BYTES
    });
    last.map_or(most, |index| index + 1)
}
