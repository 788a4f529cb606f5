//! An edge's source: the upstreams' blobs, verified, and their packs and feeds, as they are.

use crate::Remote;
use crate::pack::{ASKED, FIRST_READ};
use crate::session::unverified::UnverifiedFile;
use async_trait::async_trait;
use baostream_blob::{Blob, Error, Pack, PackBlock, Source};
use baostream_encoding::{Hash, Mode};
use baostream_protocol::{Feed, FeedName, feed::History, feed::Part, fetch::Request, pack::Index};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use quick_cache::{Weighter, sync::Cache};
use reqwest::{StatusCode, header};
use std::{convert::Infallible, ops::Range, sync::Arc, time::Duration};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// How long it holds what the upstreams have said of a pack, or of its absence.
const FRESH: Duration = Duration::from_secs(5);
/// How long they get to say it. A download waits meanwhile, and can do without.
const PATIENCE: Duration = Duration::from_secs(3);
/// A larger size is a lie, and sums of ranges within it could overflow.
const MAX_SIZE: u64 = 1 << 50;
const KNOWN_PACKS: usize = 4096;
/// The blocks last used stay in memory too, since not every cache takes them.
const IN_MEMORY: u64 = 32 << 20;

#[derive(Clone)]
struct Relay {
    remote: Remote,
    /// What is known of each pack. The lock lets one request ask the upstreams while others wait.
    known: Arc<Cache<Hash, Arc<Mutex<Option<Known>>>>>,
    blocks: Arc<Cache<PackBlock, Bytes, BySize>>,
}

/// When a pack was last asked for, and what was found.
type Known = (Instant, Option<Upstream>);

/// A pack, as an upstream has described it.
#[derive(Clone, Copy)]
struct Upstream {
    hash: Hash,
    mirror: usize,
    size: u64,
    version: u64,
}

/// An upstream has not said whether it has a pack.
struct NoAnswer;

impl Remote {
    /// As a source for an edge, which also passes on the mirrors' packs and keeps what is read
    /// of them in its [cache](Remote::with_cache). It sees a replaced one within five seconds.
    /// It passes on their feeds too.
    pub fn into_edge_source(self) -> impl Source {
        let mut options = quick_cache::OptionsBuilder::new();
        options.shards(1).estimated_items_capacity(256).weight_capacity(IN_MEMORY);
        let options = options.build().expect("the capacities are set");
        let blocks = Cache::with_options(options, BySize, Default::default(), Default::default());
        Relay { remote: self, known: Cache::new(KNOWN_PACKS).into(), blocks: blocks.into() }
    }
}

#[async_trait]
impl Source for Relay {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        self.remote.open(hash).await
    }

    fn uses_credentials(&self) -> bool {
        self.remote.has_credentials()
    }

    async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.remote.mirrors.relay_feed(name).await
    }

    async fn feed_history(&self, name: &FeedName) -> Result<Option<History>, Error> {
        self.remote.mirrors.relay_history(name).await
    }

    async fn read_run(
        &self,
        feed: &Feed,
        part: Part,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        self.remote.mirrors.relay_run(feed, part, range).await
    }

    async fn pack(&self, hash: Hash) -> Result<Option<Pack>, Error> {
        let Ok(known) =
            self.known.get_or_insert_with(&hash, || Ok::<_, Infallible>(Arc::default()));
        let mut known = known.lock().await;
        if known.is_none_or(|(asked_at, _)| asked_at.elapsed() > FRESH) {
            // While the upstreams are down, what has been cached is still of use.
            let found = self.find(hash).await.unwrap_or(known.and_then(|(_, last)| last));
            *known = Some((Instant::now(), found));
        }
        let (Some((_, Some(pack))), relay) = (*known, self.clone()) else { return Ok(None) };
        Ok(Some(Pack::new(pack.size, pack.version, move |range| relay.clone().read(pack, range))))
    }
}

impl Relay {
    /// The pack of the first upstream that has one.
    async fn find(&self, hash: Hash) -> Result<Option<Upstream>, NoAnswer> {
        let mirrors = 0..self.remote.mirrors.with_packs().min(ASKED);
        let answers = join_all(mirrors.map(|mirror| timeout(PATIENCE, self.ask(mirror, hash))));
        let mut result = Ok(None);
        for answer in answers.await {
            match answer {
                Ok(Ok(Some(pack))) => return Ok(Some(pack)),
                Ok(Ok(None)) => {}
                Ok(Err(NoAnswer)) | Err(_) => result = Err(NoAnswer),
            }
        }
        result
    }

    async fn ask(&self, mirror: usize, hash: Hash) -> Result<Option<Upstream>, NoAnswer> {
        let mirrors = &self.remote.mirrors;
        let mut request = Request::plain(mirror, mirrors.urls[mirror].pack_url(hash));
        request.method = "HEAD";
        let answer = mirrors.fetch(request).await;
        let (head, response) = answer.map_err(|_| NoAnswer)?;
        let headers = response.headers();
        let validator = headers.get(header::ETAG).or(headers.get(header::LAST_MODIFIED));
        let (size, identity) = match (response.status(), head.size().zip(validator)) {
            (StatusCode::NOT_FOUND | StatusCode::GONE, _) => return Ok(None),
            (status, _) if status.is_server_error() && status != 501 => return Err(NoAnswer),
            // Some hosts have a page for every path.
            (StatusCode::OK, _) if head.has_type("text/html") => return Ok(None),
            (StatusCode::OK, Some((size, validator))) => (size, validator.as_bytes().to_vec()),
            // On a host that says less, a pack is known by its start.
            _ => {
                let mut file =
                    UnverifiedFile::pack(mirrors, mirror, hash, 0, (0..FIRST_READ).into());
                let start = file.read(FIRST_READ).await;
                let size = file.head.size().filter(|_| Index::len_in(&start).is_ok());
                let Some(size) = size else { return Ok(None) };
                (size, start)
            }
        };
        let digest = Mode::PLAIN.hasher().update(&size.to_le_bytes()).update(&identity).finalize();
        let version = u64::from_le_bytes(digest.as_bytes().as_chunks().0[0]);
        Ok((size <= MAX_SIZE).then_some(Upstream { hash, mirror, size, version }))
    }

    /// `range`, block by block. One request brings a run of those that are not cached.
    fn read(self, pack: Upstream, range: Range<u64>) -> BoxStream<'static, Result<Bytes, Error>> {
        let next = move |(relay, rest, mut file): (Self, Range<u64>, Option<_>)| async move {
            if rest.is_empty() {
                return Ok(None);
            }
            let number = rest.start / PackBlock::LEN;
            let block = PackBlock { hash: pack.hash, version: pack.version, number };
            let start = number * PackBlock::LEN;
            let len = PackBlock::LEN.min(pack.size - start);
            let mut was_fetched = false;
            let load = async {
                if let Some(bytes) = relay.cached(block).await.filter(|it| it.len() as u64 == len) {
                    return Ok(bytes);
                }
                let end = rest.end.next_multiple_of(PackBlock::LEN);
                let file = file.get_or_insert_with(|| {
                    let mirrors = &relay.remote.mirrors;
                    let run = start..end.min(pack.size);
                    let retries = mirrors.client.policy().retries;
                    UnverifiedFile::pack(mirrors, pack.mirror, pack.hash, retries, run.into())
                });
                was_fetched = true;
                relay.fetch(pack, block, len, file).await
            };
            let bytes = relay.blocks.get_or_insert_async(&block, load).await?;
            let end = rest.end.min(start + len);
            let bytes = bytes.slice((rest.start - start) as usize..(end - start) as usize);
            Ok(Some((bytes, (relay, end..rest.end, file.filter(|_| was_fetched)))))
        };
        stream::try_unfold((self, range, None), next).boxed()
    }

    async fn cached(&self, block: PackBlock) -> Option<Bytes> {
        self.remote.mirrors.cache.as_ref()?.get_pack_block(block).await
    }

    async fn fetch(
        &self,
        pack: Upstream,
        block: PackBlock,
        len: u64,
        file: &mut UnverifiedFile,
    ) -> Result<Bytes, Error> {
        let bytes = Bytes::from(file.read(len).await);
        if bytes.len() as u64 != len || file.head.size().is_some_and(|size| size != pack.size) {
            self.known.remove(&pack.hash);
            let mirror = &self.remote.mirrors.urls[pack.mirror];
            return Err(Error::Unreachable(
                format!("{mirror} has cut short or replaced a pack").into(),
            ));
        }
        // Readers do not depend on the cache, so a failure is only logged.
        if let Err(error) = self.save(block, bytes.clone()).await {
            let error = &error as &dyn std::error::Error;
            tracing::warn!(hash = %pack.hash, error, "cannot write a pack to the cache");
        }
        Ok(bytes)
    }

    async fn save(&self, block: PackBlock, bytes: Bytes) -> Result<(), Error> {
        let Some(cache) = &self.remote.mirrors.cache else { return Ok(()) };
        match cache.put_pack_block(block, bytes.clone()).await {
            // A pack is kept with its blob, so the cache must have some of that.
            Err(Error::NotFound(_)) => {}
            result => return result,
        }
        let mut last = self.open(block.hash).await?.pieces(u64::MAX - 1..u64::MAX);
        cache.put(block.hash, Vec::from_iter(last.try_next().await?)).await?;
        cache.put_pack_block(block, bytes).await
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<PackBlock, Bytes> for BySize {
    fn weight(&self, _: &PackBlock, bytes: &Bytes) -> u64 {
        bytes.len() as u64 + 256
    }
}
