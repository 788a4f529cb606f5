//! The last source: each member through the pipeline of a single download, which resumes,
//! repairs, retries and lays the blame.

use crate::directory::job::Job;
use crate::directory::plan::Want;
use crate::directory::staging::{Origin, Staging};
use crate::directory::survey::Spot;
use crate::download::MemberOptions;
use crate::download::compare::Local;
use crate::download::pipeline::Pipeline;
use crate::download::sink::Sink;
use crate::many::{Outages, SMALL, at_once};
use crate::{Download, Error, Remote};
use baostream_encoding::Ranges;
use baostream_protocol::fetch::Pace;
use baostream_store::{StagedFile, unblock};
use futures_util::stream::{self, StreamExt};
use std::fs::File;
use std::sync::Arc;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

/// How many files are under way at once, and how many of them may be large. More large ones would
/// be no faster, and each holds buffers.
const AT_ONCE: usize = 16;
const LARGE_AT_ONCE: usize = 2;
const LARGE: u64 = 4 << 20;

/// Stages each member, or fails it.
pub(super) async fn fetch(staging: &Arc<Staging>, outages: &Outages, wanted: Vec<Want>) {
    let (job, large) = (&*staging.job, &Semaphore::new(LARGE_AT_ONCE));
    let fetch = |want: Want| async move {
        let is_large = job.size(want.member).is_some_and(|size| size > LARGE);
        let _turn = if is_large { large.acquire().await.ok() } else { None };
        if staging.is_full() {
            return;
        }
        let mirrors = job.mirrors(want.member);
        if let Err(error) = outages.check(&mirrors) {
            return staging.fail(want, error);
        }
        let task = tokio::spawn(fetch_member(staging.clone(), want));
        let result = AbortOnDropHandle::new(task).await;
        let result = result.unwrap_or_else(|error| Err(Error::Output(error.into())));
        outages.note(&mirrors, &result);
        if let Err(error) = result {
            staging.fail(want, error);
        }
    };
    // A list has no sizes, so any of its files may be large.
    let most = if job.is_list() { AT_ONCE / 2 } else { AT_ONCE };
    stream::iter(wanted).for_each_concurrent(at_once(most, 32), fetch).await;
}

async fn fetch_member(staging: Arc<Staging>, want: Want) -> Result<(), Error> {
    let Opened { download, staged, sink, old } = open(&staging, want, true).await?;
    let done = Pipeline::new(&download, sink).run(old).await?;
    let origin = Origin::Mirrors { reused: done.reused };
    unblock(move || staging.accept(want, staged, done.size, origin)).await
}

/// The ranges that are right in a large member's partial file. With `uses_old`, the matching groups
/// of its old version are copied there first.
pub(super) async fn reuse_local(staging: Arc<Staging>, want: Want, uses_old: bool) -> Ranges {
    let Ok(Opened { download, staged: _locked, sink, old }) = open(&staging, want, uses_old).await
    else {
        return Ranges::new();
    };
    let hash = staging.job.member(want.member).hash;
    Pipeline::new(&download, sink).reuse_local(hash, old).await.unwrap_or_default()
}

/// A member's download, ready to start.
struct Opened {
    download: Download,
    staged: StagedFile,
    sink: Sink,
    old: Option<Arc<Local>>,
}

async fn open(staging: &Arc<Staging>, want: Want, uses_old: bool) -> Result<Opened, Error> {
    let (job, size) = (staging.job.clone(), staging.job.size(want.member));
    let remote = Remote::new(job.mirrors(want.member).into_owned());
    let mut download = remote.download(job.member(want.member).hash);
    (download.member, download.max_size) = (Some(MemberOptions { size }), job.options.max_size);

    let (shared, target) = (staging.clone(), job.target(want.member));
    let open = move || {
        let (mut staged, path) = shared.begin(want, size.is_none_or(|size| size > SMALL), None)?;
        let sink = Sink::staged(&mut staged, &path, Pace::AnyOrder)?;
        let old = (uses_old && want.spot == Spot::Taken).then(|| File::open(path).ok()).flatten();
        Ok::<_, Error>((staged, sink, old, job.in_base(want.member).filter(|_| uses_old)))
    };
    let (staged, sink, old);
    (staged, sink, old, download.base) = unblock(open).await?;
    let old = match old {
        Some(file) => download.hash_local(file, &target).await.ok(),
        None => None,
    };
    Ok(Opened { download, staged, sink, old })
}

pub(super) fn has_old_version(job: &Job, want: Want) -> bool {
    want.spot == Spot::Taken || job.in_base(want.member).is_some()
}
