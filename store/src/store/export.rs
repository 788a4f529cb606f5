//! Writes blobs and directories out as files.

use super::Store;
use crate::filesystem::staged::StagedGroup;
use crate::filesystem::{check_room, create_folder, sync_folders};
use crate::folder::links::{self, PlannedFolder};
use crate::folder::refuse;
use crate::{
    Blob, Error, Marker, StagedFile, check_members, place_member, set_executable, unblock,
};
use baostream_encoding::Hash;
use baostream_protocol::{Directory, Member};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io::Write, sync::Arc};

/// How many members are written at once.
const AT_ONCE: usize = 8;

impl Store {
    /// Writes a blob to the file `target`, or a directory's files under the folder
    /// `target`. Nothing takes its name until everything has been verified, and
    /// nothing is written outside `target`. It clears the temporary files of an export to
    /// the same target that was killed. It refuses to write to the store's own folder.
    ///
    /// A file is no more readable than the one that it replaces, or than the one that its blob is
    /// read from in place.
    ///
    /// A directory's empty folders and links are made last. If a link may lead out of `target`,
    /// the export is refused before anything is written.
    pub async fn export(&self, hash: Hash, target: impl AsRef<Path>) -> Result<(), Error> {
        let (blob, target) = (self.blob(hash).await?, target.as_ref().to_owned());
        match blob.directory().await {
            Ok(directory) => {
                self.check_outside(&target, &directory)?;
                self.export_directory(directory, target).await
            }
            Err(Error::Directory(_)) => {
                self.check_outside(&target, &Directory::default())?;
                let source = self.source_in_place(hash).await?;
                let path = target.clone();
                let size = blob.verified_len().get();
                let create = move || {
                    let mut file =
                        StagedFile::create_derived(&path, &Vec::from_iter(source.as_deref()))
                            .map_err(Error::at(&path))?;
                    check_room(file.file(), size).map_err(Error::at(&path))?;
                    Ok((file, path))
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
            check_links(&folder, &directory)?;
            create_folder(&folder).map_err(Error::at(&folder))?;
            Ok::<_, Error>((directory, Arc::new(Marker::for_folder(&folder))))
        })
        .await?;
        let stage = |Member { hash, path, executable, .. }| {
            let (store, target, marker) = (self.clone(), target.clone(), marker.clone());
            let create = move |source: Option<PathBuf>| {
                let path = place_member(&target, &path)?;
                let mut file =
                    StagedFile::derive_marked(&path, &Vec::from_iter(source.as_deref()), &marker)
                        .map_err(Error::at(&path))?;
                set_executable(file.file(), executable).map_err(Error::at(&path))?;
                Ok((file, path))
            };
            async move {
                let blob = store.blob(hash).await?;
                let source = store.source_in_place(hash).await?;
                store.stage(blob, move || create(source)).await
            }
        };
        let mut files =
            stream::iter(directory.members().to_vec()).map(stage).buffer_unordered(AT_ONCE);
        let mut group = StagedGroup::default();
        while let Some(mut file) = files.try_next().await? {
            file.join(&mut group).map_err(Error::at(&target))?;
        }
        drop(files);
        unblock(move || {
            let folders = make_folders(&target, &directory)?;
            group.sync().and_then(|group| group.commit(&target)).map_err(Error::at(&target))?;
            for link in directory.symlinks() {
                let path = target.join(&link.path);
                links::replace(&path, &link.target, marker.prefix()).map_err(Error::at(&path))?;
            }
            sync_folders(&Vec::from_iter(folders.iter().map(|it| &**it)))
                .map_err(Error::at(&target))
        })
        .await
    }

    /// Refuses a `target` in the store's folder, and one where `directory` has entries in it.
    fn check_outside(&self, target: &Path, directory: &Directory) -> Result<(), Error> {
        let Some(own) = self.backend.folder() else { return Ok(()) };
        let own = own.canonicalize().map_err(Error::at(own))?;
        let target = std::path::absolute(target).map_err(Error::at(target))?;
        let nearest = target.ancestors().find_map(|above| above.canonicalize().ok());
        let mut is_inside = nearest.is_some_and(|nearest| nearest.starts_with(&own));
        if let Ok(top) = target.canonicalize()
            && let Ok(inner) = own.strip_prefix(top)
        {
            is_inside |= directory.entries().any(|it| Path::new(it.path()).starts_with(inner));
        }
        if is_inside {
            return Err(refuse(&own, "the export would write to the store; name another target"));
        }
        Ok(())
    }

    /// The file that a blob is read from, if it was added in place.
    async fn source_in_place(&self, hash: Hash) -> Result<Option<PathBuf>, Error> {
        if self.backend.folder().is_none() {
            return Ok(None);
        }
        Ok(self.backend.clone().stat(hash).await?.path)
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

/// Refuses a link that may lead out of `top`, or that would replace anything but a link.
fn check_links(top: &Path, directory: &Directory) -> Result<(), Error> {
    let links = directory.symlinks().iter().map(|link| (link.path.as_ref(), link.target.as_ref()));
    let planned = PlannedFolder { top, links: links.collect(), removed: HashSet::new() };
    for link in directory.symlinks() {
        let path = top.join(&link.path);
        if !planned.stays_inside(link.path.as_ref()) {
            let why = format!("the link to {:?} may lead out of the folder", link.target);
            return Err(refuse(
                &path,
                &format!("{why}; to allow that, serve the store and use `get -r --unsafe-links`"),
            ));
        }
        if path.symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
            return Err(refuse(&path, "this is in the way of a link; remove it first"));
        }
    }
    Ok(())
}

/// Makes the empty folders and those that hold links, through no link. Returns these and all
/// above them up to `top`, which are yet to be synced.
fn make_folders(top: &Path, directory: &Directory) -> Result<BTreeSet<PathBuf>, Error> {
    let holders = directory.symlinks().iter().filter_map(|it| Some(it.path.rsplit_once('/')?.0));
    let mut made = BTreeSet::from([top.to_owned()]);
    for folder in directory.empty_folders().iter().map(String::as_str).chain(holders) {
        let path = place_member(top, folder)?;
        fs::create_dir_all(&path).map_err(Error::at(&path))?;
        made.extend(path.ancestors().take_while(|above| *above != top).map(Path::to_owned));
    }
    Ok(made)
}
