//! A member through the pipeline of a single download, which resumes, repairs, retries and lays
//! the blame.

use crate::download::MemberOptions;
use crate::download::compare::Local;
use crate::download::pipeline::Pipeline;
use crate::download::sink::Sink;
use crate::mirrors::Mirrors;
use crate::{Download, Error, ListedFile, Remote};
use baostream_blob::{Filled, Partial, Wanted};
use baostream_encoding::Ranges;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;

/// Makes `file` hold the blob.
pub(super) async fn fill(
    mirrors: &Mirrors,
    wanted: &Wanted,
    listed: Option<&ListedFile>,
    file: &Partial,
    max_size: Option<u64>,
) -> Result<Filled, Error> {
    let mut download = download_of(mirrors, wanted);
    download.max_size = max_size;
    if let Some(listed) = listed {
        download.expect(listed);
    }
    let old = older_versions(&mut download, file).await;
    let sink = Sink::partial(file)?;
    let task = tokio::spawn(async move { Pipeline::new(&download, sink).run(old).await });
    let done =
        AbortOnDropHandle::new(task).await.map_err(|error| Error::Output(error.into()))??;
    Ok(Filled { size: done.size, reused: done.reused })
}

/// The ranges that are right in `file`. With `uses_old`, the matching groups of its older versions
/// are copied there first.
pub(super) async fn reuse_local(
    mirrors: &Mirrors,
    wanted: &Wanted,
    file: &Partial,
    uses_old: bool,
) -> Ranges {
    let mut download = download_of(mirrors, wanted);
    let old = if uses_old { older_versions(&mut download, file).await } else { None };
    let Ok(sink) = Sink::partial(file) else { return Ranges::new() };
    Pipeline::new(&download, sink).reuse_local(wanted.hash, old).await.unwrap_or_default()
}

fn download_of(mirrors: &Mirrors, wanted: &Wanted) -> Download {
    let mut download = Remote::new(mirrors.clone()).download(wanted.hash);
    download.member = Some(MemberOptions { size: wanted.size });
    download
}

/// Gives `download` the base of `file`, and hashes the file that it will replace.
async fn older_versions(download: &mut Download, file: &Partial) -> Option<Arc<Local>> {
    download.base.clone_from(&file.base);
    let old = file.old.as_ref()?.try_clone().ok()?;
    download.hash_local(old, &file.path).await.ok()
}
