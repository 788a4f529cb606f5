//! Puts several sources behind one server.

use super::fallback::with_fallback;
use crate::{Blob, Error, Listing, Pack, Source};
use async_trait::async_trait;
use baostream_encoding::Hash;
use baostream_protocol::{Feed, FeedName, feed::History, feed::Part};
use bytes::Bytes;
use futures_util::{FutureExt, stream::BoxStream};
use std::{ops::Range, sync::Arc};

/// Several sources as one. The first that can open a blob supplies it, and those behind it take
/// over if it loses the blob in mid-read.
#[derive(Clone, Default)]
pub struct Layers(Vec<Arc<dyn Source>>);

impl Layers {
    /// Adds a source behind the others.
    pub fn push(&mut self, source: Arc<dyn Source>) {
        self.0.push(source);
    }

    /// What the first source that has it gives. A failure counts only if none has.
    async fn first<'a, T, F: Future<Output = Result<Option<T>, Error>>>(
        &'a self,
        ask: impl Fn(&'a Arc<dyn Source>) -> F,
    ) -> Result<Option<T>, Error> {
        let mut failure = None;
        for source in &self.0 {
            match ask(source).await {
                Ok(None) => {}
                Err(error) => failure = Some(error),
                found => return found,
            }
        }
        failure.map_or(Ok(None), Err)
    }
}

fn unless_missing<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::NotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}

#[async_trait]
impl Source for Layers {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        let mut failure = Error::NotFound(hash);
        for (index, source) in self.0.iter().enumerate() {
            match (source.open(hash).await, &self.0[index + 1..]) {
                (Ok(blob), []) => return Ok(blob),
                (Ok(blob), others) => return Ok(with_fallback(blob, Self(others.to_vec()))),
                (Err(Error::NotFound(_)), _) => {}
                (Err(error), _) => failure = error,
            }
        }
        Err(failure)
    }

    async fn list(&self, after: Option<Hash>, limit: usize) -> Result<Vec<Listing>, Error> {
        let mut all = Vec::new();
        for source in &self.0 {
            all.extend(source.list(after, limit).await?);
        }
        all.sort_by_key(|listing| *listing.hash.as_bytes());
        all.dedup_by(|later, first| {
            if later.hash == first.hash {
                first.is_added |= later.is_added;
                first.time = first.time.max(later.time);
                first.uploaders.append(&mut later.uploaders);
                first.holds.append(&mut later.holds);
                first.first_holder = first.first_holder.take().or(later.first_holder.take());
                first.pack_size = first.pack_size.or(later.pack_size);
                first.other_names.extend(later.name.iter().chain(&later.other_names).cloned());
            }
            later.hash == first.hash
        });
        all.truncate(limit);
        Ok(all)
    }

    async fn list_names(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, Listing)>, Error> {
        let mut all = Vec::new();
        for source in &self.0 {
            all.extend(source.list_names(after, limit).await?);
        }
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all.dedup_by(|a, b| a.0 == b.0);
        all.truncate(limit);
        Ok(all)
    }

    async fn named(&self, name: &str) -> Result<Option<Listing>, Error> {
        self.first(|source| source.named(name)).await
    }

    async fn pack(&self, hash: Hash) -> Result<Option<Pack>, Error> {
        self.first(|source| source.pack(hash)).await
    }

    async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.first(|source| source.feed(name)).await
    }

    async fn feed_history(&self, name: &FeedName) -> Result<Option<History>, Error> {
        self.first(|source| source.feed_history(name)).await
    }

    async fn feed_names(&self) -> Result<Vec<FeedName>, Error> {
        let mut all = Vec::new();
        for source in &self.0 {
            all.extend(source.feed_names().await?);
        }
        Ok(all)
    }

    async fn read_run(
        &self,
        feed: &Feed,
        part: Part,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let found = self.first(|it| it.read_run(feed, part, range.clone()).map(unless_missing));
        found.await?.ok_or(Error::NotFound(feed.hash()))
    }

    fn uses_credentials(&self) -> bool {
        self.0.iter().any(|source| source.uses_credentials())
    }

    async fn check(&self) -> Result<(), Error> {
        for source in &self.0 {
            source.check().await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Broken;
    struct One(Blob);

    #[async_trait]
    impl Source for One {
        async fn open(&self, hash: Hash) -> Result<Blob, Error> {
            if hash == self.0.hash() { Ok(self.0.clone()) } else { Err(Error::NotFound(hash)) }
        }
    }

    #[async_trait]
    impl Source for Broken {
        async fn open(&self, _: Hash) -> Result<Blob, Error> {
            Err(Error::Unsupported("broken"))
        }
    }

    #[test]
    fn a_failure_counts_only_if_no_other_source_has_the_blob() {
        let blob = Blob::from_bytes("one");
        let other = Hash::from([0; 32]);
        let open = |layers: &Layers, hash| crate::block_on(layers.open(hash));
        let mut layers = Layers::default();
        assert!(matches!(open(&layers, other), Err(Error::NotFound(_))));
        layers.push(Arc::new(Broken));
        layers.push(Arc::new(One(blob.clone())));
        assert_eq!(open(&layers, blob.hash()).unwrap().hash(), blob.hash());
        assert!(matches!(open(&layers, other), Err(Error::Unsupported("broken"))));
    }
}
