//! An old version that is read back from where it was published.

use super::content::{Content, Origin, Version};
use async_trait::async_trait;
use baostream_blob::{Blob, Copier, Destination, Error, Listener, Role, Source, Wanted, unblock};
use baostream_encoding::{Hash, WriteAt};
use baostream_protocol::Directory;
use bytes::Bytes;
use futures_util::TryStreamExt;
use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file, or a folder's files end to end, verified and in a temporary file that has no name.
pub(super) struct Stored {
    hash: Hash,
    directory: Option<Directory>,
    pub size: u64,
    blobs: Arc<Blobs>,
}

/// The temporary file, as the destination of a copy.
struct Blobs {
    file: Arc<File>,
    /// Its folder, for errors.
    scratch: PathBuf,
    /// Where each blob starts in it, and its size.
    places: HashMap<Hash, (u64, u64)>,
}

impl Stored {
    pub async fn fetch(source: Arc<dyn Source>, hash: Hash, scratch: &Path) -> Result<Self, Error> {
        let top = source.open(hash).await?;
        let directory = if top.is_directory().await? { Some(top.directory().await?) } else { None };
        let wanted = match &directory {
            Some(directory) => Copier::distinct(Wanted::members(directory, None)),
            None => vec![Wanted::new(hash, Some(top.verified_len().get()), Role::Own)],
        };
        let mut places = HashMap::new();
        let mut size = 0u64;
        for blob in &wanted {
            let len = blob.size.unwrap_or(0);
            places.insert(blob.hash, (size, len));
            size = size.saturating_add(len);
        }
        let file = tempfile::tempfile_in(scratch).map_err(Error::at(scratch))?.into();
        let blobs = Arc::new(Blobs { file, scratch: scratch.to_owned(), places });
        Copier::new(source, blobs.clone()).blobs(wanted).await?;
        Ok(Self { hash, directory, size, blobs })
    }

    /// It has no outboard, since only a new version needs one.
    pub fn version(&self) -> Version {
        let mut files = Content::default();
        let mut add = |hash: Hash, name: Option<String>| {
            let (start, size) = self.blobs.places[&hash];
            let origin =
                Origin::Temporary(self.blobs.file.clone(), start, self.blobs.scratch.clone());
            files.push(hash, size, name, origin);
        };
        match &self.directory {
            Some(directory) => {
                directory.members().iter().for_each(|it| add(it.hash, Some(it.path.clone())));
            }
            None => add(self.hash, None),
        }
        let listing = self.directory.as_ref().map(|directory| directory.to_bytes().into());
        Version { hash: self.hash, outboard: Bytes::new(), listing, files }
    }
}

#[async_trait]
impl Destination for Blobs {
    async fn missing(&self, wanted: Vec<Wanted>, _: &Listener) -> Result<Vec<Wanted>, Error> {
        Ok(wanted)
    }

    async fn take_blob(&self, wanted: &Wanted, blob: Blob, _: &Listener) -> Result<(), Error> {
        let (mut offset, size) = self.places[&wanted.hash];
        let mut parts = blob.bytes(0..size);
        while let Some(bytes) = parts.try_next().await? {
            let mut file = self.file.try_clone().map_err(Error::at(&self.scratch))?;
            let start = offset;
            offset += bytes.len() as u64;
            unblock(move || file.write_all_at(start, &bytes))
                .await
                .map_err(Error::at(&self.scratch))?;
        }
        Ok(())
    }
}
