//! Small members, each of which arrives whole and verified.

use crate::directory::plan::Want;
use crate::directory::staging::{Origin, Staging};
use crate::many::{Outages, SmallBlob, fetch_small};
use baostream_store::unblock;
use bytes::Bytes;
use std::sync::Arc;
use tokio::sync::mpsc;

/// How many may wait for a slow disk before the mirrors do.
const WAITING: usize = 32;

/// Stages the members of `wanted` that come, and returns the others.
pub(super) async fn fetch(
    staging: &Arc<Staging>,
    outages: &Outages,
    wanted: Vec<Want>,
) -> Vec<Want> {
    let job = &*staging.job;
    let mut missed = Vec::new();
    let mut asked = Vec::new();
    let mut blobs = Vec::new();
    for want in wanted {
        let mirrors = job.mirrors(want.member);
        if outages.check(&mirrors).is_err() {
            missed.push(want);
            continue;
        }
        asked.push(want);
        blobs.push(SmallBlob {
            hash: job.member(want.member).hash,
            size: job.size(want.member),
            mirrors: job.is_list().then(|| mirrors.into_owned()),
        });
    }
    let (sender, receiver) = mpsc::channel(WAITING);
    let fetch = fetch_small(&job.remote.mirrors, &blobs, job.options.max_size, sender);
    let (missing, ()) = tokio::join!(fetch, stage(staging, &asked, receiver));
    missed.extend(missing.into_iter().map(|index| asked[index]));
    missed
}

/// Stages what comes, until the disk is full.
async fn stage(
    staging: &Arc<Staging>,
    asked: &[Want],
    mut receiver: mpsc::Receiver<(usize, Bytes)>,
) {
    let mut received = Vec::new();
    while !staging.is_full() && receiver.recv_many(&mut received, WAITING).await > 0 {
        let members =
            Vec::from_iter(received.drain(..).map(|(index, bytes)| (asked[index], bytes)));
        let staging = staging.clone();
        unblock(move || {
            for (want, bytes) in members {
                staging.put(want, &bytes, Origin::Mirrors { reused: 0 });
            }
        })
        .await;
    }
}
