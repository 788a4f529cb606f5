//! Writes blobs and directories out as files.

use super::Store;
use crate::{Blob, Error, Source};
use async_trait::async_trait;
use baostream_blob::{Event, Listener, Wanted, unblock};
use baostream_encoding::Hash;
use baostream_files::folder::refuse;
use baostream_files::{FolderWriter, StagedFile, WriteOptions, check_room};
use futures_util::stream::TryStreamExt;
use std::path::{Path, PathBuf};
use std::{io::Write, sync::Arc};

/// A store as its owner reads it, with the blobs that nothing keeps.
struct Everything(Store);

impl Store {
    /// Writes a blob to the file `target`, or a directory's files under the folder
    /// `target`. Nothing takes its name until everything has been verified, and
    /// nothing is written outside `target`. Files that are right already are left as they are. It
    /// clears the temporary files of an export to the same target that was killed. It refuses to
    /// write to the store's own folder, and to make a link that may lead out of `target`.
    ///
    /// A file is no more readable than the one that it replaces, or than the one that its blob is
    /// read from in place.
    pub async fn export(&self, hash: Hash, target: impl AsRef<Path>) -> Result<(), Error> {
        let mut options = WriteOptions::default();
        options.delays = true;
        self.export_with(hash, target, options).await
    }

    /// As [`Store::export`], with these options for a directory.
    pub async fn export_with(
        &self,
        hash: Hash,
        target: impl AsRef<Path>,
        mut options: WriteOptions,
    ) -> Result<(), Error> {
        let blob = self.blob(hash).await?;
        let target = target.as_ref();
        self.check_outside(target)?;
        let directory = match blob.directory().await {
            Ok(directory) => directory,
            Err(Error::Directory(_)) => return self.export_file(blob, target).await,
            Err(error) => return Err(error),
        };
        options.discards_unfinished = true;
        options.protected.extend(self.backend.folder().map(Path::to_owned));
        let progress = self.progress.clone();
        let listener = Listener::new(move |event| {
            if let Event::Transferred(count) | Event::Reused(count) = event {
                progress(count);
            }
        });
        let writer = FolderWriter::new(hash, directory, target, options).listener(listener);
        writer.write(Arc::new(Everything(self.clone()))).await?.into_result().map(drop)
    }

    async fn export_file(&self, blob: Blob, target: &Path) -> Result<(), Error> {
        let in_place = self.backend.clone().paths_in_place(vec![blob.hash()]).await?;
        let size = blob.verified_len().get();
        let path = target.to_owned();
        let create = move || {
            let sources = Vec::from_iter(in_place.iter().flatten().map(PathBuf::as_path));
            let mut file = StagedFile::create_derived(&path, &sources)?;
            check_room(file.file(), size).map(|()| file)
        };
        let mut file = unblock(create).await.map_err(Error::at(target))?;
        let mut content = blob.bytes(0..size);
        while let Some(bytes) = content.try_next().await? {
            (self.progress)(bytes.len() as u64);
            let write = move || file.file().write_all(&bytes).map(|()| file);
            file = unblock(write).await.map_err(Error::at(target))?;
        }
        unblock(move || file.commit()).await.map_err(Error::at(target))
    }

    /// Refuses a `target` in the store's folder.
    fn check_outside(&self, target: &Path) -> Result<(), Error> {
        let Some(own) = self.backend.folder() else { return Ok(()) };
        let target = std::path::absolute(target).map_err(Error::at(target))?;
        let nearest = target.ancestors().find_map(|above| above.canonicalize().ok());
        if nearest.is_some_and(|nearest| nearest.starts_with(own)) {
            return Err(refuse(own, "the export would write to the store; name another target"));
        }
        Ok(())
    }
}

#[async_trait]
impl Source for Everything {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        self.0.blob(hash).await
    }

    async fn paths(&self, wanted: &[Wanted]) -> Result<Vec<Option<PathBuf>>, Error> {
        self.0.backend.clone().paths_in_place(wanted.iter().map(|it| it.hash).collect()).await
    }
}
