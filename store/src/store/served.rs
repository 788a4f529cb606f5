//! Paths that one run of a server offers beside a store.
//!
//! Their hashes and outboards are remembered in a second store inside the first, which no server
//! lists or reads but through this. So a path is offered only by a run that names it.

use super::Store;
use crate::{Added, Blob, Error, Listing, Pack, Source};
use async_trait::async_trait;
use baostream_encoding::Hash;
use baostream_files::folder::locate;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

const FOLDER: &str = "served";

/// A source of files in place, like [`Files`](crate::Files), that hashes only those that have
/// changed since an earlier one of the same store had them. They do not become part of the store.
#[derive(Debug)]
pub struct ServedPaths {
    memory: Store,
    /// What it offers, with the names of the files.
    names: BTreeMap<[u8; 32], Vec<String>>,
}

impl Store {
    /// A source with no paths yet. It reads with this handle's filter and progress. A bucket
    /// cannot do this.
    pub async fn served_paths(&self) -> Result<ServedPaths, Error> {
        let outer = self.backend.folder();
        let outer =
            outer.ok_or(Error::Unsupported("a store in a bucket cannot read files in place"))?;
        let folder = outer.join(FOLDER);
        if !folder.is_dir() {
            let made =
                std::fs::create_dir_all(&folder).and_then(|()| super::private::adopt(&folder));
            made.map_err(Error::at(&folder))?;
        }
        let inner = Self::builder().replace_lost_catalogue(true).open(folder).await?;
        if let Err(error) = inner.gc().await {
            tracing::debug!(%error, "the outboards of files that have changed stay");
        }
        let filter = (*self.filter).clone().for_sharing().withhold([outer]);
        let memory = Self { backend: inner.backend, ..self.with_filter(filter) };
        Ok(ServedPaths { memory, names: BTreeMap::new() })
    }

    /// The paths that an earlier release added in place, or served with this store. The two
    /// cannot be told apart, so the store does not offer them as a [`Source`] until they are added
    /// again or named.
    pub async fn unconfirmed_paths(&self) -> Result<Vec<PathBuf>, Error> {
        self.backend.clone().unconfirmed_paths().await
    }
}

impl ServedPaths {
    /// Offers a file, or a folder and all in it, from now on.
    pub async fn add(&mut self, path: impl AsRef<Path>) -> Result<Added, Error> {
        let path = path.as_ref();
        let (_, name) = locate(path)?;
        let added = self.memory.add_in_place(path).await?;
        for member in added.directory.iter().flat_map(|directory| directory.members()) {
            let names = self.names.entry(member.hash.into()).or_default();
            names.push(format!("{name}/{}", member.path));
        }
        self.names.entry(added.hash.into()).or_default().push(name);
        Ok(added)
    }
}

#[async_trait]
impl Source for ServedPaths {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        let names = self.names.get(hash.as_bytes()).ok_or(Error::NotFound(hash))?;
        Ok(self.memory.blob(hash).await?.with_name(&names[0]))
    }

    async fn list(&self, after: Option<Hash>, limit: usize) -> Result<Vec<Listing>, Error> {
        let start = after.map_or(Bound::Unbounded, |hash| Bound::Excluded(*hash.as_bytes()));
        let mut page = Vec::new();
        for (hash, names) in self.names.range((start, Bound::Unbounded)) {
            if page.len() == limit {
                break;
            }
            match self.memory.backend.clone().listing(Hash::from(*hash)).await {
                Ok(listing) => page.push(Listing {
                    name: Some(names[0].clone()),
                    other_names: names[1..].to_vec(),
                    ..listing
                }),
                // The file has changed, and another run has found that.
                Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(page)
    }

    async fn pack(&self, hash: Hash) -> Result<Option<Pack>, Error> {
        Pack::unless_blob_is_gone(self.memory.backend.clone().pack(hash).await?, self, hash).await
    }
}
