//! Keeps deleters and writers apart, with no help from the bucket but that it lists
//! an object once it has been put.
//!
//! Each side puts a lease with its hashes, and only then lists the other side's.
//! So of any two, at least one sees the other: a deleter spares what is being
//! written, and a writer waits for a deleter to finish.

use super::objects::{LEASES, Objects, join_hashes};
use crate::Error;
use baostream_encoding::Hash;
use futures_util::TryStreamExt;
use futures_util::future::{Either, select};
use object_store::{ObjectMeta, path::Path};
use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, SystemTime};
use tokio::time::sleep;

#[derive(Debug, Clone, Copy)]
pub(super) enum Purpose {
    Write,
    Delete,
    /// Excludes other leases of this kind. Its life is short, since they must outwait a holder that
    /// was killed.
    Alone,
}

impl Purpose {
    /// After this long without renewal, by the bucket's clock, a lease counts no more.
    fn life(self) -> Duration {
        match self {
            Self::Write | Self::Delete => Duration::from_mins(5),
            Self::Alone => Duration::from_secs(20),
        }
    }

    fn renewal(self) -> Duration {
        self.life() / 15
    }

    /// After this long without renewal a holder stops. The rest of the lease's life
    /// is for requests under way, of which only a late delete could lose a blob.
    fn give_up(self) -> Duration {
        match self {
            Self::Write => Duration::from_mins(4),
            Self::Delete => Duration::from_mins(2),
            Self::Alone => Duration::from_secs(10),
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Write => "write-",
            Self::Delete => "delete-",
            Self::Alone => "alone-",
        }
    }

    fn is_of(self, lease: &ObjectMeta) -> bool {
        lease.location.filename().is_some_and(|name| name.starts_with(self.prefix()))
    }
}

impl Objects {
    /// Runs `work` when no process is deleting any of `hashes`, or can start to.
    pub async fn writing<T>(
        &self,
        hashes: &HashSet<Hash>,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let key = self.lease_key(Purpose::Write);
        let when_clear = async {
            let mut pause = Duration::from_millis(20);
            while !self.leased(Purpose::Delete, Some(&key)).await?.is_disjoint(hashes) {
                sleep(pause).await;
                pause = (pause * 2).min(Duration::from_secs(2));
            }
            work.await
        };
        self.holding(Purpose::Write, &key, hashes, when_clear).await
    }

    /// Runs `work` while no other process does so for `hash`.
    pub async fn exclusively<T>(
        &self,
        hash: Hash,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut work = pin!(work);
        let mut longest_pause = 20;
        loop {
            let key = self.lease_key(Purpose::Alone);
            let if_clear = async {
                match self.leased(Purpose::Alone, Some(&key)).await?.contains(&hash) {
                    true => Ok(None),
                    false => {
                        let result = work.as_mut().await;
                        self.pace.settle().await;
                        result.map(Some)
                    }
                }
            };
            if let Some(done) = self.holding(Purpose::Alone, &key, &[hash].into(), if_clear).await?
            {
                return Ok(done);
            }
            // Two that see each other both step back, and chance says who goes first.
            sleep(Duration::from_millis(fastrand::u64(..longest_pause))).await;
            longest_pause = (longest_pause * 2).min(2000);
        }
    }

    pub fn lease_key(&self, purpose: Purpose) -> Path {
        // The standard library seeds this from the system, so replicas never agree.
        let id = |half: u8| std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), half);
        self.key(LEASES, format_args!("{}{:016x}{:016x}", purpose.prefix(), id(0), id(1)))
    }

    /// Runs `work` under a lease, and stops it if that cannot be renewed in time.
    pub async fn holding<T>(
        &self,
        purpose: Purpose,
        key: &Path,
        hashes: &HashSet<Hash>,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let body = join_hashes(hashes);
        let renewed = std::sync::Mutex::new(SystemTime::now());
        let note = |at| {
            if let Ok(mut renewed) = renewed.lock() {
                *renewed = at;
            }
        };
        self.put(key, body.clone()).await?;
        let renew = async {
            loop {
                sleep(purpose.renewal()).await;
                let started = SystemTime::now();
                if self.put(key, body.clone()).await.is_ok() {
                    note(started);
                }
            }
        };
        // This is checked before every step, by a clock that runs while the machine sleeps.
        let has_lapsed =
            || renewed.lock().is_ok_and(|at| at.elapsed().is_ok_and(|age| age > purpose.give_up()));
        let result = {
            let mut work = pin!(work);
            let guarded = std::future::poll_fn(|context| match has_lapsed() {
                true => Err(self.failed("a lease could not be renewed in time")).into(),
                false => work.as_mut().poll(context),
            });
            match select(pin!(guarded), pin!(renew)).await {
                Either::Left((result, _)) | Either::Right((result, _)) => result,
            }
        };
        if let Err(error) = self.delete(vec![key.clone()]).await {
            tracing::warn!(%error, "cannot delete a lease, which is left to expire");
        }
        result
    }

    /// The hashes under the live leases of others. Our `own` lease tells the bucket's time, by
    /// which those that have expired are deleted; without one, all count as live.
    pub async fn leased(
        &self,
        purpose: Purpose,
        own: Option<&Path>,
    ) -> Result<HashSet<Hash>, Error> {
        let leases: Vec<ObjectMeta> = self.list(LEASES, None).try_collect().await?;
        let unlisted = || {
            self.failed("the bucket does not list an object that was just written, so it cannot hold a store")
        };
        let own = own
            .map(|own| leases.iter().find(|lease| lease.location == *own).ok_or_else(unlisted))
            .transpose()?;
        let mut hashes = HashSet::new();
        let mut expired = Vec::new();
        for lease in &leases {
            if own.is_some_and(|own| has_expired(lease, own)) {
                expired.push(lease.location.clone());
            } else if purpose.is_of(lease) && own != Some(lease) {
                hashes.extend(self.get_hashes(&lease.location).await?);
            }
        }
        // Expired leases are ignored anyway, so credentials that cannot delete can still write.
        if let Err(error) = self.delete(expired).await {
            tracing::warn!(%error, "cannot delete expired leases; the keys need the right to delete");
        }
        Ok(hashes)
    }
}

fn has_expired(lease: &ObjectMeta, own: &ObjectMeta) -> bool {
    let purpose = if Purpose::Alone.is_of(lease) { Purpose::Alone } else { Purpose::Write };
    lease.last_modified + purpose.life() < own.last_modified
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_expires_by_the_buckets_clock_well_after_its_holder_stops() {
        for purpose in [Purpose::Write, Purpose::Delete, Purpose::Alone] {
            let put_at = |after: Duration| ObjectMeta {
                location: purpose.prefix().into(),
                last_modified: (SystemTime::UNIX_EPOCH + after).into(),
                size: 0,
                e_tag: None,
                version: None,
            };
            let lease = put_at(Duration::ZERO);
            let late = put_at(purpose.life() + purpose.renewal());
            assert!(!has_expired(&lease, &put_at(purpose.give_up() + purpose.renewal() * 2)));
            assert!(has_expired(&lease, &late));
            assert!(!has_expired(&late, &lease));
        }
        assert!(Purpose::Delete.give_up() * 2 < Purpose::Delete.life());
    }
}
