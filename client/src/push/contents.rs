//! What a server holds, as a publisher reads it back.

use crate::{Blob, Error, Hash, Remote};
use async_trait::async_trait;
use baostream_blob::{Bulk, Source, Wanted};
use baostream_protocol::feed::{History, Part};
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use std::ops::Range;

pub(super) struct ServerContents(pub Remote);

#[async_trait]
impl Source for ServerContents {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        self.0.open(hash).await
    }

    async fn supply(&self, wanted: &[Wanted], bulk: &Bulk) -> Result<(), Error> {
        self.0.supply(wanted, bulk).await
    }

    async fn feed_history(&self, name: &FeedName) -> Result<Option<History>, Error> {
        self.0.mirrors.relay_history(name).await
    }

    async fn feed_names(&self) -> Result<Vec<FeedName>, Error> {
        self.0.feed_names().await
    }

    async fn read_run(
        &self,
        feed: &Feed,
        part: Part,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        self.0.mirrors.relay_run(feed, part, range).await
    }
}
