//! The run of a growing file: for each checkpoint the data, then the tree, then the feed.

use super::FeedWriter;
use crate::outlet::Purpose;
use baostream_blob::{Append, Error, Refusal};
use baostream_encoding::GrowingTree;
use baostream_protocol::Feed;
use baostream_protocol::feed::{Content, Part, RunKey};
use bytes::Bytes;
use std::io;
use std::path::Path;
use std::time::Duration;

/// How often a source is looked at, which is also the least time between two checkpoints.
pub(super) const TICK: Duration = Duration::from_millis(40);

/// What has been written of this run.
pub(super) struct Run {
    key: RunKey,
    pub tree: GrowingTree,
    pub data_size: u64,
    tree_size: u64,
}

impl FeedWriter {
    /// Signs the final feed for the growing file that `checkpoint` names.
    pub(super) async fn end_run(&mut self, checkpoint: &Feed) -> Result<Feed, Error> {
        let hash = checkpoint.hash();
        let outlet = self.outlet.clone();
        let purpose = Purpose::Feed { name: self.name.clone(), outgoing: None };
        let work = async {
            outlet.record(&purpose, &[hash]).await?;
            self.sign(Content::File(hash, checkpoint.size())).await
        };
        outlet.unpruned([hash].into(), work).await
    }

    /// Whether to sign what the run has. A program that fails writes nothing, and that must not
    /// take the place of a release, or become one.
    pub(super) fn has_enough(&self, run: &Run, is_last: bool, path: &Path) -> Result<bool, Error> {
        if run.data_size > 0 || self.allows_empty {
            return Ok(true);
        }
        if is_last {
            return Err(Refusal::Empty(path.to_owned()).into());
        }
        let is_new_feed = self.present.is_none() || self.last.is_some();
        Ok(is_new_feed)
    }

    /// Makes both files, so that even an empty run has them.
    pub(super) async fn start_run(&self) -> Result<Run, Error> {
        let mut key = RunKey([0; 16]);
        getrandom::fill(&mut key.0).map_err(|error| Error::Input(io::Error::other(error)))?;
        for part in [Part::Data, Part::Tree] {
            self.append(key, part, 0, Bytes::new()).await?;
        }
        Ok(Run { key, tree: GrowingTree::default(), data_size: 0, tree_size: 0 })
    }

    pub(super) async fn extend(&self, run: &mut Run, data: Bytes) -> Result<(), Error> {
        let mut parents = Vec::new();
        run.tree.append(&data, &mut parents);
        let parts = [
            (Part::Data, &mut run.data_size, data),
            (Part::Tree, &mut run.tree_size, parents.into()),
        ];
        for (part, size, bytes) in parts {
            let count = bytes.len() as u64;
            if count > 0 {
                self.append(run.key, part, *size, bytes).await?;
                *size += count;
            }
        }
        Ok(())
    }

    async fn append(
        &self,
        key: RunKey,
        part: Part,
        offset: u64,
        bytes: Bytes,
    ) -> Result<(), Error> {
        let append = Append { name: self.name.clone(), key, part, offset, bytes };
        self.retry(|| self.outlet.destination.append(append.clone())).await
    }

    /// Signs what has been written, if that is news, and gives the feed that names it.
    pub(super) async fn checkpoint(&mut self, run: &Run) -> Result<Feed, Error> {
        match self.last.clone() {
            Some(last) if last.size().unverified() == run.data_size => {
                self.keep_fresh().await?;
                Ok(last)
            }
            _ => self.sign(Content::Growing(run.key.run(), run.tree.checkpoint())).await,
        }
    }
}
