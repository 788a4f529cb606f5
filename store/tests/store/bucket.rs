//! What is particular to a bucket: its keys, its requests, and its faults.

use crate::cases::{builder, upload};
use baostream_encoding::Params;
use baostream_harness::{data, hash, s3::S3};
use baostream_store::{Error, GroupSize, Source, Store, Uploads};
use futures_util::TryStreamExt;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Sees a request's head before the server does. It may hold the request up, or
/// answer in the server's place with a status.
type Hook = Arc<dyn Fn(&str) -> Option<u16> + Send + Sync>;

/// A store that reaches its bucket through a relay.
struct Watched {
    store: Store,
    requests: Arc<Mutex<Vec<String>>>,
    hook: Arc<Mutex<Hook>>,
}

impl Watched {
    async fn open(s3: &S3, location: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let (requests, hook) = (
            Arc::new(Mutex::new(Vec::new())),
            Arc::new(Mutex::new(Arc::new(|_: &str| None) as Hook)),
        );
        let (log, current) = (requests.clone(), hook.clone());
        let see: Hook = Arc::new(move |head| {
            log.lock().unwrap().push(head.to_owned());
            let hook = current.lock().unwrap().clone();
            hook(head)
        });
        let server = s3.origin.replace("http://", "");
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (see, server) = (see.clone(), server.clone());
                thread::spawn(move || relay(client, &server, &see));
            }
        });
        Self { store: builder(S3::env_at(&origin)).open(location).await.unwrap(), requests, hook }
    }

    fn on_request(&self, hook: impl Fn(&str) -> Option<u16> + Send + Sync + 'static) {
        *self.hook.lock().unwrap() = Arc::new(hook);
    }

    /// Holds up the first request with all these words, and says when it has come,
    /// until the sender is dropped.
    fn hold(&self, words: &'static [&str]) -> (mpsc::Receiver<()>, mpsc::Sender<()>) {
        let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel());
        let once = Mutex::new(Some((arrive, released)));
        self.on_request(move |head| {
            let (arrive, released) =
                once.lock().unwrap().take_if(|_| words.iter().all(|word| head.contains(word)))?;
            arrive.send(()).unwrap();
            released.recv().ok().and(None)
        });
        (arrived, release)
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// The client waits for each answer, so a request's head starts a read.
fn relay(mut client: TcpStream, server: &str, see: &Hook) -> io::Result<()> {
    let mut server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    // The server closes idle connections, and the client must not go on using those.
    thread::spawn(move || {
        io::copy(&mut answers, &mut back).ok();
        back.shutdown(Shutdown::Both)
    });
    let mut buffer = vec![0; 1 << 16];
    while let count @ 1.. = client.read(&mut buffer)? {
        let bytes = &buffer[..count];
        let is_head = ["GET /", "HEAD /", "PUT /", "POST /", "DELETE /"]
            .iter()
            .any(|start| bytes.starts_with(start.as_bytes()));
        if let Some(status) =
            is_head.then(|| see(&String::from_utf8_lossy(&bytes[..count.min(2000)]))).flatten()
        {
            write!(
                client,
                "HTTP/1.1 {status} No\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
            )?;
            io::copy(&mut client, &mut io::sink())?;
            break;
        }
        server.write_all(bytes)?;
    }
    server.shutdown(Shutdown::Both)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn a_public_bucket_is_a_mirror_and_a_newer_format_is_refused() {
    let s3 = S3::start();
    let location = s3.make_bucket("mirror");
    s3.make_public("mirror");
    let store = builder(s3.env()).open(&location).await.unwrap();
    for blob in [5, 100_000].map(data) {
        let url = format!("{}/mirror/blobs/{}", s3.origin, store.put(blob.clone()).await.unwrap());
        let get = |url: &str| {
            std::process::Command::new("curl")
                .args(["-qsf", "--noproxy", "*", url])
                .output()
                .unwrap()
                .stdout
        };
        assert_eq!(get(&url), blob);
        assert_eq!(get(&format!("{url}.obao")), Params::default().outboard(&blob).0);
    }
    assert!(matches!(store.add_in_place("Cargo.toml").await, Err(Error::Unsupported(_))));
    s3.request("PUT", "mirror/baostream.json", br#"{"format":4}"#);
    assert!(matches!(
        builder(s3.env()).open(&location).await,
        Err(Error::NewerFormat { format: 4, .. })
    ));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn reads_are_few_and_bounded() {
    let (s3, bytes) = (S3::start(), data(70 << 20));
    let watched = Watched::open(&s3, &s3.make_bucket("reads")).await;
    let (store, hash) = (&watched.store, watched.store.put(bytes.clone()).await.unwrap());
    watched.take_requests();
    // The record, the data, and at first the outboard's pages on the way down.
    for (start, most) in [(50 << 20, 5), (51 << 20, 2)] {
        let slice =
            store.blob(hash).await.unwrap().slice(&(start..start + 200_000).into(), GroupSize::BAO);
        slice.try_collect::<Vec<_>>().await.unwrap();
        let requests = watched.take_requests();
        assert!(requests.len() <= most, "{requests:#?}");
    }
    // A reader that stops has asked for little, all of it in closed ranges.
    let mut content = store.blob(hash).await.unwrap().bytes(0..u64::MAX);
    let first = content.try_next().await.unwrap().unwrap();
    store.check().await.unwrap();
    assert!(watched.requests.lock().unwrap().len() <= 6);
    let rest: Vec<_> = content.try_collect().await.unwrap();
    assert!([first, rest.concat().into()].concat() == bytes);
    for head in watched.take_requests().iter().filter(|head| head.contains("/blobs/")) {
        let range = head.lines().find_map(|line| line.strip_prefix("range: bytes=")).unwrap();
        let range = range.parse::<baostream_protocol::ByteRange>().unwrap().absolute().unwrap();
        assert!(range.end - range.start <= 1 << 20, "{head}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn a_failed_upload_is_aborted_and_a_good_one_is_never_copied() {
    let (s3, blob) = (S3::start(), data(20 << 20));
    let watched = Watched::open(&s3, &s3.make_bucket("parts")).await;
    for refused in ["partNumber=2", ".obao", "/records/", "/added/"] {
        watched.on_request(move |head| {
            (head.starts_with("PUT") && head.lines().next()?.contains(refused)).then_some(403)
        });
        assert!(matches!(
            watched.store.receive(upload(&blob), None).await,
            Err(Error::Unreachable(_))
        ));
        assert_eq!(s3.keys("parts"), ["baostream.json"], "{refused}");
        assert!(
            !String::from_utf8(s3.request("GET", "parts?uploads=", b""))
                .unwrap()
                .contains("<Upload>")
        );
    }
    watched.on_request(|_| None);
    watched.take_requests();
    watched.store.receive(upload(&blob), None).await.unwrap();
    let requests = watched.take_requests();
    let part = format!("PUT /parts/blobs/{}?partNumber", hash(&blob));
    assert_eq!(requests.iter().filter(|head| head.starts_with(&part)).count(), 3);
    assert!(!requests.iter().any(|head| head.contains("x-amz-copy-source")));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn a_bucket_out_of_reach_is_unavailable_and_never_not_found() {
    let mut s3 = S3::start();
    let location = s3.make_bucket("reach");
    let (watched, direct) =
        (Watched::open(&s3, &location).await, builder(s3.env()).open(&location).await.unwrap());
    let there = direct.put("there").await.unwrap();
    assert!(matches!(builder(s3.env()).open("s3://absent").await, Err(Error::Unreachable(_))));
    for (store, status) in
        [(&watched.store, Some(404)), (&watched.store, Some(403)), (&direct, None)]
    {
        watched.on_request(|_| None);
        let open = store.blob(there).await.unwrap();
        watched.on_request(move |_| status);
        if status.is_none() {
            s3.stop();
        }
        let results = tokio::join!(
            store.blob(there),
            open.read(0..5),
            store.keep(there),
            store.resolve("x"),
            store.check(),
            store.gc()
        );
        let errors = [
            results.0.err(),
            results.1.err(),
            results.2.err(),
            results.3.err(),
            results.4.err(),
            results.5.err(),
        ];
        assert!(
            errors.iter().all(|error| matches!(error, Some(Error::Unreachable(_)))),
            "{errors:#?}"
        );
    }
    s3.restart();
    assert_eq!(direct.get(there).await.unwrap(), "there");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn gc_and_an_upload_of_the_same_blob_never_cross() {
    let s3 = S3::start();
    let location = s3.make_bucket("race");
    let (writer, collector) =
        (Watched::open(&s3, &location).await, Watched::open(&s3, &location).await);
    let blob = hash(b"contested");
    let put = || {
        let store = writer.store.clone();
        tokio::spawn(async move { store.put("contested").await.unwrap() })
    };

    // The upload is in the bucket, but not yet marked as added.
    let (arrived, release) = writer.hold(&["PUT", "/added/"]);
    let upload = put();
    arrived.recv().unwrap();
    assert!(collector.store.gc().await.unwrap().blobs.is_empty());
    drop(release);
    assert_eq!(collector.store.get(upload.await.unwrap()).await.unwrap(), "contested");

    // GC has chosen the blob, and an upload ends before GC takes its lease.
    let orphan = || s3.request("DELETE", &format!("race/added/{blob}"), b"");
    let gc = || {
        let store = collector.store.clone();
        tokio::spawn(async move { store.gc().await.unwrap().blobs })
    };
    orphan();
    let (arrived, release) = collector.hold(&["PUT", "/leases/"]);
    let collection = gc();
    arrived.recv().unwrap();
    put().await.unwrap();
    drop(release);
    assert!(collection.await.unwrap().is_empty());

    // GC is about to delete it. The upload waits, and looks at GC's lease again.
    orphan();
    let (deleting, release) = collector.hold(&["DELETE", "/records/"]);
    let collection = gc();
    deleting.recv().unwrap();
    let (seen, steps) = mpsc::channel();
    writer.on_request(move |head| seen.send(head.lines().next()?.to_owned()).ok().and(None));
    let upload = put();
    for step in steps
        .iter()
        .filter(|step| step.contains("/leases/delete-") || step.contains("/blobs/"))
        .take(2)
    {
        assert!(step.contains("/leases/"), "{step}");
    }
    drop(release);
    assert_eq!(collection.await.unwrap(), [blob]);
    assert_eq!(collector.store.get(upload.await.unwrap()).await.unwrap(), "contested");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn an_upload_rides_out_503s_at_each_of_its_steps_and_a_read_a_few() {
    let s3 = S3::start();
    let location = s3.make_bucket("busy");
    let steps = [
        "/leases/write-",
        "prefix=leases",
        "/records/",
        "?uploads",
        "partNumber=2",
        "POST /busy/blobs/",
        ".obao",
        "/added/",
    ];
    let uploads = steps.into_iter().zip(9 << 20..).map(async |(step, len)| {
        let (watched, blob) = (Watched::open(&s3, &location).await, data(len));
        // Longer than a read would keep trying.
        let (start, outage) = (std::sync::OnceLock::new(), Duration::from_secs(8));
        watched.on_request(move |head| {
            let is_hit = head.lines().next()?.contains(step);
            (is_hit && start.get_or_init(Instant::now).elapsed() < outage).then_some(503)
        });
        let hash = watched.store.receive(upload(&blob), None).await.unwrap().hash;
        let tries = watched.take_requests().iter().filter(|head| head.contains(step)).count();
        assert!(tries >= 2, "{step}");

        let refusals = Mutex::new(0..6);
        watched.on_request(move |_| refusals.lock().unwrap().next().map(|_| 503));
        assert!(watched.store.get(hash).await.unwrap() == blob, "{step}");
    });
    futures_util::future::join_all(uploads).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn a_part_that_fails_after_half_a_minute_is_sent_again() {
    let (s3, blob) = (S3::start(), data(9 << 20));
    let watched = Watched::open(&s3, &s3.make_bucket("slow")).await;
    let once = Mutex::new(Some(500));
    watched.on_request(move |head| {
        let status = once.lock().unwrap().take_if(|_| head.contains("partNumber=2"));
        status.inspect(|_| thread::sleep(Duration::from_secs(31)))
    });
    let hash = watched.store.receive(upload(&blob), None).await.unwrap().hash;
    let requests = watched.take_requests();
    assert_eq!(requests.iter().filter(|head| head.contains("partNumber=2")).count(), 2);
    assert!(watched.store.get(hash).await.unwrap() == blob);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn a_blob_is_sent_again_only_if_some_of_it_is_damaged() {
    let (s3, blob) = (S3::start(), data(3 << 20));
    let location = s3.make_bucket("versions");
    s3.keep_versions("versions");
    let store = builder(s3.env()).open(&location).await.unwrap();
    let key = format!("blobs/{}", hash(&blob));
    let copies = || {
        let list = String::from_utf8(s3.request("GET", "versions?versions=", b"")).unwrap();
        list.matches(&format!("<Key>{key}</Key>")).count()
    };
    for _ in 0..2 {
        store.put(blob.clone()).await.unwrap();
        assert_eq!(copies(), 1);
    }
    let outboard = Params::default().outboard(&blob).0;
    let flipped =
        |bytes: &[u8], at: usize| [&bytes[..at], &[!bytes[at]], &bytes[at + 1..]].concat();
    for (suffix, sound, damaged) in [
        ("", &blob, flipped(&blob, blob.len() - 1)),
        ("", &blob, [&blob[..], b"more"].concat()),
        (".obao", &outboard, flipped(&outboard, 0)),
        (".obao", &outboard, flipped(&outboard, outboard.len() - 1)),
    ] {
        let path = format!("versions/{key}{suffix}");
        s3.request("PUT", &path, &damaged);
        let hash = store.put(blob.clone()).await.unwrap();
        assert!(s3.request("GET", &path, b"") == *sound && store.get(hash).await.unwrap() == blob);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn gc_deletes_in_bulk_where_it_can_and_one_by_one_where_not() {
    let s3 = S3::start();
    let watched = Watched::open(&s3, &s3.make_bucket("bulk")).await;
    let folder = tempfile::tempdir().unwrap();
    (0..70).for_each(|n: u8| std::fs::write(folder.path().join(n.to_string()), [n]).unwrap());
    for status in [None, Some(501), Some(400)] {
        watched.on_request(move |head| status.filter(|_| head.contains("?delete")));
        let directory = watched.store.add(folder.path()).await.unwrap().hash;
        watched.store.remove(directory).await.unwrap();
        watched.take_requests();
        assert_eq!(watched.store.gc().await.unwrap().blobs.len(), 70);
        let singly =
            watched.take_requests().iter().any(|head| head.starts_with("DELETE /bulk/blobs"));
        assert_eq!(
            (s3.keys("bulk"), singly),
            (vec!["baostream.json".to_owned()], status.is_some())
        );
    }
}

#[tokio::test]
async fn a_profile_without_keys_is_refused_with_the_way_to_export_them() {
    for variable in ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"] {
        let builder = builder(S3::env_at("http://127.0.0.1:1")).bucket_option("AWS_PROFILE", "");
        // An empty key is none, yet keeps the client from looking for others.
        let builder =
            builder.bucket_option("AWS_ACCESS_KEY_ID", "").bucket_option(variable, "work");
        let error = builder.open("s3://bucket").await.unwrap_err().to_string();
        assert!(error.contains(variable) && error.contains("export-credentials"), "{error}");
    }
}

#[tokio::test]
async fn a_consoles_folder_with_a_site_in_it_is_not_taken_for_empty() {
    use baostream_harness::{Host, Response};
    for (keys, is_refused) in [(&["p/"][..], false), (&["p/", "p/blobs/a"], true)] {
        let s3 = Host::start(move |request| {
            if request.method == "PUT" {
                return Response::new(200, "").header("etag", "\"1\"");
            } else if !request.target.contains("list-type") {
                return Response::new(404, "");
            }
            let object = |key| {
                format!(
                    "<Contents><Key>{key}</Key><Size>0</Size>\
                     <LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                )
            };
            let objects = String::from_iter(keys.iter().map(object));
            Response::new(200, format!("<ListBucketResult>{objects}</ListBucketResult>"))
        });
        let opened = crate::cases::builder(S3::env_at(&s3.origin())).open("s3://b/p").await;
        assert_eq!(matches!(opened, Err(Error::Occupied(_))), is_refused);
        assert_eq!(opened.is_ok(), !is_refused);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn a_removal_that_is_cancelled_leaves_no_lease() {
    let s3 = S3::start();
    let watched = Watched::open(&s3, &s3.make_bucket("cancel")).await;
    let blob = watched.store.put("doomed").await.unwrap();
    let (deleting, release) = watched.hold(&["DELETE", "/records/"]);
    let store = watched.store.clone();
    let removal = tokio::spawn(async move { store.remove(blob).await });
    deleting.recv().unwrap();
    removal.abort();
    assert!(removal.await.unwrap_err().is_cancelled());
    drop(release);
    baostream_harness::eventually("all is gone", || s3.keys("cancel") == ["baostream.json"]);
}

/// SeaweedFS would leave out `holds/HASH/…` if a list were to start after `holds/HASH`.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio and curl"]
async fn a_pages_holds_are_listed_from_before_its_first_hash() {
    let s3 = S3::start();
    let watched = Watched::open(&s3, &s3.make_bucket("pages")).await;
    let blob = watched.store.put("first").await.unwrap().to_string();
    watched.take_requests();
    assert_eq!(watched.store.entries(None, 9).await.unwrap()[0].holds.len(), 1);
    let requests = watched.take_requests();
    let list = requests.iter().find(|head| head.contains("start-after=holds")).unwrap();
    assert!(list.contains(&blob[..63]) && !list.contains(&blob), "{list}");
}
