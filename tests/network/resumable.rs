//! Resumable uploads: by hand, by `push`, and by the stock client of tus.

use crate::team::{Team, as_user, status};
use crate::*;
use baostream_harness::{Nginx, Relay, free_port, hash, s3::S3};
use baostream_protocol::upload::{MEDIA_TYPE, Metadata};
use std::io::{Read, Write};
use std::{net::TcpStream, process::Stdio, time::Duration};

/// An upload of Ann's, as one server shows it.
struct Upload<'a> {
    server: &'a Running,
    path: String,
}

fn tus(user: &str, method: &str, url: &str) -> RequestBuilder {
    as_user(user, method, url).header("tus-resumable", "1.0.0")
}

impl<'a> Upload<'a> {
    fn create(server: &'a Running, len: usize, content: Option<&[u8]>) -> Self {
        let said =
            Metadata {
                hash: content.map(hash), name: Some("é.mp4".into()), ..Metadata::default()
            };
        let create = tus("ann", "POST", &format!("{}uploads", server.url));
        let create =
            create.header("upload-length", len).header("upload-metadata", said.to_string());
        let created = create.send().unwrap();
        assert!(created.status() == 201 && header(&created, "upload-expires").ends_with("GMT"));
        Self { server, path: header(&created, "location").to_owned() }
    }

    fn at<'b>(&self, server: &'b Running) -> Upload<'b> {
        Upload { server, path: self.path.clone() }
    }

    fn request(&self, user: &str, method: &str) -> RequestBuilder {
        tus(user, method, &(self.server.origin() + &self.path))
    }

    fn patch(&self, offset: usize, bytes: &[u8]) -> RequestBuilder {
        let request = self.request("ann", "PATCH").header("content-type", MEDIA_TYPE);
        request.header("upload-offset", offset).body(bytes.to_vec())
    }

    /// `None` if it is gone.
    fn offset(&self) -> Option<usize> {
        let response = self.request("ann", "HEAD").send().unwrap();
        (response.status() != 404).then(|| header(&response, "upload-offset").parse().unwrap())
    }

    /// A `PATCH` from the start, which promises `len` bytes and has sent `bytes`.
    fn begin(&self, len: usize, bytes: &[u8]) -> TcpStream {
        let (mut socket, path) = (limits::connect(self.server), &self.path);
        let head = format!(
            "PATCH {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer ann-secret\r\ntus-resumable: 1.0.0\r\n\
             upload-offset: 0\r\ncontent-type: {MEDIA_TYPE}\r\ncontent-length: {len}\r\n\r\n"
        );
        socket.write_all(&[head.as_bytes(), bytes].concat()).unwrap();
        socket
    }
}

fn blob_url(server: &Running, blob: &[u8]) -> String {
    format!("{}blobs/{}", server.url, hash(blob))
}

fn unfinished(team: &Team) -> usize {
    team.store(&["du"]).pop().unwrap()["unfinished"].as_u64().unwrap() as usize
}

fn cutting(server: &Running, bytes: usize) -> Relay {
    Relay::new(server.origin(), Duration::ZERO, u64::MAX).cutting_after(bytes as u64)
}

/// What must hold between any two servers of one store.
fn between_two_servers(team: &Team) {
    let [a, b] = [(); 2].map(|()| team.serve(&["--max-upload-size", "50M"]));
    mistakes(team, &a, &b);
    two_writers(&a, &b);
    expiry(team, &a);

    let blob = data(20 * MIB);
    let upload = Upload::create(&a, blob.len(), Some(&blob));
    drop(upload.begin(blob.len(), &blob[..9 * MIB + 5]));
    let upload = upload.at(&b);
    eventually("all before the cut is kept", || upload.offset() == Some(9 * MIB + 5));
    drop(a);
    assert_eq!(fetch(&blob_url(&b, &blob)).status(), 404);
    assert_eq!(status(upload.patch(9 * MIB + 5, &blob[9 * MIB + 5..])), 204);
    assert!(fetch(&blob_url(&b, &blob)).bytes().unwrap() == blob && unfinished(team) == 0);
}

fn mistakes(team: &Team, a: &Running, b: &Running) {
    let (blob, uploads) = (data(100_000), format!("{}uploads/", a.url));
    let options = request("OPTIONS", &uploads).send().unwrap();
    assert_eq!(header(&options, "tus-extension"), "creation,expiration,termination");
    let create = |len: &str| tus("ann", "POST", &uploads).header("upload-length", len);
    let upload = Upload::create(a, blob.len(), Some(&blob)).at(b);
    assert_eq!(status(upload.patch(0, &blob[..1000])), 204);
    for (number, (mistake, expected)) in [
        (as_user("ann", "POST", &uploads).header("upload-length", 1), 412),
        (tus("ann", "POST", &uploads).header("upload-defer-length", 1), 400),
        (create("1").header("upload-concat", "partial"), 400),
        (create("-1"), 400),
        (create("60000000"), 413),
        (create("1").header("upload-metadata", "hash YWJj"), 400),
        (upload.request("ann", "PATCH").header("upload-offset", 1000).body("x"), 415),
        (upload.request("ann", "PATCH").header("content-type", MEDIA_TYPE).body("x"), 400),
        (upload.patch(999, &blob[999..]), 409),
        (upload.patch(1001, &blob[1001..]), 409),
        (upload.patch(1000, &blob[999..]), 413),
        (upload.request("bob", "HEAD"), 403),
        (upload.request("bob", "DELETE"), 403),
        (tus("ann", "HEAD", &format!("{uploads}..%2Fbaostream.db")), 404),
    ]
    .into_iter()
    .enumerate()
    {
        let response = mistake.send().unwrap();
        assert_eq!(response.status(), expected, "number {number}");
        assert_eq!((header(&response, "tus-resumable"), upload.offset()), ("1.0.0", Some(1000)));
    }
    assert_eq!(status(upload.patch(1000, &flipped(&blob[1000..], 5))), 460);

    let chunked = Upload::create(a, 10, None);
    let too_long = reqwest::blocking::Body::new(&[0; 11][..]);
    assert_eq!(status(chunked.patch(0, b"").body(too_long)), 413);
    let ended = Upload::create(a, 10, None);
    assert_eq!(status(ended.patch(0, b"12345")), 204);
    assert_eq!(
        status(ended.request("root", "POST").header("x-http-method-override", "DELETE")),
        204
    );
    assert_eq!([upload, chunked, ended].map(|it| it.offset()), [None; 3]);
    assert!(team.store(&["ls", "--all"]).is_empty() && unfinished(team) == 0);

    // With no hash given, the answer says where the blob is. So does a later one.
    for blob in [&b""[..], b"small"] {
        let upload = Upload::create(a, blob.len(), None);
        for answer in [upload.patch(0, blob), upload.at(b).request("ann", "HEAD")] {
            let path = header(&answer.send().unwrap(), "content-location").to_owned();
            assert_eq!(path, format!("/blobs/{}/%C3%A9.mp4", hash(blob)));
        }
        assert_eq!(header(&fetch(&blob_url(b, blob)), "content-type"), "video/mp4");
        assert_eq!(status(as_user("ann", "DELETE", &blob_url(b, blob))), 204);
    }
}

fn two_writers(a: &Running, b: &Running) {
    let upload = Upload::create(a, 2000, None);
    let mut slow = upload.begin(2000, &[1; 1000]);
    assert_eq!(status(upload.at(b).patch(0, &[2; 1000])), 204);
    slow.write_all(&[1; 1000]).unwrap();
    let mut answer = [0; 12];
    slow.read_exact(&mut answer).unwrap();
    assert_eq!((&answer, status(upload.patch(1000, &[2; 1000]))), (b"HTTP/1.1 409", 204));
    assert_eq!(fetch(&blob_url(a, &[2; 2000])).status(), 200);

    let upload = Upload::create(a, 2 * MIB, None);
    let statuses = std::thread::scope(|scope| {
        let race = |(server, byte)| {
            let patch = upload.at(server).patch(0, &vec![byte; 2 * MIB]);
            scope.spawn(move || (status(patch), byte))
        };
        [(a, 3), (b, 4), (a, 5), (b, 6)].map(race).map(|writer| writer.join().unwrap())
    });
    let winners = Vec::from_iter(statuses.into_iter().filter(|(status, _)| *status != 409));
    let [(204, byte)] = winners[..] else { panic!("{statuses:?}") };
    assert_eq!(fetch(&blob_url(a, &vec![byte; 2 * MIB])).status(), 200);
}

/// An upload keeps the expiry that it was made with, so `gc` needs to be told none.
fn expiry(team: &Team, lasting: &Running) {
    let kept = Upload::create(lasting, 1000, None);
    assert_eq!(status(kept.patch(0, &[0; 10])), 204);
    assert!(team.program.fails(2, &["serve", "--upload-expiry", "4"]).contains("say the unit"));
    let hasty = team.serve(&["--upload-expiry", "4s"]);
    let abandoned = Upload::create(&hasty, 1000, None).at(lasting);
    drop(hasty);
    // A machine that is this slow has only less to clear.
    let added = if status(abandoned.patch(0, &[0; 500])) == 204 { 500 } else { 0 };
    eventually("it has expired", || abandoned.offset().is_none());
    assert_eq!((team.store(&["gc"])[0]["bytes"].clone(), unfinished(team)), (added.into(), 10));
    assert_eq!(status(kept.request("ann", "DELETE")), 204);
}

#[test]
fn tus_works_between_two_servers_of_a_folder() {
    between_two_servers(&Team::on_disk());
}

#[test]
#[ignore = "needs minio"]
fn tus_works_between_two_replicas_of_a_bucket() {
    between_two_servers(&Team::in_bucket(&S3::start()));
}

#[test]
fn a_server_clears_expired_uploads_by_itself() {
    let team = Team::on_disk();
    let server = team.serve(&["--upload-expiry", "1s"]);
    Upload::create(&server, 1000, None).patch(0, &[0; 500]).send().unwrap();
    let folder = team.program.path("s/uploads");
    eventually("it is gone", || folder.is_dir() && files_under(&folder).is_empty());
}

#[test]
fn a_push_whose_connections_are_cut_sends_little_twice() {
    let (team, blob) = (Team::on_disk(), data(40 * MIB));
    team.program.write("file", &blob);
    let server = team.serve(&[]);
    let link = cutting(&server, 5 * MIB);
    team.push("ann", "file", &link.origin());
    // A stale offset can cost one more connection.
    assert!(link.carried() < 51 * MIB as u64, "{}", link.carried());
    assert!(fetch(&blob_url(&server, &blob)).bytes().unwrap() == blob);
}

#[test]
fn a_push_goes_on_after_the_server_was_killed_and_after_it_was_itself() {
    let (team, blob) = (Team::on_disk(), data(24 * MIB));
    team.program.write("file", &blob);
    let port = free_port().to_string();
    let mut server = team.serve(&["--listen", &port]);
    let flags = ["--token-file", "ann", "--limit-rate", "2M", "--retries", "9"];
    let mut push = team.command(&["push", "file", &server.url]);
    let mut push = push.args(flags).stderr(Stdio::null()).spawn().unwrap();
    let saved = || {
        let files = files_under(&team.program.path("s/uploads"));
        files.iter().filter_map(|it| Some(it.metadata().ok()?.len())).max().unwrap_or(0)
    };
    eventually("some has arrived", || saved() > MIB as u64);
    drop(server);
    let before = saved();
    server = team.serve(&["--listen", &port]);
    eventually("more has arrived", || saved() > before + MIB as u64);
    push.kill().and_then(|()| push.wait()).unwrap();

    let (link, before) = (cutting(&server, usize::MAX), saved());
    team.push("ann", "file", &link.origin());
    assert!(link.carried() < blob.len() as u64 - before + 10_000, "{before} {}", link.carried());
    assert!(fetch(&blob_url(&server, &blob)).bytes().unwrap() == blob);
}

#[test]
fn pushes_of_one_file_all_succeed_at_once_and_over_a_rotten_start() {
    let (team, blob) = (Team::on_disk(), data(12 * MIB));
    team.program.write("file", &blob);
    let server = team.serve(&[]);
    let link = cutting(&server, MIB);
    team.program
        .fails(4, &["push", "file", &link.origin(), "--token-file", "ann", "--retries", "0"]);
    eventually("some has arrived", || unfinished(&team) > MIB / 2);
    let files = files_under(&team.program.path("s/uploads"));
    let start = files.iter().find(|path| path.extension().is_none()).unwrap();
    std::fs::File::options().write(true).open(start).unwrap().write_all(b"rot").unwrap();
    std::thread::scope(|scope| {
        for user in ["ann", "ann", "ann", "bob"] {
            scope.spawn(|| team.push(user, "file", &server.url));
        }
    });
    assert!(fetch(&blob_url(&server, &blob)).bytes().unwrap() == blob);
}

#[test]
#[ignore = "needs nginx"]
fn a_push_gets_through_a_proxy_that_limits_the_size_of_a_request() {
    let team = Team::on_disk();
    let server = team.serve(&[]);
    let proxy = Nginx::start(|port| {
        format!("server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {}; }} }}", server.url)
    });
    for blob in [data(3 * MIB), data(9 * MIB)] {
        team.program.write("file", &blob);
        assert!(fetch(&team.push("ann", "file", &proxy.origin)).bytes().unwrap() == blob);
    }
}

/// Uploads `file` to an endpoint, or to an upload's URL, and prints that and how it ended.
const TUS_CLIENT: &str = r#"
const [hash, endpoint, uploadUrl] = process.argv.slice(1);
const upload = new (require("tus-js-client").Upload)(require("fs").createReadStream("file"), {
    endpoint, uploadUrl, retryDelays: null,
    headers: { authorization: "Bearer ann-secret" },
    metadata: { hash, filename: "file.bin" },
    onError: () => console.log("cut", upload.url),
    onSuccess: () => console.log("done", upload.url),
});
upload.start();
"#;

#[test]
#[ignore = "needs minio, node and tus-js-client"]
fn the_stock_client_resumes_on_another_server_of_a_folder_or_a_bucket() {
    let tools = std::env::var("BAOSTREAM_CI_TOOLS").unwrap_or("/opt/baostream-ci".into());
    let (s3, blob) = (S3::start(), data(30 * MIB));
    for team in [Team::on_disk(), Team::in_bucket(&s3)] {
        team.program.write("file", &blob);
        let upload = |link: &Relay, path: Option<&str>| {
            let (hash, endpoint) = (hash(&blob).to_hex(), link.origin() + "/uploads");
            let mut node = team.program.other("node", &["-e", TUS_CLIENT, &hash, &endpoint]);
            node.args(path.map(|path| link.origin() + path));
            let output =
                node.env("NODE_PATH", format!("{tools}/tus/node_modules")).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8(output.stdout).unwrap().trim().replace(&link.origin(), "")
        };
        let [a, b] = [(); 2].map(|()| team.serve(&[]));
        let said = upload(&cutting(&a, 20 * MIB), None);
        let path = said.strip_prefix("cut ").unwrap();
        let seen = Upload { server: &b, path: path.into() };
        eventually("it is saved", || seen.offset() > Some(19 * MIB));
        drop(a);
        let link = cutting(&b, usize::MAX);
        assert_eq!(upload(&link, Some(path)), format!("done {path}"));
        assert!(link.carried() < 12 * MIB as u64);
        assert!(fetch(&blob_url(&b, &blob)).bytes().unwrap() == blob);

        assert_eq!(status(as_user("ann", "DELETE", &blob_url(&b, &blob))), 204);
        assert!(upload(&link, Some(path)).starts_with("done"));
        assert!(fetch(&blob_url(&b, &blob)).bytes().unwrap() == blob);
    }
}

#[test]
fn a_finished_upload_is_gone_once_its_hold_is() {
    let (team, blob) = (Team::on_disk(), data(1000));
    let server = team.serve(&[]);
    team.program.write("file", &blob);
    team.push("bob", "file", &server.url);
    let upload = Upload::create(&server, blob.len(), Some(&blob));
    assert_eq!((status(upload.patch(0, &blob)), upload.offset()), (204, Some(1000)));
    assert_eq!(status(as_user("ann", "DELETE", &blob_url(&server, &blob))), 204);
    assert_eq!((status(upload.patch(1000, b"")), upload.offset()), (404, None));
}
