//! A set of mirrors, and what is known of them from blob to blob.

use crate::session::Session;
use crate::{Client, Error, Fault, Standing};
use async_trait::async_trait;
use baostream_encoding::Hash;
use baostream_protocol::Mirror;
use baostream_store::{Blob, Cache, Source};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, path::Path};
use url::Origin;

/// How many blobs keep their verified length and their mirrors' state between reads.
const SESSIONS: usize = 256;

/// Mirrors that may have the same blobs. Clones share what is learnt of them.
///
/// It is a [`Source`], so a server in front of it is a verifying gateway.
#[derive(Clone)]
pub struct Remote {
    pub(crate) mirrors: Mirrors,
    sessions: Arc<quick_cache::sync::Cache<Hash, Arc<Session>>>,
}

/// All of a remote but its sessions, which hold one of these themselves.
#[derive(Clone)]
pub(crate) struct Mirrors {
    pub client: Client,
    pub urls: Arc<[Mirror]>,
    pub cache: Option<Arc<dyn Cache>>,
    /// How many are reading its blobs now.
    pub readers: Arc<AtomicUsize>,
    standings: Arc<Mutex<Vec<Standing>>>,
    listener: Option<Listener>,
}

type Listener = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// Something that happened, for a progress bar or a log.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The transfer will take so many bytes in all. For a directory, or a file
    /// without a proof, that is only a claim.
    Total(u64),
    /// So many more bytes have been transferred.
    Transferred(u64),
    /// So many more bytes need no transfer, as they are right where they are going.
    Reused(u64),
    /// So many bytes that were counted have turned out wrong, or must be sent again.
    Discarded(u64),
    /// A local file is being hashed.
    Hashing(&'a Path),
    /// No mirror has a proof, so the whole file is fetched and verified before any
    /// of it is released.
    Unproven,
    /// A mirror has gone wrong.
    Fault(&'a Mirror, &'a Fault),
}

impl Remote {
    pub(crate) fn new(client: Client, urls: Arc<[Mirror]>) -> Self {
        let standings = Arc::new(Mutex::new(vec![Standing::default(); urls.len()]));
        Self::of(Mirrors {
            client,
            urls,
            cache: None,
            readers: Arc::default(),
            standings,
            listener: None,
        })
    }

    fn of(mirrors: Mirrors) -> Self {
        Self { mirrors, sessions: Arc::new(quick_cache::sync::Cache::new(SESSIONS)) }
    }

    /// Keeps what its blobs read in `cache`, and reads from there first.
    pub fn with_cache(self, cache: Arc<dyn Cache>) -> Self {
        Self::of(Mirrors { cache: Some(cache), ..self.mirrors })
    }

    /// Calls `listener` with every event. It must return quickly.
    pub fn on_event(self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self::of(Mirrors { listener: Some(Arc::new(listener)), ..self.mirrors })
    }

    /// The same hosts as [bases](Mirror::base) for any blob, such as the members of
    /// a directory.
    pub fn bases(&self) -> Self {
        let urls = self.mirrors.urls.iter().map(Mirror::base).collect();
        Self::of(Mirrors { urls, ..self.mirrors.clone() })
    }

    /// Verifies a blob's length, and opens it for verified reads.
    ///
    /// Readers of one blob share their requests. Each reads up to 8 MiB ahead, less if
    /// there are many, and stops when it is dropped or seeks.
    pub async fn blob(&self, hash: Hash) -> Result<Blob, Error> {
        self.sessions.remove_if(&hash, |session| session.is_spent());
        let start = async { Ok::<_, Error>(Session::start(self.mirrors.clone(), hash).await) };
        self.sessions.get_or_insert_async(&hash, start).await?.open().await
    }

    /// How each mirror has done so far.
    pub fn standings(&self) -> Vec<(Mirror, Standing)> {
        self.mirrors.urls.iter().cloned().zip(self.mirrors.standings().clone()).collect()
    }
}

impl Mirrors {
    pub fn standings(&self) -> MutexGuard<'_, Vec<Standing>> {
        self.standings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The one origin that gets the credentials.
    pub fn trusted(&self) -> Origin {
        self.urls.first().map_or_else(Origin::new_opaque, |first| first.url().origin())
    }

    pub fn tell(&self, event: Event<'_>) {
        if let Event::Fault(mirror, fault) = event {
            match fault.is_lie() {
                true => tracing::warn!("dropped a mirror: {mirror} {fault}"),
                false => tracing::info!("{mirror} {fault}"),
            }
        }
        self.listener.iter().for_each(|listener| listener(event));
    }
}

#[async_trait]
impl Source for Remote {
    async fn open(&self, hash: Hash) -> Result<Blob, baostream_store::Error> {
        let lacks_it = |(_, fault): &(Mirror, Fault)| *fault == Fault::NoProof;
        self.blob(hash).await.map_err(|error| match error {
            Error::NoProof(report) if report.faults.iter().all(lacks_it) => {
                baostream_store::Error::NotFound(hash)
            }
            other => other.into(),
        })
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.mirrors.urls).finish()
    }
}
