//! A cache in front of other hosts.

use baostream_blob::{Cache, Error, Layers};
use baostream_client::{ClientBuilder, Hash, Mirror, Remote};
use baostream_server::Server;
use std::sync::Arc;

/// What is fetched ahead for each of many readers.
const READ_AHEAD: u64 = 512 << 10;

/// Upstreams whose blobs a server fetches, verifies and caches. It passes on their packs and
/// feeds as they are.
#[derive(Debug, Clone)]
pub struct Edge {
    upstreams: Option<Remote>,
    /// The data of each pin.
    pins: Vec<Remote>,
}

impl Edge {
    /// Reaches `upstreams` with the options of `client`, whose credentials go to the first. Each
    /// is a server or a site, whose URL has no path or one that ends in a slash.
    pub fn new(client: ClientBuilder, upstreams: Vec<Mirror>) -> Result<Self, Error> {
        if let Some(upstream) = upstreams.iter().find(|upstream| **upstream != upstream.base()) {
            let why = "an upstream is a pin, or a URL with no path or one that ends in /";
            return Err(Error::Options(format!("{upstream}: {why}")));
        }
        if upstreams.is_empty() {
            return Ok(Self { upstreams: None, pins: Vec::new() });
        }
        let remote = for_viewers(client).stay_on_origin().build()?.remote(upstreams);
        remote.check_credentials()?;
        Ok(Self { upstreams: Some(remote), pins: Vec::new() })
    }

    /// Also serves the data of the [pin](baostream_client::read_location) at `url`, which is read
    /// now. One that is not on the disk needs its hash in its URL. It reaches the pin's places with
    /// the options of `client`, and follows their redirects, since hubs need that.
    pub async fn add_pin(&mut self, client: ClientBuilder, url: Mirror) -> Result<Hash, Error> {
        let remote = for_viewers(client).build()?.remote([url.clone()]);
        let version = remote.version(url.hash()).next().await?;
        let Some(version) = version.filter(|version| version.remote.pin().is_some()) else {
            return Err(Error::Options(format!("{url} is not a pin of the data with that hash")));
        };
        version.check_places()?;
        self.pins.push(version.remote.clone());
        version.known_hash()
    }

    /// A server of what `local` has, and else of what the pins and upstreams have, which it keeps in
    /// `cache`.
    pub fn server(&self, mut local: Layers, cache: Arc<dyn Cache>) -> Server {
        for pin in &self.pins {
            local.push(pin.clone().with_cache(cache.clone()).pin_source());
        }
        if let Some(upstreams) = self.upstreams.clone() {
            local.push(Arc::new(upstreams.with_cache(cache.clone()).into_edge_source()));
        }
        Server::new(Arc::new(local)).source_reads_ahead(READ_AHEAD).source_caches_in(cache)
    }
}

/// A viewer is waiting, and will ask again. Packs are for the edge's own clients to use.
fn for_viewers(client: ClientBuilder) -> ClientBuilder {
    client.retries(2).without_packs()
}
