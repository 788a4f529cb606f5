//! The source behind a gateway, which must lend the user's credentials to nothing else.

mod edge;
pub(crate) mod playback;
mod playlist;

use crate::{Blob, Hash, Remote};
use async_trait::async_trait;
use baostream_blob::{Error, Layers, Source};
use baostream_protocol::Directory;
use std::{collections::HashSet, sync::Arc};

struct Gateway {
    hash: Hash,
    remote: Remote,
    members: HashSet<Hash>,
    bases: Remote,
}

impl Remote {
    /// A source that has only the blob `hash`, and the members of `directory` if it is one.
    /// These are known to exist, so one that the mirrors lack is unavailable and not "not found".
    pub fn gateway_source(&self, hash: Hash, directory: Option<&Directory>) -> Arc<dyn Source> {
        Arc::new(Gateway::new(self, hash, directory))
    }

    /// The same for all the data of its pin. Without a pin it has nothing.
    pub fn pin_source(&self) -> Arc<dyn Source> {
        match self.pin() {
            Some(pin) => self.gateway_source(pin.hash(), pin.directory()),
            None => Arc::new(Layers::default()),
        }
    }
}

impl Gateway {
    fn new(remote: &Remote, hash: Hash, directory: Option<&Directory>) -> Self {
        let members = directory.map(Directory::members).unwrap_or_default();
        let members = members.iter().map(|member| member.hash).collect();
        Self { hash, remote: remote.clone(), members, bases: remote.bases() }
    }

    fn remote_of(&self, hash: Hash) -> Result<&Remote, Error> {
        if hash == self.hash {
            Ok(&self.remote)
        } else if self.members.contains(&hash) {
            Ok(&self.bases)
        } else {
            Err(Error::NotFound(hash))
        }
    }
}

#[async_trait]
impl Source for Gateway {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        self.remote_of(hash)?.blob(hash).await.map_err(|error| error.of_read(hash))
    }

    fn uses_credentials(&self) -> bool {
        self.remote.has_credentials()
    }
}
