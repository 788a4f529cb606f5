//! Writes blobs and directories out as files.

use super::Store;
use crate::filesystem::create_folder;
use crate::staged::StagedGroup;
use crate::{
    Blob, Error, Marker, StagedFile, check_members, place_member, set_executable, unblock,
};
use baostream_encoding::Hash;
use baostream_protocol::{Directory, Member};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::path::{Path, PathBuf};
use std::{io::Write, sync::Arc};

/// How many members are written at once.
const AT_ONCE: usize = 8;

impl Store {
    /// Writes a blob to the file `target`, or a directory's files under the folder
    /// `target`. Nothing takes its name until everything has been verified, and
    /// nothing is written outside `target`. It clears the temporary files of an export to
    /// the same target that was killed.
    pub async fn export(&self, hash: Hash, target: impl AsRef<Path>) -> Result<(), Error> {
        let (blob, target) = (self.blob(hash).await?, target.as_ref().to_owned());
        match blob.directory().await {
            Ok(directory) => self.export_directory(directory, target).await,
            Err(Error::Directory(_)) => {
                let path = target.clone();
                let create = move || {
                    Ok((StagedFile::create_clearing(&path).map_err(Error::at(&path))?, path))
                };
                let file = self.stage(blob, create).await?;
                unblock(move || file.commit().map_err(Error::at(&target))).await
            }
            Err(error) => Err(error),
        }
    }

    async fn export_directory(&self, directory: Directory, target: PathBuf) -> Result<(), Error> {
        let folder = target.clone();
        let (directory, marker) = unblock(move || {
            check_members(&folder, &directory)?;
            create_folder(&folder).map_err(Error::at(&folder))?;
            Ok::<_, Error>((directory, Arc::new(Marker::for_folder(&folder))))
        })
        .await?;
        let stage = |Member { hash, path, executable, .. }| {
            let (store, target, marker) = (self.clone(), target.clone(), marker.clone());
            let create = move || {
                let path = place_member(&target, &path)?;
                let mut file =
                    StagedFile::create_marked(&path, &marker).map_err(Error::at(&path))?;
                set_executable(file.file(), executable).map_err(Error::at(&path))?;
                Ok((file, path))
            };
            async move { store.stage(store.blob(hash).await?, create).await }
        };
        let mut files =
            stream::iter(directory.members().to_vec()).map(stage).buffer_unordered(AT_ONCE);
        let mut group = StagedGroup::default();
        while let Some(mut file) = files.try_next().await? {
            file.join(&mut group).map_err(Error::at(&target))?;
        }
        drop(files);
        let (folder, marker) = (target.clone(), marker.clone());
        let commit = move || {
            let _until_done = marker;
            group.sync()?.commit(&folder)
        };
        unblock(commit).await.map_err(Error::at(&target))
    }

    /// Writes a blob to the staged file that `create` gives with its path.
    async fn stage(
        &self,
        blob: Blob,
        create: impl FnOnce() -> Result<(StagedFile, PathBuf), Error> + Send + 'static,
    ) -> Result<StagedFile, Error> {
        let mut content =
            blob.bytes(0..u64::MAX).inspect_ok(|bytes| (self.progress)(bytes.len() as u64));
        let write = |(mut file, path): (StagedFile, PathBuf), bytes: Bytes| {
            file.file().write_all(&bytes).map_err(Error::at(&path))?;
            Ok::<_, Error>((file, path))
        };
        // Most files end with their first piece, and so take one trip to a thread.
        let first = content.try_next().await?.unwrap_or_default();
        let mut open = unblock(move || write(create()?, first)).await?;
        while let Some(bytes) = content.try_next().await? {
            open = unblock(move || write(open, bytes)).await?;
        }
        Ok(open.0)
    }
}
