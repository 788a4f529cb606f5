//! `serve`: files, a store or an edge cache over HTTP.

mod access;
mod limits;
pub mod logs;

use crate::exclude::{self, Exclude};
use crate::exit::{say, usage};
use crate::output;
use crate::signals::stop_signal;
use crate::{input, progress};
use access::{Access, Secrets};
use baostream_blob::{Layers, Source, unblock};
use baostream_client::ClientBuilder;
use baostream_client::{Client, Error, MemoryCache, Mirror};
use baostream_encoding::Hash;
use baostream_files::{Files, Filter};
use baostream_gateway::Edge;
use baostream_protocol::blob_path;
use baostream_protocol::pin::PinLocation;
use baostream_server::{Prefix, Role, Server, SetupError, Tokens};
use baostream_store::BucketKeys;
use baostream_store::{ServedPaths, Store};
use clap::builder::BoolishValueParser;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use tokio::net::TcpListener;

/// The cache of an edge that has no store.
const MEMORY_CACHE: u64 = 64 << 20;
/// What is fetched ahead for each of many readers.
const BUCKET_READ_AHEAD: u64 = 3 << 20;

/// Serve files, folders or a store over HTTP, so that clients can verify each part
///
/// Prints a URL for each PATH. The URL contains the hash. Only the paths on this command line are
/// served, plus the store if you give one. A store in a folder remembers the paths' hashes, so the
/// next start hashes only what has changed.
///
/// With no arguments, the default store is served.
#[derive(clap::Args)]
#[command(mut_arg("exclude", with_exclude_variable))]
#[command(mut_arg("archive", |arg| switch(arg, "BAOSTREAM_ARCHIVE")))]
#[command(mut_arg("dereference", |arg| switch(arg, "BAOSTREAM_DEREFERENCE")))]
#[command(mut_arg("files_only", |arg| switch(arg, "BAOSTREAM_FILES_ONLY")))]
#[command(mut_arg("allow_secrets", |arg| switch(arg, "BAOSTREAM_ALLOW_SECRETS")))]
#[command(after_help = "\
Examples:
  baostream serve movie.mp4
  baostream serve videos/ --listen 0.0.0.0:8080
  baostream serve --store /srv/blobs --tokens tokens.txt
  baostream serve --store /var/cache/edge --upstream https://origin.example --quota 50G")]
pub struct Serve {
    /// The files and folders to serve. They are not copied
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Listen on this HOST:PORT. Port 0 picks a free port
    #[arg(long, env = "BAOSTREAM_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// Serve this store: a folder, or s3://BUCKET/PREFIX
    /// [env: BAOSTREAM_STORE, ignored if a PATH is given]
    #[arg(long, value_name = "DIR|URL")]
    store: Option<PathBuf>,
    #[command(flatten)]
    exclude: Exclude,
    /// Answer requests for the index and the metrics under this host name; may be repeated. On
    /// loopback, the default is to answer only to localhost and IP addresses
    #[arg(long, env = "BAOSTREAM_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// The URL path, such as /files, under which a reverse proxy shows this server. The proxy may
    /// keep or strip the prefix
    #[arg(long, env = "BAOSTREAM_PREFIX", value_name = "PATH")]
    prefix: Option<Prefix>,
    /// Serve this folder's files under /web/, such as the built browser player
    #[arg(long, env = "BAOSTREAM_WEB", value_name = "DIR")]
    web: Option<PathBuf>,
    /// The format of the log, which goes to standard error
    #[arg(long, env = "BAOSTREAM_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: logs::Format,
    /// Do not log each request
    #[arg(long, env = "BAOSTREAM_NO_ACCESS_LOG", value_parser = BoolishValueParser::new())]
    no_access_log: bool,
    #[command(flatten)]
    edge: EdgeFlags,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    limits: limits::Options,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Edge cache")]
struct EdgeFlags {
    /// Fetch missing files from this server, static host or pin, verify them and cache them; may be
    /// repeated
    #[arg(
        long,
        env = "BAOSTREAM_UPSTREAM",
        value_name = "URL|PIN",
        value_delimiter = ',',
        value_parser = crate::remote::habits::UrlOrPin,
        hide_env_values = true
    )]
    upstream: Vec<Mirror>,
    /// Send the token in this file to the first upstream
    #[arg(long, env = "BAOSTREAM_UPSTREAM_TOKEN_FILE", value_name = "FILE", requires = "upstream")]
    upstream_token_file: Option<PathBuf>,
    /// Let anyone read from this server, even though it uses a token or login for its upstream. By
    /// default, such a server needs a read token
    #[arg(long, env = "BAOSTREAM_PUBLIC", value_parser = BoolishValueParser::new())]
    public: bool,
    /// Allow the upstream's token or login to be sent unencrypted, over http://, to another machine
    #[arg(long, env = "BAOSTREAM_ALLOW_HTTP", value_parser = BoolishValueParser::new())]
    allow_http: bool,
    /// Limit the cache to this size. A store remembers the limit
    /// [default: the last limit given, or 10G; 64M in memory if there is no store]
    #[arg(long, env = "BAOSTREAM_QUOTA", value_name = "SIZE", value_parser = input::size)]
    quota: Option<u64>,
}

fn switch(flag: clap::Arg, variable: &'static str) -> clap::Arg {
    flag.env(variable).value_parser(BoolishValueParser::new())
}

/// clap would let the flag replace the variable, so that is read apart.
fn with_exclude_variable(flag: clap::Arg) -> clap::Arg {
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    flag.help(format!("{help} [env: BAOSTREAM_EXCLUDE, with commas between patterns]"))
}

impl Serve {
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.exclude.check_unexpanded(&self.paths)?;
        self.exclude.add_variable("BAOSTREAM_EXCLUDE")?;
        let _logs = logs::start(self.log_format, !self.no_access_log);
        // Each connection may need a socket and two files. Where the system refuses
        // more, accepting waits until there are some.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        // Whatever can fail at once comes before the hashing, which can take long.
        let (listener, address) = listen(&self.listen).await?;
        let secrets = self.access.secrets()?;
        let scheme = if secrets.tls.is_some() { "https" } else { "http" };
        let (server, hashes) = self.server(secrets).await?;
        let stop = stop_signal()?;

        let origin = format!("{scheme}://{address}{}", self.prefix.clone().unwrap_or_default());
        let line = |(path, hash): (&PathBuf, Hash)| {
            let absolute = std::path::absolute(path).unwrap_or_default();
            format!(
                "{origin}/{}  {}\n",
                blob_path(hash, absolute.file_name().and_then(|name| name.to_str())),
                path.display()
            )
        };
        let lines: String = self.paths.iter().zip(hashes).map(line).collect();
        let lines = if lines.is_empty() { format!("{origin}/\n") } else { lines };
        // Nobody may be reading, and the server should run all the same.
        std::thread::spawn(move || output::report().write_all(lines.as_bytes()));
        tracing::info!("listening on {origin}/");
        Ok(server.run(listener, stop).await?)
    }

    /// The server, and the hash of each path.
    async fn server(
        &self,
        Secrets { tokens, tls }: Secrets,
    ) -> anyhow::Result<(Server, Vec<Hash>)> {
        if let Some(folder) = self.web.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(usage(format!(
                "--web: {folder:?} is not a folder; `npm run build` in web/ makes web/dist"
            )));
        }
        if self.edge.quota.is_some() && self.edge.upstream.is_empty() {
            tracing::warn!(
                "--quota does nothing without --upstream: it bounds an edge's cache, and --uploader-quota bounds uploads"
            );
        }
        if (self.limits.keep_for.is_some() || self.limits.uploader_quota.is_some())
            && self.access.tokens.is_none()
            && self.access.write_token_file.is_none()
        {
            return Err(usage(
                "--keep-for and --uploader-quota are for a server that takes uploads; add --tokens, or use `store rm --older-than`",
            ));
        }
        if self.limits.uploader_quota.is_some() && self.access.tokens.is_none() {
            return Err(usage("--uploader-quota needs --tokens, since admins have no quota"));
        }
        let edge = self.edge.upstreams().await?;
        if let Some(edge) = &edge {
            // This is known before a store is made, or anything is hashed.
            let server = edge.server(Layers::default(), Arc::new(MemoryCache::new(0)));
            self.with_access(server, &tokens).check().map_err(advise)?;
        }
        let location = self.store_location()?;
        let is_bucket = location.as_deref().is_some_and(Store::is_bucket);
        let store = match &location {
            Some(location) => Some(Arc::new(crate::store::open(location, self.edge.quota).await?)),
            None => None,
        };
        let has_writers =
            tokens.as_ref().is_some_and(|it| it.has(Role::Write) || it.has(Role::Admin));
        if store.is_none() && self.access.write_token_file.is_some() {
            return Err(usage("uploads need somewhere to go; add --store"));
        } else if store.is_none() && has_writers {
            tracing::warn!("writes are off, since uploads have nowhere to go; add --store");
        }

        // All files with secrets have been read by now, so the filter withholds them.
        let filter = self.exclude.sharing();
        let (served, hashes): (Arc<dyn Source>, _) = match &store {
            Some(store) if !is_bucket && !self.paths.is_empty() => {
                let (served, hashes) = hash_changes(store, &self.paths, filter).await?;
                (Arc::new(served), hashes)
            }
            _ => {
                let (files, hashes) = hash_paths(self.paths.clone(), filter).await?;
                (Arc::new(files), hashes)
            }
        };
        let mut layers = Layers::default();
        layers.push(served);
        if let Some(store) = &store {
            for path in store.unconfirmed_paths().await? {
                tracing::warn!(
                    "the store does not serve {path:?}, which an earlier release of baostream \
                     added; to serve it, run `baostream store add --in-place` on that path"
                );
            }
            layers.push(store.clone());
        }
        let server = match (edge, store.clone()) {
            (Some(edge), Some(store)) => edge.server(layers, store),
            (Some(edge), None) => edge.server(
                layers,
                Arc::new(MemoryCache::new(self.edge.quota.unwrap_or(MEMORY_CACHE))),
            ),
            (None, _) if is_bucket => {
                Server::new(Arc::new(layers)).source_reads_ahead(BUCKET_READ_AHEAD)
            }
            (None, _) => Server::new(Arc::new(layers)),
        };
        let mut server = server.thread_per_core().limits(self.limits.limits());
        // A reload may bring the first token that writes.
        if let Some(store) = store.filter(|_| has_writers || self.access.tokens.is_some()) {
            server = server.writes_to(store);
        }
        server = self.with_access(server, &tokens);
        if let Some(prefix) = &self.prefix {
            server = server.prefix(prefix.clone());
        }
        if let Some(tls) = tls {
            server = server.tls(tls);
        }
        if let Some(folder) = &self.web {
            server = server.web(folder).withhold(input::handed_secrets()).withhold(location);
            server.check().map_err(advise)?;
        }
        Ok((self.allow_host.iter().fold(server, Server::allow_host), hashes))
    }

    fn with_access(&self, server: Server, tokens: &Option<Tokens>) -> Server {
        let server = server.tokens(tokens.clone().unwrap_or_default());
        if self.edge.public { server.public() } else { server }
    }

    /// The user's own store is never exposed as a side effect of serving something else.
    fn store_location(&self) -> anyhow::Result<Option<PathBuf>> {
        let variable = std::env::var_os("BAOSTREAM_STORE").filter(|value| !value.is_empty());
        let location = match (&self.store, variable) {
            (Some(location), _) => location.clone(),
            _ if !self.paths.is_empty() => return Ok(None),
            (None, Some(location)) => location.into(),
            _ if !self.edge.upstream.is_empty() => return Ok(None),
            _ => crate::store::default_location()?,
        };
        if Store::is_bucket(&location) && !self.edge.upstream.is_empty() {
            return Err(usage("a bucket cannot be an edge's cache; give --store a folder"));
        }
        Ok(Some(location))
    }
}

impl EdgeFlags {
    async fn upstreams(&self) -> anyhow::Result<Option<Edge>> {
        if self.upstream.is_empty() {
            return Ok(None);
        }
        let is_pin = |url: &Mirror| PinLocation::of(url).is_some();
        let hosts = Vec::from_iter(self.upstream.iter().filter(|url| !is_pin(url)).cloned());
        if hosts.iter().any(Mirror::is_bucket) {
            return Err(usage(
                "--upstream: to serve a bucket, give a pin of it; `baostream pin` makes one",
            ));
        }
        let client = self.client(!is_pin(&self.upstream[0]))?;
        let mut edge = Edge::new(client, hosts).map_err(advise_upstream)?;
        for (index, url) in self.upstream.iter().enumerate().filter(|(_, url)| is_pin(url)) {
            let client = self.client(index == 0)?.buckets(BucketKeys::default());
            let hash = edge.add_pin(client, url.clone()).await.map_err(advise_upstream)?;
            tracing::info!("the data of {url} has the hash {hash}");
        }
        Ok(Some(edge))
    }

    fn client(&self, is_for_first: bool) -> anyhow::Result<ClientBuilder> {
        let mut client = Client::builder();
        if is_for_first && let Some(path) = &self.upstream_token_file {
            client = client.token(&input::token("--upstream-token-file", path)?);
        }
        Ok(if self.allow_http { client.allow_http() } else { client })
    }
}

fn advise_upstream(error: Error) -> anyhow::Error {
    match error {
        Error::Cleartext(_) => usage(format!("{error}; use https://, or add --allow-http")),
        Error::UntrustedPin(_) => {
            usage(format!("--upstream: {error}; add #blake3=HASH to its URL"))
        }
        Error::Options(_) => usage(format!("--upstream {error}")),
        error => anyhow::Error::from(error).context("--upstream"),
    }
}

fn advise(error: SetupError) -> anyhow::Error {
    let advice = match error {
        SetupError::ExposesUpstream => {
            "give this server a read token with --read-token-file or --tokens, or if that is meant add --public"
        }
        _ => "--web serves its folder to anyone, so move the private files out of that folder",
    };
    usage(format!("{:#}; {advice}", anyhow::Error::from(error)))
}

/// As [`hash_paths`], for the files that have changed since `store` last saw them.
async fn hash_changes(
    store: &Store,
    paths: &[PathBuf],
    filter: Filter,
) -> anyhow::Result<(ServedPaths, Vec<Hash>)> {
    let bar = hashing_bar(paths);
    let mut served = crate::store::showing(store, &bar).with_filter(filter).served_paths().await?;
    let mut hashes = Vec::new();
    for path in paths {
        let added = served.add(path).await.map_err(|error| exclude::advise(error, path))?;
        added.skipped.iter().for_each(|skipped| bar.suspend(|| say(skipped)));
        hashes.push(added.hash);
    }
    Ok((served, hashes))
}

fn hashing_bar(paths: &[PathBuf]) -> indicatif::ProgressBar {
    let sizes = paths
        .iter()
        .map(|path| path.metadata().ok().filter(|found| found.is_file()).map(|file| file.len()));
    progress::bar("Hashing", sizes.sum())
}

async fn hash_paths(paths: Vec<PathBuf>, filter: Filter) -> anyhow::Result<(Files, Vec<Hash>)> {
    unblock(move || {
        let bar = hashing_bar(&paths);
        let mut files = Files::new().with_filter(filter);
        let mut hashes = Vec::new();
        for path in &paths {
            let added = files.add(path, &|count| bar.inc(count));
            let added = added.map_err(|error| exclude::advise(error, path))?;
            added.skipped.iter().for_each(|skipped| bar.suspend(|| say(skipped)));
            hashes.push(added.hash);
        }
        Ok((files, hashes))
    })
    .await
}

/// Binds `HOST:PORT`, or a bare port on loopback. Also gives an address that
/// reaches the listener from this machine.
pub async fn listen(address: &str) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let address =
        address.parse().map_or(address.to_owned(), |port: u16| format!("127.0.0.1:{port}"));
    let listener = TcpListener::bind(&address).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => {
            usage(format!("--listen {address:?}: an address is HOST:PORT, such as 127.0.0.1:8080"))
        }
        _ => anyhow::anyhow!(
            "cannot listen on {address}: {error}; choose another address with --listen"
        ),
    })?;
    let mut local = listener.local_addr()?;
    if local.ip().is_unspecified() {
        local.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok((listener, local))
}
