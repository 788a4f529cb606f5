//! A cache in front of other hosts.

use baostream_blob::{Cache, Error, Layers};
use baostream_client::{ClientBuilder, Mirror, Remote};
use baostream_server::Server;
use std::sync::Arc;

/// What is fetched ahead for each of many readers.
const READ_AHEAD: u64 = 512 << 10;

/// Upstreams whose blobs a server fetches, verifies and caches. It passes on their packs and
/// feeds as they are.
#[derive(Debug, Clone)]
pub struct Edge(Remote);

impl Edge {
    /// Reaches `upstreams` with the options of `client`, whose credentials go to the first. Each
    /// is a server or a site, whose URL has no path or one that ends in a slash.
    pub fn new(client: ClientBuilder, upstreams: Vec<Mirror>) -> Result<Self, Error> {
        if let Some(upstream) = upstreams.iter().find(|upstream| **upstream != upstream.base()) {
            let why = "an upstream's URL has no path, or one that ends in /";
            return Err(Error::Options(format!("{upstream}: {why}")));
        }
        // A viewer is waiting, and will ask again. Packs are for the edge's own clients to use.
        let client = client.stay_on_origin().retries(2).without_packs().build()?;
        let remote = client.remote(upstreams);
        remote.check_credentials()?;
        Ok(Self(remote))
    }

    /// A server of what `local` has, and else of what the upstreams have, which it keeps in `cache`.
    pub fn server(&self, mut local: Layers, cache: Arc<dyn Cache>) -> Server {
        local.push(Arc::new(self.0.clone().with_cache(cache.clone()).into_edge_source()));
        Server::new(Arc::new(local)).source_reads_ahead(READ_AHEAD).source_caches_in(cache)
    }
}
