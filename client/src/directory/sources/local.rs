//! Members whose content is on this machine under another name.

use crate::Event;
use crate::directory::holdings::Holdings;
use crate::directory::plan::Want;
use crate::directory::staging::{Origin, Staging};
use baostream_encoding::{Mode, Params};
use baostream_store::unblock;
use futures_util::stream::{self, StreamExt};
use std::{fs::File, io, path::Path, sync::Arc};

const AT_ONCE: usize = 4;
/// How many members one blocking task copies.
const TOGETHER: usize = 32;

/// Copies the members that the disk had when the plan was made. Empty ones need no source.
pub(super) async fn from_holdings(
    staging: &Arc<Staging>,
    holdings: &Arc<Holdings>,
    wanted: Vec<Want>,
) -> Vec<Want> {
    let empty = Mode::PLAIN.hasher().finalize();
    let (at_hand, mut rest): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|want| {
        let hash = staging.job.member(want.member).hash;
        hash == empty || holdings.has(hash)
    });
    let holdings = holdings.clone();
    let supply = move |staging: &Staging, want: Want| {
        let hash = staging.job.member(want.member).hash;
        if hash == empty {
            staging.put(want, &[], Origin::Local);
            return None;
        }
        let Some(path) = holdings.path(&staging.job, hash) else { return Some(want) };
        copy(staging, want, &path, Some(&path))
    };
    rest.extend(each(staging, at_hand, supply).await);
    rest
}

/// Copies each member from another with the same hash, which came earlier in this run.
pub(super) async fn from_twins(staging: &Arc<Staging>, repeats: Vec<(Want, usize)>) -> Vec<Want> {
    each(staging, repeats, |staging, (want, twin)| {
        let Some(path) = staging.path_of(twin) else { return Some(want) };
        // Its bytes came from the mirrors, so whom the twin is private to does not matter.
        copy(staging, want, &path, None)
    })
    .await
}

/// Calls `supply` on threads, and gathers what it leaves wanted.
async fn each<T: Copy + Send + 'static>(
    staging: &Arc<Staging>,
    items: Vec<T>,
    supply: impl Fn(&Staging, T) -> Option<Want> + Clone + Send + 'static,
) -> Vec<Want> {
    let work = |items: Vec<T>| {
        let (staging, supply) = (staging.clone(), supply.clone());
        unblock(move || {
            let items = items.into_iter().take_while(|_| !staging.is_full());
            Vec::from_iter(items.filter_map(|item| supply(&staging, item)))
        })
    };
    stream::iter(items).chunks(TOGETHER).map(work).buffer_unordered(AT_ONCE).concat().await
}

/// Stages a copy of `source`, or gives the member back if that is not its content. The copy
/// is no more readable than the file at `limit`.
fn copy(staging: &Staging, want: Want, source: &Path, limit: Option<&Path>) -> Option<Want> {
    let Ok(mut source) = File::open(source) else { return Some(want) };
    let mut stage = || {
        let (mut file, _) = staging.begin(want, false, limit).ok()?;
        // The copy is hashed, as the source may have changed. It shares the source's blocks
        // where the file system can.
        io::copy(&mut source, file.file()).ok()?;
        let root = Params::default().hash_file(&*file.file()).ok()?;
        let size = root.verified_len().get();
        (root.hash() == staging.job.member(want.member).hash).then_some(())?;
        staging.accept(want, file, size, Origin::Local).ok().map(|()| size)
    };
    // If it is the target that fails, the next source meets that too and reports it.
    let Some(size) = stage() else { return Some(want) };
    staging.job.tell(Event::Reused(size));
    None
}
