//! Refuses options that would give away what is private.

use crate::{Server, web};
use std::path::PathBuf;

/// Why a server does not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The source reads with credentials, and there is no read token. See [`Server::public`].
    #[error("the upstream is read with credentials, and anyone could read it through this server")]
    ExposesUpstream,
    /// The folder of [`Server::web`] holds a secret, or cannot be read.
    #[error("cannot host {folder:?}")]
    Web {
        /// That folder.
        folder: PathBuf,
        /// What is in the way.
        source: Box<baostream_blob::Error>,
    },
}

impl Server {
    /// Fails if it would give away what is private, as [`Server::run`] then does. This reads the
    /// folder of [`Server::web`].
    pub fn check(&self) -> Result<(), SetupError> {
        if self.would_expose_source() && !self.has_readers() {
            return Err(SetupError::ExposesUpstream);
        }
        if let Some(folder) = &self.web {
            let checked = web::check(folder, &self.withheld).map_err(Box::new);
            checked.map_err(|source| SetupError::Web { folder: folder.clone(), source })?;
        }
        Ok(())
    }
}
