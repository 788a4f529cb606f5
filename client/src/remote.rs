//! A set of mirrors, and the blobs that are open on them.

use crate::many::MirrorSource;
use crate::mirrors::Mirrors;
use crate::session::readers::Shared;
use crate::{Client, Error, Event, Standing};
use async_trait::async_trait;
use baostream_blob::{Blob, Bulk, Cache, Listener, Partial, Source, Wanted};
use baostream_encoding::Hash;
use baostream_protocol::Mirror;
use std::sync::{Arc, OnceLock};
use std::{convert::Infallible, fmt};

/// How many blobs keep their verified length and their mirrors' state between reads.
const OPEN_BLOBS: usize = 256;

/// Mirrors that may have the same blobs. Clones share what is learnt of them.
///
/// It is a [`Source`], so a server in front of it is a verifying gateway.
#[derive(Clone)]
pub struct Remote {
    pub(crate) mirrors: Mirrors,
    open: Arc<quick_cache::sync::Cache<Hash, Arc<Shared>>>,
    /// The directory of its pin, once that has been read as a blob.
    listing: Arc<OnceLock<Blob>>,
}

impl Client {
    /// A set of mirrors to read from.
    pub fn remote(&self, mirrors: impl IntoIterator<Item = Mirror>) -> Remote {
        Remote::new(Mirrors::new(self.clone(), mirrors.into_iter().collect()))
    }
}

impl Remote {
    pub(crate) fn new(mirrors: Mirrors) -> Self {
        let open = Arc::new(quick_cache::sync::Cache::new(OPEN_BLOBS));
        Self { mirrors, open, listing: Arc::default() }
    }

    /// Keeps what its blobs read in `cache`, and reads from there first.
    pub fn with_cache(mut self, cache: Arc<dyn Cache>) -> Self {
        self.mirrors.cache = Some(cache);
        Self::new(self.mirrors)
    }

    /// Its client.
    pub fn client(&self) -> &Client {
        &self.mirrors.client
    }

    /// Calls `listener` with every event. It must return quickly.
    pub fn on_event(mut self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        self.mirrors.listener = Listener::new(listener);
        Self::new(self.mirrors)
    }

    /// The same hosts as [bases](Mirror::base) for any blob, such as the members of
    /// a directory.
    pub fn bases(&self) -> Self {
        let mut mirrors = self.mirrors.clone();
        mirrors.urls = mirrors.urls.iter().map(Mirror::base).collect();
        Self::new(mirrors)
    }

    /// What its first URL names under `hash`: with a `/dirs/HASH/PATH` URL that member of
    /// the directory, through any links, and otherwise the blob itself.
    pub async fn follow(&self, hash: Hash) -> Result<(Self, Hash), Error> {
        let Some(path) = self.mirrors.urls.first().and_then(Mirror::member) else {
            return Ok((self.clone(), hash));
        };
        let directory = self.blob(hash).await?.directory().await?;
        let member = directory.resolve_file(path)?;
        let member = member.ok_or_else(|| Error::NoMember(path.into()))?;
        let mut bases = self.bases();
        bases.mirrors = bases.mirrors.for_blob(member.hash, Some(&member.path));
        Ok((bases, member.hash))
    }

    /// Verifies a blob's length, and opens it for verified reads.
    ///
    /// Readers of one blob share their requests. Each reads 8 MiB ahead, more on a far link
    /// and less if there are many, and stops when it is dropped or seeks. The work is done
    /// on the runtime that opened the blob, and reads fail once that has ended.
    pub async fn blob(&self, hash: Hash) -> Result<Blob, Error> {
        if let Some(listing) = self.mirrors.pin().and_then(|pin| pin.listing(hash)) {
            let listing = listing.clone();
            return Ok(self.listing.get_or_init(|| Blob::from_bytes(listing)).clone());
        }
        let shared = self.shared(hash);
        Ok(Blob::new(hash, shared.len().await?, shared))
    }

    /// The session that the readers of a blob share.
    pub(crate) fn shared(&self, hash: Hash) -> Arc<Shared> {
        self.open.remove_if(&hash, |shared| shared.is_spent());
        let start = || Ok::<_, Infallible>(Shared::start(self.mirrors.clone(), hash));
        let Ok(shared) = self.open.get_or_insert_with(&hash, start);
        shared
    }

    /// How each mirror has done so far.
    pub fn standings(&self) -> Vec<(Mirror, Standing)> {
        let all = self.mirrors.urls.iter().cloned().zip(self.mirrors.standings().clone());
        // A pin supplies no data, so there is nothing to say of it unless it has failed.
        all.filter(|(mirror, standing)| !mirror.is_pin() || standing.has_lied()).collect()
    }
}

#[async_trait]
impl Source for Remote {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        self.blob(hash).await.map_err(|error| error.of_source(hash))
    }

    async fn supply(&self, wanted: &[Wanted], bulk: &Bulk) -> Result<(), Error> {
        MirrorSource::new(self, None).supply(wanted, bulk).await
    }

    async fn fill(&self, wanted: &Wanted, file: Partial, listener: &Listener) -> Result<(), Error> {
        MirrorSource::new(self, None).fill(wanted, file, listener).await
    }

    fn uses_credentials(&self) -> bool {
        self.has_credentials()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.mirrors.urls).finish()
    }
}
