//! HTTP in front of any [`Source`]: slices with proofs, plain ranges that the
//! server verifies before it sends them, and uploads.
//!
//! ```
//! use baostream_files::Files;
//! use baostream_server::Server;
//! use std::sync::Arc;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut files = Files::new();
//! files.add("Cargo.toml".as_ref(), &|_| {})?;
//! let server = Server::new(Arc::new(files));
//!
//! // As part of an axum application,
//! let app = axum::Router::new().nest("/media", server.clone().router());
//!
//! // or by itself, with its limits on connections, until a future completes.
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
//! server.run(listener, async {}).await?;
//! # Ok(()) }
//! ```
//!
//! The feature `tls`, which is on by default, gives `Server::tls`. So is `zstd`, with which an
//! upload may come as a pack's frames.

mod access;
mod batch;
mod blobs;
mod connections;
mod content;
mod directories;
mod edge;
mod feeds;
mod front;
mod index;
mod limits;
mod memory;
mod mount;
mod names;
mod observe;
mod packs;
mod problem;
mod routes;
mod setup;
mod uploads;
mod web;

pub use access::tokens::{Role, Tokens, TokensError};
#[cfg(feature = "tls")]
pub use connections::tls::{Tls, TlsError};
pub use limits::Limits;
pub use mount::{Prefix, PrefixError};
pub use setup::SetupError;

use baostream_blob::{Cache, Source, Uploads};
use std::{fmt, path::PathBuf, sync::Arc};
use tokio_util::sync::CancellationToken;

/// A server's options. [`Server::run`] or [`Server::router`] puts them to work.
#[derive(Clone)]
#[must_use]
pub struct Server {
    source: Arc<dyn Source>,
    uploads: Option<Arc<dyn Uploads>>,
    cache: Option<Arc<dyn Cache>>,
    tokens: Tokens,
    source_uses_credentials: bool,
    is_public: bool,
    prefix: Prefix,
    limits: Limits,
    read_ahead: u64,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
    /// The names that the index answers to, beside localhost and IP literals.
    /// `None` is any.
    hosts: Option<Vec<String>>,
    web: Option<PathBuf>,
    /// What the folder of `web` must not hold.
    withheld: Vec<PathBuf>,
    for_player: bool,
    has_own_threads: bool,
}

impl Server {
    /// A server that lets anyone read `source`, and nobody write.
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self {
            source_uses_credentials: source.uses_credentials(),
            source,
            uploads: None,
            cache: None,
            tokens: Tokens::default(),
            is_public: false,
            prefix: Prefix::default(),
            limits: Limits::default(),
            read_ahead: 0,
            #[cfg(feature = "tls")]
            tls: None,
            hosts: None,
            web: None,
            withheld: Vec::new(),
            for_player: false,
            has_own_threads: false,
        }
    }

    /// Lets each of `tokens` do what its role allows. If one has the role [`Role::Read`], now
    /// or after a [replacement](Tokens::replace), reads need a token from then on.
    pub fn tokens(self, tokens: Tokens) -> Self {
        Self { tokens, ..self }
    }

    /// Lets anyone read even what the source fetches [with credentials](Source::uses_credentials),
    /// unless there is a read token.
    pub fn public(self) -> Self {
        Self { is_public: true, ..self }
    }

    /// Takes uploads and deletions from those of its [tokens](Server::tokens) that may write.
    pub fn writes_to(self, uploads: Arc<dyn Uploads>) -> Self {
        Self { uploads: Some(uploads), ..self }
    }

    /// Says that a proxy shows the server under `prefix`, which the URLs that it gives then
    /// have. It answers with and without that, so the proxy may take it off or leave it.
    pub fn prefix(self, prefix: Prefix) -> Self {
        Self { prefix, ..self }
    }

    /// Sets the limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Says that the source fetches up to `bytes` ahead of each reader, as a bucket
    /// does, so that they count against [`Limits::memory_bytes`].
    pub fn source_reads_ahead(self, bytes: u64) -> Self {
        Self { read_ahead: bytes, ..self }
    }

    /// Says that the source keeps what it fetches in `cache`, as an edge does, so that the
    /// metrics have its hits, misses and evictions.
    pub fn source_caches_in(self, cache: Arc<dyn Cache>) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// Has [`Server::run`] speak TLS.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Has [`Server::run`] start a thread for each core and serve connections on those, which
    /// answers more requests a second than the caller's runtime would.
    pub fn thread_per_core(self) -> Self {
        Self { has_own_threads: true, ..self }
    }

    fn has_tls(&self) -> bool {
        cfg_select! {
            feature = "tls" => self.tls.is_some(),
            _ => false,
        }
    }

    /// Lets the index and the metrics answer only to this host name, others given
    /// likewise, localhost and IP literals. That keeps a web page from reaching them
    /// by pointing its own name at this machine, and is always so on loopback.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.hosts.get_or_insert_default().push(name.into());
        self
    }

    /// Hosts the files of `folder` under `/web/`, for anyone. Unlike blobs they may
    /// run as script, so the folder must be trusted. Names that start with a dot are left out,
    /// and so are symlinks that lead out of it.
    pub fn web(self, folder: impl Into<PathBuf>) -> Self {
        Self { web: Some(folder.into()), ..self }
    }

    /// Names secret files and private folders, such as its tokens and its store, which the folder
    /// of [`Server::web`] must not hold.
    pub fn withhold(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        self.withheld.extend(paths);
        self
    }

    /// Makes it a gateway for a player on this machine: no CORS, index or metrics,
    /// the host check on every route, and no limit on a pause.
    pub fn for_player(mut self) -> Self {
        self.hosts.get_or_insert_default();
        Self { for_player: true, ..self }
    }

    /// Its routes. The limits on connections, headers and peers that stop reading
    /// are then the caller's to enforce, and only the store's `gc` removes expired uploads.
    /// What [`Server::check`] refuses is not served.
    pub fn router(self) -> axum::Router {
        routes::router(Arc::new(App::new(self)))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("limits", &self.limits).finish_non_exhaustive()
    }
}

/// What the handlers share.
struct App {
    options: Server,
    metrics: observe::Metrics,
    memory: memory::Memory,
    directories: Arc<directories::Directories>,
    index_pages: index::IndexPages,
    feeds: feeds::Feeds,
    quotas: uploads::quota::Quotas,
    /// Cancelled when the server begins to shut down.
    draining: CancellationToken,
}

type State = axum::extract::State<Arc<App>>;

impl App {
    fn new(options: Server) -> Self {
        let metrics = observe::Metrics::new(options.cache.clone());
        let memory = memory::Memory::new(&options, metrics.memory.clone());
        let directories = directories::Directories::new(options.limits.memory_bytes).into();
        Self {
            options,
            metrics,
            memory,
            directories,
            index_pages: Default::default(),
            feeds: Default::default(),
            quotas: Default::default(),
            draining: CancellationToken::new(),
        }
    }
}
