//! The sources of members, cheapest first. Each takes the members that are still wanted,
//! stages those that it can verify, and returns the rest. Only the last gives up on any.

mod local;
mod packed;
mod proved;
mod small;

use super::holdings::Holdings;
use super::job::Job;
use super::listing::Packed;
use super::plan::Want;
use super::staging::Staging;
use super::survey::Spot;
use crate::Error;
use crate::many::{Outages, SMALL};
use baostream_store::unblock;
use std::collections::HashMap;
use std::{sync::Arc, time::Duration};

/// An old version of a file up to this size has too few groups to be worth comparing.
const NOT_WORTH_REPAIR: u64 = 32 << 10;
const COMMIT_EVERY: Duration = Duration::from_secs(1);

/// Stages or fails each of `wanted`, unless the disk fills up, and commits what need not wait.
pub(super) async fn supply(
    staging: &Arc<Staging>,
    holdings: &Arc<Holdings>,
    packed: Option<Packed>,
    wanted: Vec<Want>,
) -> Result<(), Error> {
    // Nothing is committed before this has ended, since it reads files that will be replaced.
    let wanted = local::from_holdings(staging, holdings, wanted).await;

    let (firsts, repeats) = split_repeats(&staging.job, wanted);
    let (cached, firsts) = split_cached(&staging.job, firsts).await;
    let outages = Outages::default();
    proved::fetch(staging, &outages, cached).await;
    let firsts = match &packed {
        // Frames that build on an old version read such files too, so no commit runs meanwhile.
        Some(packed) if !packed.old.is_empty() => packed::fetch(staging, packed, firsts).await,
        Some(packed) => committing(staging, packed::fetch(staging, packed, firsts)).await?,
        None => firsts,
    };
    committing(staging, fetch(staging, &outages, firsts)).await?;
    let rest = local::from_twins(staging, repeats).await;
    committing(staging, fetch(staging, &outages, rest)).await
}

async fn fetch(staging: &Arc<Staging>, outages: &Outages, wanted: Vec<Want>) {
    let job = &*staging.job;
    let (small, large): (Vec<_>, _) = wanted.into_iter().partition(|want| is_small(job, *want));
    let missed = small::fetch(staging, outages, small).await;
    proved::fetch(staging, outages, [missed, large].concat()).await;
}

/// Whether to try for all of a member at once. One whose size is unknown may prove too large.
fn is_small(job: &Job, want: Want) -> bool {
    let has_old = want.spot == Spot::Taken || job.options.base.is_some();
    let Some(size) = job.size(want.member) else { return !has_old };
    // A repair takes two more round trips.
    let limit = || NOT_WORTH_REPAIR.max(2 * job.remote.mirrors.price());
    size <= SMALL && (!has_old || size <= limit() || !proved::has_old_version(job, want))
}

/// Splits `wanted` into the members that the cache has whole, and the others.
async fn split_cached(job: &Job, wanted: Vec<Want>) -> (Vec<Want>, Vec<Want>) {
    let (mut cached, mut others) = (Vec::new(), Vec::new());
    for want in wanted {
        let is_cached = job.remote.mirrors.has_cached(job.member(want.member).hash).await;
        if is_cached { cached.push(want) } else { others.push(want) }
    }
    (cached, others)
}

/// The first member with each hash, and each later one with the index of that first.
fn split_repeats(job: &Job, mut wanted: Vec<Want>) -> (Vec<Want>, Vec<(Want, usize)>) {
    let (mut firsts, mut repeats) = (HashMap::with_capacity(wanted.len()), Vec::new());
    wanted.retain(|want| {
        let first = *firsts.entry(&job.member(want.member).hash).or_insert(want.member);
        repeats.extend((first != want.member).then_some((*want, first)));
        first == want.member
    });
    (wanted, repeats)
}

/// Commits now and then while `work` runs, and when it has ended.
async fn committing<F: Future>(staging: &Arc<Staging>, work: F) -> Result<F::Output, Error> {
    let commit = || {
        let staging = staging.clone();
        unblock(move || staging.commit())
    };
    let (done, mut ended) = tokio::sync::oneshot::channel::<()>();
    let work = async {
        let output = work.await;
        drop(done);
        Ok(output)
    };
    let commits = async {
        while tokio::time::timeout(COMMIT_EVERY, &mut ended).await.is_err() {
            commit().await?;
        }
        commit().await
    };
    tokio::try_join!(work, commits).map(|(output, ())| output)
}
