//! A store as the replica of a server.

use super::Store;
use super::backend::Keeper;
use crate::{Blob, Error, Replaces};
use async_trait::async_trait;
use baostream_blob::{FeedCopy, FeedTerms, HoldChange, NameChange, Naming, Replica};
use baostream_encoding::{GrowingTree, Hash};
use baostream_protocol::Feed;
use baostream_protocol::feed::{FeedFile, MAX_APPEND, Part, Run};
use baostream_publish::feed::FeedStorage;
use bytes::Bytes;
use futures_util::{FutureExt, TryStreamExt};
use std::collections::HashSet;
use std::sync::Arc;

#[async_trait]
impl Replica for Store {
    async fn copied_from(&self, source: Hash) -> Result<HashSet<Hash>, Error> {
        let marks = self.backend.clone().get_marks(source).await?;
        Ok(marks.as_chunks().0.iter().copied().map(Hash::from_bytes).collect())
    }

    async fn note_copied(&self, source: Hash, marks: HashSet<Hash>) -> Result<(), Error> {
        let marks = marks.iter().flat_map(|mark| *mark.as_bytes()).collect();
        self.backend.clone().put_marks(source, marks).await
    }

    async fn change_holds(&self, changes: Vec<HoldChange>) -> Result<Vec<Hash>, Error> {
        self.backend.clone().change_holds(changes).await
    }

    async fn copy_name(&self, naming: Naming, replaces: Replaces) -> Result<(), Error> {
        let hash = naming.hash;
        Self::check_name(&naming.name)?;
        if replaces != Replaces::Only(hash) {
            self.refuse_feeds_name(&naming.name).await?;
        }
        let change = NameChange { replaces, ..NameChange::of(&naming.name) };
        let change = NameChange { copy_of: Some(naming), ..change };
        self.backend.clone().keep(hash, Keeper::Name(change)).await.map(drop)
    }

    async fn drop_copied_name(&self, naming: &Naming) -> Result<(), Error> {
        self.refuse_feeds_name(&naming.name).await?;
        let replaces = Replaces::Only(naming.hash);
        let change = NameChange { replaces, ..NameChange::of(&naming.name) };
        self.backend.clone().remove_name(change).await.map(drop)
    }

    async fn copy_feed(&self, copy: FeedCopy) -> Result<(), Error> {
        let FeedCopy { feed, history, growing, takes_over } = copy;
        let storage = self.backend.clone().feed_storage();
        if let (Some(run), Some(file)) = (feed.content().run(), growing) {
            RunCopy::resumed(storage.clone(), &feed, run).await?.finish(&file).await?;
        }
        self.put_feed(&feed, FeedTerms { takes_over, ..FeedTerms::default() }).await?;
        let Some(history) = history else { return Ok(()) };
        let put = async {
            let text = Bytes::from(history.to_bytes());
            if storage.get(feed.name(), FeedFile::History).await?.as_ref() == Some(&text) {
                return Ok(());
            }
            storage.put(feed.name(), FeedFile::History, Some(text)).await
        };
        storage.exclusively(feed.name(), put.boxed()).await
    }
}

/// The copy of a growing file. Its tree is made anew from the verified bytes.
struct RunCopy<'a> {
    storage: Arc<dyn FeedStorage>,
    feed: &'a Feed,
    run: Run,
    tree: GrowingTree,
    data_size: u64,
    tree_size: u64,
}

impl<'a> RunCopy<'a> {
    /// Goes on from the store's own feed of the same run, if the bytes of that are still right.
    async fn resumed(
        storage: Arc<dyn FeedStorage>,
        feed: &'a Feed,
        run: Run,
    ) -> Result<Self, Error> {
        let tree = GrowingTree::default();
        let empty = Self { storage, feed, run, tree, data_size: 0, tree_size: 0 };
        let Some(old) = empty.storage.feed(feed.name()).await? else { return Ok(empty) };
        let data_size = old.size().unverified();
        if old.content().run() != Some(run) || data_size > feed.size().unverified() {
            return Ok(empty);
        }
        let mut tree = GrowingTree::default();
        let mut data = empty.storage.clone().run_bytes(&old, Part::Data, 0..data_size);
        while let Ok(Some(bytes)) = data.try_next().await {
            tree.append(&bytes, &mut Vec::new());
        }
        let checkpoint = tree.checkpoint();
        if checkpoint.hash() != old.hash() {
            return Ok(empty);
        }
        Ok(Self { tree, data_size, tree_size: checkpoint.tree_size(), ..empty })
    }

    async fn finish(mut self, file: &Blob) -> Result<(), Error> {
        let len = file.verified_len().get();
        loop {
            let data = file.read(self.data_size..self.data_size + MAX_APPEND).await?;
            let mut parents = Vec::new();
            self.tree.append(&data, &mut parents);
            self.data_size += self.write(Part::Data, self.data_size, data).await?;
            self.tree_size += self.write(Part::Tree, self.tree_size, parents.into()).await?;
            if self.data_size >= len {
                return Ok(());
            }
        }
    }

    /// Returns the count of `bytes`. Even an empty run has both of its files.
    async fn write(&self, part: Part, offset: u64, bytes: Bytes) -> Result<u64, Error> {
        let count = bytes.len() as u64;
        if count > 0 || offset == 0 {
            self.storage.write_run(self.feed.name(), self.run, part, offset, bytes).await?;
        }
        Ok(count)
    }
}
