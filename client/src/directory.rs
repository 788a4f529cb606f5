//! Downloads a directory, many files at a time.

use crate::download::MemberOptions;
use crate::{Download, Downloaded, Error, Event};
use baostream_protocol::{Directory, Member};
use baostream_store::{StagedFile, place_member, unblock};
use futures_util::stream::{self, StreamExt};
use std::path::Path;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

/// How many files are under way at once, and how many of them may be large. Large
/// ones gain nothing from company, and each holds buffers.
const AT_ONCE: usize = 16;
const LARGE_AT_ONCE: usize = 2;
const LARGE: u64 = 4 << 20;
/// Whole files take their names in batches, which share the waits for the disk. Until
/// then each holds a descriptor.
const BATCH: usize = 128;
const BATCH_BYTES: u64 = 64 << 20;

impl Download {
    /// Takes the blob as a directory, and writes its files under `folder`. Files that
    /// are already right are skipped, and others in the folder are left alone.
    ///
    /// No path or symlink can lead it outside `folder`. It stops at the first file
    /// that fails, and keeps those that are done.
    pub async fn to_folder(self, folder: impl AsRef<Path>) -> Result<Downloaded, Error> {
        let folder = folder.as_ref();
        let hash = self
            .expected
            .provable()
            .ok_or_else(|| Error::Options("a directory needs its BLAKE3 hash".into()))?;
        if self.range.is_some() {
            return Err(Error::Options("a range cannot be taken of a directory's files".into()));
        }
        let directory = self.remote.blob(hash).await?.directory().await?;
        let claimed = directory.members().iter().map(|member| member.size.unverified());
        let size = claimed.fold(0, u64::saturating_add);
        self.check_size(size)?;
        self.remote.mirrors.tell(Event::Total(size));
        let owned = folder.to_owned();
        unblock(move || std::fs::create_dir_all(owned)).await.map_err(Error::at(folder))?;

        let mut template = self;
        template.remote = template.remote.bases();
        let large = Semaphore::new(LARGE_AT_ONCE);
        let download = |index: usize| {
            let (member, large) = (&directory.members()[index], &large);
            let download = template.member(&directory, member, folder);
            async move {
                let _turn = if member.size.unverified() > LARGE {
                    large.acquire().await.ok()
                } else {
                    None
                };
                let result = AbortOnDropHandle::new(tokio::spawn(download)).await;
                let result = result.unwrap_or_else(|error| Err(Error::Output(error.into())));
                result.map_err(|error| Error::Member {
                    path: member.path.clone(),
                    source: Box::new(error),
                })
            }
        };
        let mut results =
            stream::iter(0..directory.members().len()).map(download).buffer_unordered(AT_ONCE);
        let mut total = Downloaded { hash, size: 0, reused: 0 };
        let (mut whole, mut waiting) = (Vec::new(), 0);
        let result = loop {
            let (done, staged) = match results.next().await {
                Some(Ok(member)) => member,
                Some(Err(error)) => break Err(error),
                None => break Ok(total),
            };
            total.size += done.size;
            total.reused += done.reused;
            waiting += done.size;
            whole.extend(staged);
            if whole.len() >= BATCH || waiting > BATCH_BYTES {
                commit(std::mem::take(&mut whole), folder).await?;
                waiting = 0;
            }
        };
        // The files that are whole keep their place even if another has failed.
        commit(whole, folder).await?;
        result
    }

    fn member(
        &self,
        directory: &Directory,
        member: &Member,
        folder: &Path,
    ) -> impl Future<Output = Result<(Downloaded, Option<StagedFile>), Error>> + use<> {
        let (mut download, folder, path) = (self.clone(), folder.to_owned(), member.path.clone());
        download.expected.hash = Some(member.hash);
        let partial = format!("{path}.part");
        let resumable = directory.get(&partial).is_none() && !directory.has_folder(&partial);
        let (size, executable) = (member.size.unverified(), member.executable);
        download.member = Some(MemberOptions { size, executable, resumable });
        let base = download.base.take();
        async move {
            let find = move || {
                let target = place_member(&folder, &path);
                (target, base.map(|base| base.join(&path)).filter(|base| base.is_file()))
            };
            let target;
            (target, download.base) = unblock(find).await;
            download.to_staged(&target?).await
        }
    }
}

async fn commit(files: Vec<StagedFile>, folder: &Path) -> Result<(), Error> {
    let top = folder.to_owned();
    unblock(move || StagedFile::commit_all(files, &top)).await.map_err(Error::at(folder))
}
