//! Mends a store whose catalogue was lost, or put back from a backup.

use super::Store;
use crate::Error;
use baostream_encoding::Hash;
use std::path::PathBuf;

/// What [`Store::recover`] has done.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovered {
    /// The blobs that are kept again.
    pub blobs: Vec<Hash>,
    /// The files that do not match the hash in their name, where they now are. `gc` leaves them.
    pub damaged: Vec<PathBuf>,
    /// How many commits the catalogue is known to have lost. Their blobs of up to 64 KiB, names,
    /// labels and holds were nowhere else.
    pub lost_commits: u64,
}

impl Store {
    /// Fails with [`Error::CatalogueBehind`] if the catalogue has lost commits, as
    /// [`Store::gc`] then does.
    pub async fn check_catalogue(&self) -> Result<(), Error> {
        self.backend.clone().check_catalogue().await
    }

    /// Verifies the blobs whose records the catalogue has lost, and keeps them as if they had
    /// been added. If the whole catalogue is lost, open the store with
    /// [`Builder::replace_lost_catalogue`](crate::Builder::replace_lost_catalogue).
    pub async fn recover(&self) -> Result<Recovered, Error> {
        let recovered = self.backend.clone().recover(self.progress.clone()).await?;
        self.renew_feeds_names().await?;
        Ok(recovered)
    }
}
