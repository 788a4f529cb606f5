//! A mount from its start to its end: its options, the states of a feed, and its trace.

use crate::filesystem::{Answers, Shown};
use crate::reads::Reads;
use crate::tree::Tree;
use crate::{lock, point};
use baostream_blob::{Error, unblock};
use baostream_client::{Client, Versions};
use baostream_files::TraceFile;
use baostream_protocol::Trace;
use fuser::SessionUnmounter;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fmt, io, time::Duration};
use tokio::sync::oneshot;

/// How long the kernel may remember names and attributes: of a tree that never changes, and of one
/// that follows a feed. Pages it may keep for as long as a file is the same.
const FOR_GOOD: Duration = Duration::from_secs(365 * 86_400);
const BRIEFLY: Duration = Duration::from_millis(500);
/// For an answer that is on its way, and for the kernel's coarse clock.
const MARGIN: Duration = Duration::from_millis(50);

pub(crate) type OnFailure = Arc<dyn Fn(Error) + Send + Sync>;

/// The options of a [`Mount`].
#[derive(Clone)]
#[non_exhaustive]
pub struct MountOptions {
    /// Whether other users may read it. For any user but root, `/etc/fuse.conf` must allow that.
    pub allows_others: bool,
    /// Whether links that may lead out of the folder can be followed. Otherwise they give `EIO`.
    pub allows_any_link: bool,
    /// What to fetch ahead.
    pub prefetch: Option<Trace>,
    /// Where to write, at the end, the trace of what was read.
    pub record: Option<PathBuf>,
    /// Is told why a program has got `EIO`, with the file's path. It must return quickly.
    pub on_failure: OnFailure,
}

/// A folder that is mounted, until this is dropped.
///
/// Programs that map its files or load them as libraries must run in another process than this.
pub struct Mount {
    path: PathBuf,
    states: States,
    shown: Arc<Mutex<Shown>>,
    reads: Arc<Reads>,
    record: Option<TraceFile>,
    client: Client,
    unmounter: Unmounter,
    ended: oneshot::Receiver<io::Result<()>>,
}

/// The trees to show, one after the other.
struct States {
    versions: Versions,
    options: MountOptions,
}

struct Unmounter(SessionUnmounter);

impl Mount {
    /// Reads the listing of the first of `versions`, and mounts it on `folder`, which must be empty
    /// or new. A mount whose process has died is cleared away first. Reads are served by the runtime
    /// that calls this.
    pub async fn start(
        versions: Versions,
        folder: impl AsRef<Path>,
        options: MountOptions,
    ) -> Result<Self, Error> {
        let given = folder.as_ref().to_owned();
        let record = options.record.clone();
        let (given, record) = unblock(move || {
            point::check(&given)?;
            let record = record.map(|path| trace_file(&path, &given)).transpose()?;
            Ok::<_, Error>((given, record))
        })
        .await?;
        let mut states = States { versions, options };
        let is_fixed = states.versions.followed().is_none();
        let first = states.next().await?;
        let (tree, client) = first.ok_or_else(|| Error::Options("the feed has ended".into()))?;
        let lifetime = if is_fixed { FOR_GOOD } else { BRIEFLY };
        let shown = Arc::new(Mutex::new(Shown { tree, lifetime }));
        let reads = Arc::new(Reads::new(record.is_some(), states.options.on_failure.clone()));
        let answers = Answers::new(shown.clone(), is_fixed, reads.clone());
        let is_public = states.options.allows_others;
        let (path, mut session) = unblock(move || {
            let path = point::make(&given)?;
            point::mount(answers, &path, is_public).map(|session| (path, session))
        })
        .await?;
        let unmounter = Unmounter(session.unmount_callable());
        let (end, ended) = oneshot::channel();
        std::thread::Builder::new()
            .spawn(move || end.send(session.run()))
            .map_err(Error::at(&path))?;
        Ok(Self { path, states, shown, reads, record, client, unmounter, ended })
    }

    /// The real path of its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Follows any feed until `stop` completes, the folder is unmounted from outside, or the feed
    /// fails. Then it unmounts, writes the trace, and waits for the cache to have all that was read.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { path, mut states, shown, reads, record, client, mut unmounter, ended } = self;
        let result = tokio::select! {
            () = stop => Ok(()),
            ended = ended => ended.unwrap_or(Ok(())).map_err(Error::at(&path)),
            error = states.follow(&shown) => Err(error),
        };
        lock(&shown).tree.folder.rest();
        let finish = move || {
            let unmounted = unmounter.0.unmount().map_err(Error::at(&path));
            if let (Some(file), Some(trace)) = (record, &reads.trace) {
                file.write(&lock(trace))?;
            }
            unmounted
        };
        let finished = unblock(finish).await;
        client.saved().await;
        result.and(finished)
    }
}

impl States {
    async fn next(&mut self) -> Result<Option<(Arc<Tree>, Client)>, Error> {
        while let Some(version) = self.versions.next().await? {
            let folder = match version.open_folder().await {
                Ok(folder) => folder,
                Err(error) => {
                    self.versions.retry(error).await?;
                    continue;
                }
            };
            if let Some(trace) = &self.options.prefetch {
                folder.prefetch(trace);
            }
            let allows_any_link = self.options.allows_any_link;
            let tree = unblock(move || Tree::new(folder, allows_any_link)).await?;
            return Ok(Some((Arc::new(tree), version.remote.client().clone())));
        }
        Ok(None)
    }

    /// Shows each new state. It completes only if the feed fails.
    async fn follow(&mut self, shown: &Mutex<Shown>) -> Error {
        loop {
            let tree = match self.next().await {
                Ok(Some((tree, _))) => tree,
                Ok(None) => return std::future::pending().await,
                Err(error) => return error,
            };
            // Once the kernel remembers nothing of the old state, all changes in one step.
            lock(shown).lifetime = Duration::ZERO;
            tokio::time::sleep(BRIEFLY + MARGIN).await;
            let old = std::mem::replace(&mut *lock(shown), Shown { tree, lifetime: BRIEFLY });
            old.tree.folder.rest();
        }
    }
}

fn trace_file(path: &Path, mounted: &Path) -> Result<TraceFile, Error> {
    let real = |path: &Path| path.canonicalize().ok();
    if real(mounted).is_some_and(|mounted| real(&path.with_file_name(".")) == Some(mounted)) {
        return Err(Error::Options(format!("{path:?} is in the mount; put the trace elsewhere")));
    }
    TraceFile::new(path)
}

impl Drop for Unmounter {
    fn drop(&mut self) {
        // `serve` has done this and told of any failure, unless it was dropped or never called.
        self.0.unmount().ok();
    }
}

impl Default for MountOptions {
    fn default() -> Self {
        Self {
            allows_others: false,
            allows_any_link: false,
            prefetch: None,
            record: None,
            on_failure: Arc::new(drop),
        }
    }
}

impl fmt::Debug for MountOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MountOptions").field("record", &self.record).finish_non_exhaustive()
    }
}

impl fmt::Debug for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mount").field(&self.path).finish()
    }
}
