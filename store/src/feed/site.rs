//! A static site in a folder as the outlet of a feed.

use super::{Append, Folder, Outlet, Shelf, Stored};
use crate::{Error, Filter, Published, Publisher, unblock};
use async_trait::async_trait;
use baostream_protocol::feed::Part;
use baostream_protocol::{Feed, FeedName};
use futures_util::FutureExt;
use std::{path::Path, sync::Arc};

impl Publisher {
    fn site(&self) -> Result<&Path, Error> {
        self.out.as_deref().ok_or(Error::Unsupported("a feed needs a folder to build its site in"))
    }

    fn shelf(&self) -> Result<Arc<dyn Shelf>, Error> {
        self.site().map(Folder::under)
    }
}

#[async_trait]
impl Outlet for Publisher {
    async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.shelf()?.feed(name).await
    }

    async fn add(&self, path: &Path, _: bool) -> Result<Stored, Error> {
        let (publisher, path) = (self.clone(), path.to_owned());
        let Published { hash, len, skipped, .. } = unblock(move || publisher.publish(path)).await?;
        Ok(Stored { hash, len, skipped })
    }

    async fn append(&self, append: Append) -> Result<(), Error> {
        self.shelf()?.append(append).await
    }

    async fn put_feed(&self, feed: &Feed) -> Result<(), Error> {
        let (shelf, site) = (self.shelf()?, self.site()?);
        let is_there = site.join("blobs").join(feed.hash().to_string()).exists();
        if let Some(run) = shelf.run_ended_by(feed).await?.and_then(|old| old.content().run()) {
            let data = site.join("feeds").join(feed.name().file_of(run, Part::Data));
            let (expected, actual) = (feed.hash(), self.add(&data, false).await?.hash);
            // A publisher that was killed leaves more data than its last checkpoint names.
            if actual != expected && !is_there {
                return Err(Error::Mismatch { expected, actual });
            }
        }
        shelf.replace(feed, async { Ok(()) }.boxed()).await
    }

    fn filter(&self) -> &Filter {
        &self.filter
    }

    fn set_filter(&mut self, filter: Filter) {
        self.filter = filter;
    }

    fn makes_packs(&self) -> bool {
        self.packer.is_some()
    }
}
