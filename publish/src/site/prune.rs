//! Removes from a site the blobs of releases that are no longer kept.

use super::sweep::{BATCH, Retention, Sweeper};
use crate::Outlet;
use baostream_blob::{Error, Event};
use baostream_encoding::Hash;
use baostream_protocol::feed::Statement;
use std::collections::HashSet;
use std::time::Duration;

const USUAL_COUNT: usize = 3;
const USUAL_AGE: Duration = Duration::from_hours(7 * 24);
const POLL: Duration = Duration::from_millis(100);

/// The options of [`Outlet::prune`]. With neither `keep` nor `older_than`, it keeps each feed's last
/// three releases, and all that were replaced in the last week.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PruneOptions {
    /// Keeps at least so many of each feed's last releases. The present one is always kept.
    pub keep: Option<usize>,
    /// Keeps the releases that were replaced less than so long ago.
    pub older_than: Option<Duration>,
    /// Whether to remove also the blobs that were not written for a feed, unless one needs them.
    pub all: bool,
    /// Whether to remove nothing, and report what would go.
    pub is_dry: bool,
}

/// What a prune has removed.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Pruned {
    /// The releases that can no longer be fetched, with each feed's newest first.
    pub releases: Vec<Statement>,
    /// How many blobs went.
    pub blobs: u64,
    /// The size of their files.
    pub bytes: u64,
    /// How many more would go with [`PruneOptions::all`].
    pub unrecorded: u64,
}

impl Outlet {
    /// Removes from its site the blobs that were written for a feed, and that no present or kept
    /// state needs. It is safe beside publishers. It needs a tokio runtime with timers.
    pub async fn prune(&self, options: &PruneOptions) -> Result<Pruned, Error> {
        let site =
            self.site.clone().ok_or(Error::Unsupported("only a static site can be pruned"))?;
        if site.feeds().names().await?.is_empty() {
            return Err(Error::Options(format!(
                "{:?} has no feed, so nothing says what to keep; name the site, which holds blobs/ \
                 and feeds/",
                site.location()
            )));
        }
        let (count, age) = match (options.keep, options.older_than) {
            (None, None) => (USUAL_COUNT, USUAL_AGE),
            (keep, age) => (keep.unwrap_or(1), age.unwrap_or_default()),
        };
        let mut sweeper =
            Sweeper::new(site.clone(), Retention { count, age, keeps_own: !options.all });
        let sizes = site.blobs().await?;
        sweeper.look().await?;
        sweeper.check_histories()?;

        let records = Vec::from_iter(sweeper.records.keys().cloned());
        let recorded: HashSet<Hash> =
            sweeper.records.values().flat_map(|(_, record)| record.written.clone()).collect();
        let is_unneeded = |hash: &Hash| !sweeper.needed.contains(hash);
        let unrecorded =
            sizes.keys().copied().filter(|it| !recorded.contains(it) && is_unneeded(it));
        let mut unrecorded = Vec::from_iter(unrecorded);
        let mut doomed = Vec::from_iter(recorded.iter().copied().filter(is_unneeded));
        if options.all {
            doomed.append(&mut unrecorded);
        }
        // A listing goes before its files, so that it never names one that is missing.
        let mut releases = sweeper.dropped.clone();
        let tops: HashSet<Hash> = releases.iter().map(|release| release.content.hash()).collect();
        doomed.sort_by_key(|hash| !tops.contains(hash));

        let mut deleted: HashSet<Hash> = if options.is_dry {
            doomed.into_iter().collect()
        } else {
            let deleted = self.delete_all(&mut sweeper, &doomed).await?;
            sweeper.forget(&records, &deleted).await?;
            deleted
        };
        deleted.retain(|hash| sizes.contains_key(hash));
        let blobs = deleted.len() as u64;
        let bytes = deleted.iter().map(|hash| sizes[hash]).sum();
        releases.retain(|release| deleted.remove(&release.content.hash()));
        Ok(Pruned { releases, blobs, bytes, unrecorded: unrecorded.len() as u64 })
    }

    async fn delete_all(
        &self,
        sweeper: &mut Sweeper,
        doomed: &[Hash],
    ) -> Result<HashSet<Hash>, Error> {
        let mut deleted = HashSet::new();
        let mut waits = 0;
        for batch in doomed.chunks(BATCH) {
            loop {
                if let Some(hashes) = sweeper.try_delete(batch).await? {
                    deleted.extend(hashes);
                    break;
                }
                waits += 1;
                // A live publisher is out of the way in a moment.
                if waits == 20 {
                    self.listener.tell(Event::Waiting("a publisher is writing to the site"));
                }
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(deleted)
    }
}
