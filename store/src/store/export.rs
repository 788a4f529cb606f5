//! Writes blobs and directories out as files.

use super::Store;
use crate::filesystem::{folder_of, sync_folder};
use crate::staged::StagedGroup;
use crate::{Blob, Error, StagedFile, place_member, set_executable, unblock};
use baostream_encoding::Hash;
use baostream_protocol::{Directory, Member};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::path::{Path, PathBuf};
use std::{fs, io::Write};

/// How many members are written at once.
const AT_ONCE: usize = 8;

impl Store {
    /// Writes a blob to the file `target`, or a directory's files under the folder
    /// `target`. Nothing takes its name until everything has been verified, and
    /// nothing is written outside `target`.
    pub async fn export(&self, hash: Hash, target: impl AsRef<Path>) -> Result<(), Error> {
        let (blob, target) = (self.blob(hash).await?, target.as_ref().to_owned());
        match blob.directory().await {
            Ok(directory) => self.export_directory(&directory, target).await,
            Err(Error::Directory(_)) => {
                let path = target.clone();
                let file = self.stage(blob, move || Ok(path), None).await?;
                unblock(move || file.commit().map_err(Error::at(&target))).await
            }
            Err(error) => Err(error),
        }
    }

    async fn export_directory(&self, directory: &Directory, target: PathBuf) -> Result<(), Error> {
        let stage = |Member { hash, path, executable, .. }| {
            let (store, target) = (self.clone(), target.clone());
            let place = move || place_member(&target, &path);
            async move { store.stage(store.blob(hash).await?, place, Some(executable)).await }
        };
        let mut files =
            stream::iter(directory.members().to_vec()).map(stage).buffer_unordered(AT_ONCE);
        let mut group = StagedGroup::default();
        while let Some(mut file) = files.try_next().await? {
            file.join(&mut group).map_err(Error::at(&target))?;
        }
        drop(files);
        unblock(move || {
            let commit = || {
                fs::create_dir_all(&target)?;
                group.sync()?.commit(&target)?;
                sync_folder(folder_of(&target))
            };
            commit().map_err(Error::at(&target))
        })
        .await
    }

    /// Writes a blob to a staged file for the path that `place` gives.
    async fn stage(
        &self,
        blob: Blob,
        place: impl FnOnce() -> Result<PathBuf, Error> + Send + 'static,
        executable: Option<bool>,
    ) -> Result<StagedFile, Error> {
        let mut content =
            blob.bytes(0..u64::MAX).inspect_ok(|bytes| (self.progress)(bytes.len() as u64));
        let write = |(mut file, path): (StagedFile, PathBuf), bytes: Bytes| {
            file.file().write_all(&bytes).map_err(Error::at(&path))?;
            Ok::<_, Error>((file, path))
        };
        // Most files end with their first piece, and so take one trip to a thread.
        let first = content.try_next().await?.unwrap_or_default();
        let mut open = unblock(move || {
            let path = place()?;
            let mut file = StagedFile::create(&path).map_err(Error::at(&path))?;
            if let Some(executable) = executable {
                set_executable(file.file(), executable).map_err(Error::at(&path))?;
            }
            write((file, path), first)
        })
        .await?;
        while let Some(bytes) = content.try_next().await? {
            open = unblock(move || write(open, bytes)).await?;
        }
        Ok(open.0)
    }
}
