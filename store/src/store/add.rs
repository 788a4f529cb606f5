//! The way into a store for files and folders, each in one commit.

use super::Store;
use super::backend::{Keeper, Take};
use super::batch::{Batch, Item};
use super::destination::as_wanted;
use crate::{Added, Blob, Error, Files, Filter};
use async_trait::async_trait;
use baostream_blob::{Copier, Destination, Event, Listener, Role, Wanted, unblock};
use baostream_files::folder::{locate, refuse};
use baostream_files::local::in_place::{InPlace, Stamp, changed};
use baostream_files::{Scan, Selection, TwoPasses};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A store that gathers what it takes, and stores it all at the commit.
struct Adding {
    store: Store,
    batch: Mutex<Option<Batch>>,
}

impl Store {
    /// Copies a file into the store, by a reflink where the file system can. A
    /// folder becomes a directory that keeps its files, all in one commit. What the store has is
    /// verified, and copied only if it is damaged.
    pub async fn add(&self, path: impl AsRef<Path>) -> Result<Added, Error> {
        let adding = Arc::new(Adding { store: self.clone(), batch: Mutex::default() });
        let mut files = Files::for_copy_to(&*adding);
        let store = self.clone();
        let path = path.as_ref().to_owned();
        let (files, added, passes) = unblock(move || {
            store.refuse_own_files(&path)?;
            let selection = Selection::new(&path, &store.own_filter())?;
            let passes = TwoPasses::new(selection.size(), move |step, _| (store.progress)(step));
            let added = files.add_selection(selection, &|count| passes.advance(count))?;
            Ok::<_, Error>((files, added, passes))
        })
        .await?;
        let (top, members) = added.wanted(Role::Own);
        let copier = Copier::new(Arc::new(files), adding);
        copier.listener(passes.listener(Listener::default())).tree(top, members).await?;
        passes.finish();
        Ok(added)
    }

    /// As [`Store::add`], but the store keeps only the proofs, and reads the files
    /// where they lie. A file that is unchanged since it was last added is not
    /// read. After one changes, its blob is [`Error::Changed`].
    ///
    /// A bucket cannot do this.
    pub async fn add_in_place(&self, path: impl AsRef<Path>) -> Result<Added, Error> {
        match self.refer_to(path.as_ref(), Take::Reference).await {
            // A blob that was known was deleted before the commit.
            Err(Error::NotFound(_)) => self.refer_to(path.as_ref(), Take::Rehash).await,
            result => result,
        }
    }

    async fn refer_to(&self, path: &Path, how: Take) -> Result<Added, Error> {
        let store = self.clone();
        let path = path.to_owned();
        let (batch, added) = unblock(move || store.references(&path, how)).await?;
        self.backend.clone().commit(batch).await.map(|()| added)
    }

    fn references(&self, path: &Path, how: Take) -> Result<(Batch, Added), Error> {
        self.refuse_own_files(path)?;
        let (real, name) = locate(path)?;
        let mut batch = self.batch();
        let (mut top, directory, skipped) = if real.is_dir() {
            let scan = Scan::filtered(&real, &self.own_filter())?;
            let directory;
            (directory, batch.items) = scan.read(|file| {
                let mut item = self.backend.take(&batch, &file.path, how)?;
                item.added = false;
                item.listing.name = Some(format!("{name}/{}", file.member));
                Ok((file.with_content(item.listing.hash, item.listing.len), item))
            })?;
            let mut top = Item::in_memory(directory.to_bytes().into());
            if real.to_str().is_some() {
                // This origin lets the next add of the folder find the directory that it supersedes.
                top.origin = Some(InPlace { path: real, stamp: Stamp::default(), matches: true });
            }
            (top, Some(directory), scan.skipped)
        } else {
            Scan::check_file(path, &self.filter)?;
            (self.backend.take(&batch, &real, how)?, None, Vec::new())
        };
        top.listing.name = Some(name.clone());
        let added =
            Added { hash: top.listing.hash, len: top.listing.len, name, directory, skipped };
        batch.items.push(top);
        Ok((batch, added))
    }

    /// Its filter, which leaves the store itself out of a folder.
    pub(super) fn own_filter(&self) -> Filter {
        let filter = (*self.filter).clone();
        match self.backend.folder() {
            Some(folder) => filter.for_store(folder),
            None => filter,
        }
    }

    fn refuse_own_files(&self, path: &Path) -> Result<(), Error> {
        let (real, _) = locate(path)?;
        // Closing a second descriptor on the catalogue would drop SQLite's locks.
        if self.backend.folder().is_some_and(|ours| real.starts_with(ours)) {
            return Err(refuse(path, "this is part of the store itself"));
        }
        Ok(())
    }
}

impl Adding {
    /// Lends the batch to `work`, on a thread where that may block.
    async fn gather(
        &self,
        listener: &Listener,
        work: impl FnOnce(&mut Batch) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let mut batch = self.batch().take().unwrap_or_else(|| self.store.batch());
        let listener = listener.clone();
        batch.progress = Arc::new(move |count| listener.tell(Event::Transferred(count)));
        let batch = unblock(move || work(&mut batch).map(|()| batch)).await?;
        *self.batch() = Some(batch);
        Ok(())
    }

    fn batch(&self) -> MutexGuard<'_, Option<Batch>> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Destination for Adding {
    async fn missing(
        &self,
        wanted: Vec<Wanted>,
        listener: &Listener,
    ) -> Result<Vec<Wanted>, Error> {
        self.store.missing_as(wanted, Keeper::Add, listener).await
    }

    /// Only a folder's listing comes in this way, and that is in memory already.
    async fn take_blob(
        &self,
        wanted: &Wanted,
        blob: Blob,
        listener: &Listener,
    ) -> Result<(), Error> {
        let bytes = blob.read(0..u64::MAX).await?;
        let wanted = wanted.clone();
        let add = move |batch: &mut Batch| {
            batch.items.push(as_wanted(Item::in_memory(bytes), wanted)?);
            Ok(())
        };
        self.gather(listener, add).await
    }

    fn takes_files(&self) -> bool {
        true
    }

    async fn take_files(
        &self,
        files: Vec<(Wanted, PathBuf)>,
        listener: &Listener,
    ) -> Result<Vec<Wanted>, Error> {
        let backend = self.store.backend.clone();
        let add = move |batch: &mut Batch| {
            for (wanted, path) in files {
                let item = backend.take(batch, &path, Take::Copy)?;
                batch.items.push(as_wanted(item, wanted).map_err(|_| Error::at(&path)(changed()))?);
            }
            Ok(())
        };
        self.gather(listener, add).await.map(|()| Vec::new())
    }

    async fn commit(&self) -> Result<(), Error> {
        let Some(batch) = self.batch().take() else { return Ok(()) };
        self.store.backend.clone().commit(batch).await
    }

    async fn lost(&self, members: Vec<Wanted>) -> Result<Vec<Wanted>, Error> {
        self.store.lost(members).await
    }
}
