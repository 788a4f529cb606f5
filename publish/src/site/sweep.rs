//! Finds the blobs that a site still needs, and deletes others beside publishers that are at work.
//!
//! A publisher [holds](SiteStorage::writing) its blobs from before it looks for them until its feed
//! names them. A sweep first shuts publishers out of a batch, and only then reads again what the
//! feeds name. So whatever a publisher has found on the site is either held or named.

use super::records::{Kind, Record};
use super::{Deletion, SiteStorage};
use crate::feed::now;
use baostream_blob::Error;
use baostream_encoding::Hash;
use baostream_protocol::feed::{Content, FeedFile, Statement};
use baostream_protocol::{Feed, FeedName};
use futures_util::FutureExt;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

/// Publishers wait for no more deletions than this.
pub(super) const BATCH: usize = 1000;

/// Which of a feed's earlier releases are kept. One is if either rule says so.
#[derive(Debug, Clone, Copy)]
pub(super) struct Retention {
    /// The last so many.
    pub count: usize,
    /// Those that were replaced less than so long ago.
    pub age: Duration,
    /// Whether what was published without a feed is kept.
    pub keeps_own: bool,
}

/// A file or a folder that is kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Root {
    hash: Hash,
    is_directory: bool,
    /// Tells apart the times that it was named, since it may have been pruned in between.
    occasion: u64,
}

/// What one process knows of a site. It reads each record and each listing once.
pub(super) struct Sweeper {
    site: Arc<dyn SiteStorage>,
    retention: Retention,
    /// The feeds' records, by their files' names.
    pub records: HashMap<String, (FeedName, Record)>,
    /// The releases that are not kept, as the site was last read.
    pub dropped: Vec<Statement>,
    /// The feeds that name a release and have no history, as the site was last read.
    without_history: BTreeSet<FeedName>,
    /// The blobs that are kept.
    pub needed: HashSet<Hash>,
    /// The members of each root that is in `needed`, and of those of the round before.
    members: HashMap<Root, Vec<Hash>>,
    earlier_members: HashMap<Root, Vec<Hash>>,
}

impl Sweeper {
    pub fn new(site: Arc<dyn SiteStorage>, retention: Retention) -> Self {
        Self {
            site,
            retention,
            records: HashMap::new(),
            dropped: Vec::new(),
            without_history: BTreeSet::new(),
            needed: HashSet::new(),
            members: HashMap::new(),
            earlier_members: HashMap::new(),
        }
    }

    /// Starts a round, by finding what is needed now.
    pub async fn look(&mut self) -> Result<(), Error> {
        self.needed.clear();
        self.earlier_members = std::mem::take(&mut self.members);
        self.look_again().await
    }

    /// Fails if a feed has lost its history, without which all of its earlier releases would go.
    pub fn check_histories(&self) -> Result<(), Error> {
        for (name, record) in self.records.values() {
            let has_more = record.written.iter().any(|hash| !self.needed.contains(hash));
            if record.outgoing.is_none() && has_more && self.without_history.contains(name) {
                return Err(Error::FeedRefused(format!(
                    "feeds/{} is missing, so it is not known which releases to keep, and nothing \
                     is deleted; restore it, or give up the earlier releases with `baostream feed \
                     renew {name}`",
                    name.file(FeedFile::History)
                )));
            }
        }
        Ok(())
    }

    /// Deletes those of `batch` that are still not needed, and gives them. It gives `None` if a
    /// publisher is in the way.
    pub async fn try_delete(&mut self, batch: &[Hash]) -> Result<Option<Vec<Hash>>, Error> {
        let site = self.site.clone();
        let mut doomed = batch.to_vec();
        let rest = &mut doomed;
        let delete: Deletion = Box::new(move |held| {
            async move {
                self.look_again().await?;
                rest.retain(|hash| !held.contains(hash) && !self.needed.contains(hash));
                self.site.remove_blobs(rest).await
            }
            .boxed()
        });
        let has_run = site.try_deleting(&batch.iter().copied().collect(), delete).await?;
        Ok(if has_run { Some(doomed) } else { None })
    }

    /// Takes the `deleted` blobs out of the records with these `names`, and removes those of them
    /// that then say nothing.
    pub async fn forget(&mut self, names: &[String], deleted: &HashSet<Hash>) -> Result<(), Error> {
        for name in names {
            let Some((feed, record)) = self.records.get(name) else { continue };
            let mut rest = record.clone();
            rest.written.retain(|hash| !deleted.contains(hash));
            let is_due = rest.outgoing.is_none_or(|outgoing| outgoing.until < now().as_secs());
            if !(rest.written.is_empty() && is_due) {
                if rest.written.len() == record.written.len() {
                    continue;
                }
                self.site.add_record(feed, &rest).await?;
            }
            self.site.put_record(name, None).await?;
        }
        Ok(())
    }

    /// Adds to `needed` what has come to be so.
    async fn look_again(&mut self) -> Result<(), Error> {
        // Feeds come first: a publisher records its outgoing state before it replaces that.
        let feeds = self.site.feeds();
        let names: BTreeSet<_> = feeds.files().await?.into_iter().map(|(name, _)| name).collect();
        self.dropped.clear();
        self.without_history.clear();
        for name in &names {
            self.keep_feed(name).await?;
        }
        let names = self.site.record_names().await?;
        let mut known = std::mem::take(&mut self.records);
        for name in names {
            match Kind::of(&name) {
                Some(Kind::Own { hash, is_directory }) if self.retention.keeps_own => {
                    self.keep(Root { hash, is_directory, occasion: 0 }).await?;
                }
                Some(Kind::OfFeed(feed)) => {
                    let known = known.remove(&name).map(|(_, record)| record);
                    self.keep_outgoing(name, feed, known).await?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn keep_feed(&mut self, name: &FeedName) -> Result<(), Error> {
        let damaged = |what: String| {
            Error::FeedRefused(format!(
                "{what}, so it is not known what the feed {name} needs, and nothing more is \
                 deleted; publish it again"
            ))
        };
        let feeds = self.site.feeds();
        let mut names_release = false;
        if let Some(text) = feeds.get(name, FeedFile::Feed).await? {
            let feed = Feed::parse(&text).map_err(|it| damaged(format!("feeds/{name} {it}")))?;
            names_release = !feed.is_live();
            let root = Root::of(feed.statement());
            self.keep(root).await?;
            if root.is_directory && !self.site.absent(&[root.hash]).await?.is_empty() {
                return Err(damaged(format!("the listing {} is missing", root.hash)));
            }
        }
        let Some(history) = feeds.history(name).await? else {
            if names_release {
                self.without_history.insert(name.clone());
            }
            return Ok(());
        };
        let mut newer = HashSet::new();
        let mut replaced_at = u64::MAX;
        for release in history.statements().rev() {
            let release = release.map_err(|_| damaged("its history is damaged".into()))?;
            newer.insert(release.content.hash());
            let age = Duration::from_secs(now().as_secs().saturating_sub(replaced_at));
            replaced_at = release.time;
            if newer.len() <= self.retention.count || age < self.retention.age {
                self.keep(Root::of(&release)).await?;
            } else {
                self.dropped.push(release);
            }
        }
        Ok(())
    }

    /// Takes note of the record `name`, which is read unless it is `known`.
    async fn keep_outgoing(
        &mut self,
        name: String,
        feed: FeedName,
        known: Option<Record>,
    ) -> Result<(), Error> {
        let record = match known {
            Some(record) => Some(record),
            // The blobs of a damaged record count as not recorded, and so stay.
            None => self.site.get_record(&name).await?.and_then(|text| Record::parse(&text)),
        };
        let Some(record) = record else { return Ok(()) };
        if let Some(outgoing) = record.outgoing
            && let Some(hash) = outgoing.state
            && outgoing.until >= now().as_secs()
        {
            self.keep(Root { hash, is_directory: true, occasion: outgoing.until }).await?;
        }
        self.records.insert(name, (feed, record));
        Ok(())
    }

    async fn keep(&mut self, root: Root) -> Result<(), Error> {
        self.needed.insert(root.hash);
        if !root.is_directory || self.members.contains_key(&root) {
            return Ok(());
        }
        let members = match self.earlier_members.remove(&root) {
            Some(members) => members,
            None => match self.site.open(root.hash).await {
                Ok(blob) => blob.directory().await?.members().iter().map(|it| it.hash).collect(),
                // An earlier prune has taken it.
                Err(Error::NotFound(_)) => Vec::new(),
                Err(error) => return Err(error),
            },
        };
        self.needed.extend(&members);
        self.members.insert(root, members);
        Ok(())
    }
}

impl Root {
    fn of(statement: &Statement) -> Self {
        Self {
            hash: statement.content.hash(),
            is_directory: matches!(statement.content, Content::Directory { .. }),
            occasion: statement.sequence,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::Outgoing;
    use crate::site::folder::FolderSite;

    const BLOBS: [Hash; 2] = [Hash::from_bytes([1; 32]), Hash::from_bytes([2; 32])];

    fn sweeper_of(folder: &tempfile::TempDir) -> Sweeper {
        for part in ["blobs", "records"] {
            std::fs::create_dir(folder.path().join(part)).unwrap();
        }
        for hash in BLOBS {
            std::fs::write(folder.path().join(format!("blobs/{hash}")), "").unwrap();
        }
        let site = Arc::new(FolderSite::new(folder.path(), Default::default()));
        Sweeper::new(site, Retention { count: 1, age: Duration::ZERO, keeps_own: true })
    }

    #[tokio::test]
    async fn a_blob_that_was_published_since_the_look_is_not_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let mut sweeper = sweeper_of(&folder);
        sweeper.look().await.unwrap();
        sweeper.site.record_own(BLOBS[0], false).await.unwrap();

        assert_eq!(sweeper.try_delete(&BLOBS).await.unwrap(), Some(vec![BLOBS[1]]));
        let is_there = |hash| folder.path().join(format!("blobs/{hash}")).exists();
        assert_eq!(BLOBS.map(is_there), [true, false]);
    }

    #[tokio::test]
    async fn a_record_loses_its_deleted_blobs_and_goes_once_its_state_is_due() {
        for (until, deleted, left) in [
            (0, &BLOBS[..1], Some(&BLOBS[1..])),
            (0, &BLOBS[..], None),
            (u64::MAX, &BLOBS[..], Some(&[][..])),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let mut sweeper = sweeper_of(&folder);
            let record =
                Record { outgoing: Some(Outgoing::of(None, until)), written: BLOBS.into() };
            sweeper.site.add_record(&"live".parse().unwrap(), &record).await.unwrap();
            sweeper.look().await.unwrap();

            let names = Vec::from_iter(sweeper.records.keys().cloned());
            sweeper.forget(&names, &deleted.iter().copied().collect()).await.unwrap();
            sweeper.look().await.unwrap();
            let found = sweeper.records.values().map(|(_, record)| &record.written[..]);
            assert_eq!(Vec::from_iter(found), Vec::from_iter(left), "{until}");
        }
    }
}
