//! Kills in what only a server asks of a store, which the blocking API has no calls for. The
//! script's runtime has one thread that may block, and so makes all its system calls.

use super::{Run, SITE, on_two_threads, points};
use baostream_blob::resumable::{Continuation, Upload, UploadId};
use baostream_blob::{Append, Terms, unblock};
use baostream_encoding::{ClaimedLen, GrowingTree};
use baostream_harness::{data, hash};
use baostream_protocol::feed::{Content, Part, RunKey, Statement};
use baostream_store::{Destination, Error, Identity, Source, Store, Uploads};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use ssh_key::{LineEnding, PrivateKey, private::Ed25519Keypair};
use std::{env, io::Write, path::Path, time::Duration};

const ID: UploadId = UploadId::from_bytes([1; 32]);
const LEN: usize = 700_000;
/// Where the upload ends after each of its steps.
const ENDS: [usize; 4] = [0, 300_000, 300_001, LEN];
/// The length of what each feed names, and whether that still grows. The last ends its run.
const FEEDS: [(usize, bool); 4] = [(10, false), (20, false), (50_000, true), (50_000, false)];

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.max_blocking_threads(1).thread_keep_alive(Duration::from_hours(1));
    runtime.enable_time().build().unwrap().block_on(work)
}

/// Brings the upload to `end`, from wherever it is.
async fn upload(store: &Store, end: usize) -> Result<(), Error> {
    let (place, mut upload) = (store.resumable(), Upload::new(LEN as u64, Duration::MAX));
    (upload.expected, upload.terms.uploader) = (Some(hash(&data(LEN))), Some("ann".into()));
    let upload = place.clone().create_upload(ID, upload).await?;
    let rest = &data(LEN)[upload.offset as usize..end];
    let parts = Vec::from_iter(rest.chunks(100_000).map(|part| Ok(part.to_vec().into())));
    place
        .continue_upload(ID, Continuation::of(&upload, stream::iter(parts).boxed()))
        .await
        .map(drop)
}

/// Publishes the feed with this sequence. Nothing else keeps its blob.
async fn publish(store: &Store, sequence: usize) -> Result<(), Error> {
    let ((len, grows), name, key) = (FEEDS[sequence], "news".parse().unwrap(), RunKey([1; 16]));
    let (blob, mut tree, mut nodes) = (data(len), GrowingTree::default(), Vec::new());
    let mut content = Content::File(hash(&blob), ClaimedLen::new(len as u64));
    if grows {
        tree.append(&blob, &mut nodes);
        content = Content::Growing(key.run(), tree.checkpoint());
        for (part, bytes) in [(Part::Data, blob.into()), (Part::Tree, nodes.into())] {
            store
                .append(Append { name: "news".parse().unwrap(), key, part, offset: 0, bytes })
                .await?;
        }
    } else if sequence < 2 {
        let unheld = store.with_terms(Terms { is_member: true, ..Terms::default() });
        unheld.receive(crate::cases::upload(&blob), None).await?;
    }
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32])).to_openssh(LineEnding::LF);
    let identity = Identity::from_openssh(&key.unwrap(), || unreachable!()).unwrap();
    let (sequence, file) = (sequence as u64, "file".into());
    let statement = Statement {
        serial: None,
        is_paged: false,
        name,
        sequence,
        time: 1,
        expires: None,
        file,
        content,
    };
    store.take_feed(&identity.sign(&statement)?, Default::default()).await
}

async fn play(site: &Path) -> Result<(), Error> {
    let say = |text: &'static [u8]| unblock(move || std::io::stdout().write_all(text).unwrap());
    // As in the other script, these keep faults from being aimed at the runner's thread.
    for _ in 0..8 {
        say(b"\n").await;
    }
    let store = Store::open(site.join("store")).await?;
    for end in ENDS {
        upload(&store, end).await?;
        say(b"<ack>\n").await;
    }
    for sequence in 0..FEEDS.len() {
        publish(&store, sequence).await?;
        say(b"<ack>\n").await;
    }
    unblock(move || drop(store)).await;
    Ok(())
}

/// What was acknowledged is there, and the rest can follow.
async fn check(run: &Run) {
    let (store, blob) = (run.site.open().await, data(LEN));
    store.gc().await.unwrap();
    let found = store.resumable().find_upload(ID).await.ok();
    let acknowledged = ENDS.iter().take(run.acknowledged).next_back().map(|end| *end as u64);
    assert!(found.as_ref().map(|upload| upload.offset) >= acknowledged);
    if found.is_none_or(|upload| upload.offset < LEN as u64) {
        upload(&store, LEN).await.unwrap();
    }
    store.gc().await.unwrap();
    assert!(store.get(hash(&blob)).await.unwrap() == blob);
    assert_eq!(store.stat(hash(&blob)).await.unwrap().uploaders, ["ann"]);

    let feed = store.feed(&"news".parse().unwrap()).await.unwrap();
    let published = feed.as_ref().map_or(0, |feed| feed.sequence() as usize + 1);
    assert!(published >= run.acknowledged.saturating_sub(ENDS.len()));
    if let Some(feed) = feed {
        let (len, grows) = FEEDS[published - 1];
        let content = match grows {
            true => store.read_run(&feed, Part::Data, 0..len as u64).await.unwrap(),
            false => store.blob(feed.hash()).await.unwrap().bytes(0..u64::MAX),
        };
        assert!(content.try_collect::<Vec<_>>().await.unwrap().concat() == data(len));
    }
    for sequence in published..FEEDS.len() {
        publish(&store, sequence).await.unwrap();
    }
}

#[test]
#[ignore = "needs strace"]
fn no_kill_loses_what_a_server_has_acknowledged() {
    const TEST: &str = "crashes::served::no_kill_loses_what_a_server_has_acknowledged";
    if let Some(site) = env::var_os(SITE) {
        std::process::exit(block_on(play(site.as_ref())).map_or(9, |()| 0));
    }
    let trace = Run::trace(TEST, ENDS.len() + FEEDS.len());
    let mut points = points(&trace);
    points.retain(|(call, number)| *call != "pwrite64" || number % 8 == 0);
    assert!(points.len() >= 50, "{}", points.len());
    on_two_threads(&points, |call, number| {
        let run = Run::new(TEST, &["-e", &format!("inject={call}:signal=KILL:when={number}")]);
        assert_eq!(run.output.status.code(), None, "it was not killed");
        block_on(check(&run));
    });
    eprintln!("{} kills", points.len());
}
