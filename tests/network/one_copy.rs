//! What all the commands that move a folder have in common, since they are one copy.

use crate::feeds::{Job, words};
use crate::folder_updates::{get, holding, lacking, out};
use crate::trees::{Tree, is_for};
use crate::uploads::writable;
use crate::*;
use baostream_harness::{Host, Relay, Response, hash, s3::S3};
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

fn small_files(count: usize) -> Tree {
    Tree::of(&String::from_iter((0..count).map(|n| format!("d{}/{n}=text{n} ", n % 7))))
}

/// The requests that `server` has answered, once the log has caught up with them.
fn requests_to(server: &Running) -> usize {
    let mark = format!("/mark-{}", server.log().len());
    fetch(&format!("{}{mark}", server.origin()));
    eventually("the log has caught up", || server.log().contains(&mark));
    server.log().lines().filter(|line| line.contains("method=") && !line.contains("/mark-")).count()
}

#[test]
fn a_pull_of_many_small_files_takes_as_few_requests_as_a_get() {
    let program = baostream!();
    small_files(1000).write(&program.path("in"));
    let server = program.serve(&["in"]);
    program.ok(&["get", &server.url, "-o", "out"]);
    let of_get = requests_to(&server);
    let top = program.text(&["store", "pull", &server.url]);
    let of_pull = requests_to(&server) - of_get;
    assert!(of_pull <= of_get + 1 && of_pull < 12, "{of_pull} and {of_get}: {}", server.log());
    program.ok(&["store", "export", top.trim(), "exported"]);
    assert_eq!(Tree::read(&program.path("exported")), small_files(1000));
}

#[test]
fn a_pull_of_everything_takes_small_files_in_batches() {
    let program = baostream!();
    let names = Vec::from_iter((0..100).map(|n| n.to_string()));
    names.iter().for_each(|name| program.write(name, name));
    program.ok(&words(&format!("store add --store s {}", names.join(" "))));
    let server = program.serve(&["--store", "s"]);
    let pulled = json(&program.ok(&["store", "pull", &server.origin(), "--all", "--json"]));
    assert_eq!(pulled["fetched"], 100);
    let for_packs = |log: String| log.lines().filter(|line| line.contains(".pack")).count();
    assert!(requests_to(&server) - for_packs(server.log()) < 8, "{}", server.log());
}

#[test]
#[ignore = "needs minio"]
fn a_second_export_from_a_bucket_fetches_no_file() {
    let (program, s3) = (baostream!(), S3::start());
    let store = s3.make_bucket("store");
    let tree = small_files(20).with("large", data(3 * MIB));
    tree.write(&program.path("in"));
    let relay = Relay::new(&s3.origin, Duration::ZERO, u64::MAX);
    let run = |line: &str| {
        let mut command = program.command(&words(&format!("store {line} --store {store}")));
        assert!(command.envs(S3::env_at(&relay.origin())).status().unwrap().success(), "{line}");
    };
    run("add in --name in");
    run("export in out");
    let before = relay.carried();
    run("export in out");
    assert!(relay.carried() - before < 20_000, "{}", relay.carried() - before);
    assert_eq!(out(&program), tree);
}

#[test]
#[ignore = "needs strace"]
fn an_update_pack_has_the_old_folder_read_once() {
    let old = small_files(30).with("same", data(2 * MIB));
    let new = old.clone().with("d0/0", b"changed".to_vec());
    let program = holding(&old);
    old.write(&program.path("old"));
    new.write(&program.path("new"));
    let top = &program.text(&words("publish new --out site --from old"))[..64];
    let host = Host::site(program.path("site"), |_, _| {});
    let line = format!(
        "-f -y -o trace -e trace=read,pread64 {} get -r {}/blobs/{top} -o out --json",
        env!("CARGO_BIN_EXE_baostream"),
        host.origin()
    );
    let output = program.other("strace", &words(&line)).output().expect("strace is installed");
    assert!(json(&output.stdout)["mirrors"][0]["unpacked"].as_u64() > Some(0), "{output:?}");
    assert_eq!(out(&program), new);

    // With several threads, a call's name and its result may stand on different lines.
    let trace = String::from_utf8_lossy(&program.read("trace")).into_owned();
    let results = trace.lines().filter_map(|line| line.rsplit_once(" = ")?.1.parse::<usize>().ok());
    let read: usize = results.sum();
    assert!((2 * MIB..3 * MIB).contains(&read), "{read} bytes were read");
}

#[test]
fn a_push_repairs_what_has_rotted_on_the_server() {
    let (program, server) = writable(&[]);
    let blobs = [data(MIB), data(3 * MIB), data(9 * MIB)];
    program.write("in/small", &blobs[0]);
    program.write("in/large", &blobs[1]);
    program.write("file", &blobs[2]);
    let push = |path: &str| {
        let line = format!("push {path} {} --token-file token --json", server.origin());
        json(&program.ok(&words(&line)))["sent"].as_u64().unwrap()
    };
    assert_eq!([push("in"), push("file")], [3, 1]);
    for blob in &blobs {
        program.write(format!("s/blobs/{}", hash(blob)), flipped(blob, 900_000));
    }
    assert_eq!([push("in"), push("file")], [2, 1]);
    program.ok(&words("store verify --store s"));
    assert_eq!([push("in"), push("file")], [0, 0]);
}

#[test]
#[ignore = "needs minio"]
fn a_publish_repairs_what_has_rotted_in_a_bucket() {
    let (program, s3) = (baostream!(), S3::start());
    let site = s3.make_bucket("site");
    let blobs = [data(100), data(3 * MIB)];
    program.write("in/small", &blobs[0]);
    program.write("in/large", &blobs[1]);
    let publish = || {
        let mut command = program.command(&["publish", "in", "--out", &site]);
        assert!(command.envs(s3.env()).status().unwrap().success());
    };
    publish();
    let keys = [
        format!("site/blobs/{}", hash(&blobs[0])),
        format!("site/blobs/{}", hash(&blobs[1])),
        format!("site/blobs/{}.obao", hash(&blobs[1])),
    ];
    for key in keys {
        let right = s3.request("GET", &key, b"");
        s3.request("PUT", &key, &flipped(&right, 50));
        publish();
        assert!(s3.request("GET", &key, b"") == right, "{key}");
    }
}

/// Starts `first` on one release, and `second` on another while that is under way.
fn overlap(program: &Program, command: impl Fn(&[&str]) -> Command) {
    let release = |name: &str| Tree::of(&format!("a={name}a b={name}b only-{name}=1"));
    let is_held = Arc::new(AtomicBool::new(true));
    let holds = is_held.clone();
    let first = release("one").hosted_with(move |request, response| {
        if is_for(request, "oneb") {
            eventually("the second run has started", || !holds.load(SeqCst));
        }
        response
    });
    let second = release("two").hosted();
    let mut one = command(&get(&first, "--delete")).spawn().unwrap();
    eventually("the first run fetches", || first.requests_for("oneb") > 0);
    let log = fs::File::create(program.path("log")).unwrap();
    let mut two = command(&get(&second, "--delete")).stderr(log).spawn().unwrap();
    eventually("the second run waits", || {
        String::from_utf8_lossy(&program.read("log")).contains("another run")
    });
    is_held.store(false, SeqCst);
    assert!(one.wait().unwrap().success() && two.wait().unwrap().success());
    assert_eq!(out(program), release("two"));
}

#[test]
fn a_run_waits_for_another_that_writes_the_same_folder() {
    let program = baostream!();
    overlap(&program, |args| program.command(args));
}

fn without_locks(program: &Program, args: &[&str]) -> Command {
    let strace = words("-f -o /dev/null -e trace=flock -e inject=flock:error=ENOSYS");
    let mut command = program.other("strace", &strace);
    command.arg(env!("CARGO_BIN_EXE_baostream")).args(args);
    command
}

#[test]
#[ignore = "needs strace"]
fn a_run_waits_for_another_where_the_file_system_has_no_locks() {
    let program = baostream!();
    overlap(&program, |args| without_locks(&program, args));
}

#[test]
#[ignore = "needs strace"]
fn two_downloads_to_one_name_do_not_mix_where_the_file_system_has_no_locks() {
    let program = baostream!();
    let blobs = [data(4 * MIB), data(4 * MIB + 1)];
    let hosts = blobs.each_ref().map(|blob| Host::honest(blob));
    let start = |index: usize| {
        let (url, hash) = (hosts[index].url(), hash(&blobs[index]));
        let line = format!("get {url} --hash {hash} -f -o out/file --limit-rate 4M");
        without_locks(&program, &words(&line)).stderr(Stdio::null()).spawn().unwrap()
    };
    fs::create_dir(program.path("out")).unwrap();
    let succeeded = [start(0), start(1)].map(|mut child| child.wait().unwrap().success());
    let written = program.read("out/file");
    assert!((0..2).any(|index| succeeded[index] && written == blobs[index]), "{succeeded:?}");
}

#[test]
fn a_subfolder_that_becomes_a_link_meanwhile_leads_nothing_outside() {
    let outside = Tree::of("kept=mine replaced=mine stray=mine");
    for flags in ["--delete", "--delete --delay-updates"] {
        let program = holding(&Tree::of("sub/replaced=old sub/stray=old"));
        outside.write(&program.path("outside"));
        let (sub, moved) = (program.path("out/sub"), program.path("out/moved"));
        let new = Tree::of("sub/replaced=new sub/added=more sub/empty/ sub/link>added");
        let site = new.hosted_with(move |request, response| {
            if is_for(request, "new") && fs::rename(&sub, &moved).is_ok() {
                symlink("../outside", &sub).unwrap();
            }
            response
        });
        program.fails(1, &get(&site, flags));
        assert_eq!(Tree::read(&program.path("outside")), outside, "{flags}");
    }
}

/// A proxy that answers `status` for `route`, and passes other requests without a body on.
fn refusing(server: &Running, route: &'static str, status: u16) -> Host {
    let origin = server.origin();
    Host::start(move |asked| {
        if asked.path() == route {
            return Response::new(status, "refused");
        }
        let passed = request(&asked.method, &format!("{origin}{}", asked.target));
        let answer = passed.header("accept", "application/json").send().unwrap();
        Response::new(answer.status().as_u16(), answer.bytes().unwrap())
    })
}

#[test]
fn a_backup_fails_if_a_proxy_hides_the_names_or_the_feeds() {
    let program = baostream!();
    program.write("notes", "one");
    program.ok(&words("store add notes --name notes --store s"));
    let server = program.serve(&["--store", "s"]);
    for route in ["/names", "/feeds"] {
        let proxy = refusing(&server, route, 404);
        let output = program.run(&["store", "pull", &proxy.origin(), "--all"]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains("404"), "{route}: {message}");
    }
}

#[test]
fn a_push_fails_if_a_proxy_refuses_the_batch_routes() {
    let (program, server) = writable(&[]);
    small_files(3).write(&program.path("in"));
    for status in [403, 404, 405] {
        let proxy = refusing(&server, "/batch/keep", status);
        let output = program.run(&["push", "in", &proxy.origin(), "--token-file", "token"]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(&status.to_string()), "{message}");
    }
    assert_eq!(program.text(&words("store ls --all --store s")), "");
}

#[test]
fn holes_stay_holes_when_a_sparse_image_is_updated() {
    let program = baostream!();
    let image = |path: &str, last: u8| {
        program.write(path, "");
        let file = fs::File::options().write(true).open(program.path(path)).unwrap();
        file.set_len(32 * MIB as u64).unwrap();
        file.write_all_at(&[1, last], 16 * MIB as u64).unwrap();
    };
    image("in/image", 2);
    let server = program.serve(&["in"]);
    program.ok(&words("store add in --name in"));
    for line in [
        format!("get -r {} -o out", server.url),
        format!(
            "get {}/blobs/{} -f -o out/image",
            server.origin(),
            hash(&program.read("in/image"))
        ),
        "store export in out".to_owned(),
    ] {
        image("out/image", 1);
        program.ok(&words(&line));
        assert!(program.read("out/image") == program.read("in/image"), "{line}");
        let on_disk = program.path("out/image").metadata().unwrap().blocks() * 512;
        assert!(on_disk < 2 * MIB as u64, "{line}: {on_disk} bytes on disk");
    }
}

#[test]
fn a_sparse_image_that_a_release_renames_is_copied_with_its_holes() {
    let program = baostream!();
    program.write("out/old", "");
    let file = fs::File::options().write(true).open(program.path("out/old")).unwrap();
    file.write_all_at(b"the end", 8 * MIB as u64).unwrap();
    let image = program.read("out/old");
    let site = Tree::default().with("new", image.clone()).hosted();
    program.ok(&["get", "-r", &site.url, "-o", "out"]);
    assert!(program.read("out/new") == image && site.requests_for(&image) == 0);
    assert!(program.path("out/new").metadata().unwrap().blocks() * 512 < 2 * MIB as u64);
}

#[test]
fn a_run_that_was_killed_does_not_keep_the_next_one_waiting() {
    let (program, tree) = (baostream!(), Tree::default().with("large", data(4 * MIB)));
    let site = tree.hosted();
    let killed = Job::start(&program, &get(&site, "--limit-rate 500k").join(" "));
    eventually("it fetches", || site.requests_for(data(4 * MIB)) > 0);
    drop(killed);
    assert!(!program.fails(0, &get(&site, "")).contains("another run"));
    assert_eq!(out(&program), tree);
}

#[test]
fn two_pulls_of_one_large_file_into_one_store_both_succeed() {
    let (program, server, blob) = served(9 * MIB, &[]);
    program.ok(&words("store add --store s -"));
    let line = format!("store pull {} --store s --limit-rate 8M", server.url);
    for mut pull in [Job::start(&program, &line), Job::start(&program, &line)] {
        pull.ends(0);
    }
    assert!(program.ok(&["store", "cat", &hash(&blob).to_hex(), "--store", "s"]) == blob);
}

#[test]
fn a_pull_names_the_file_that_no_mirror_has() {
    let site = lacking(&Tree::of("here=1 sub/gone=lost"), "lost");
    let message = baostream!().fails(4, &["store", "pull", &site.url]);
    assert!(message.contains("sub/gone"), "{message}");
}

#[test]
fn every_path_of_a_directory_of_many_pages_is_found_also_through_links() {
    let mut tree = small_files(3000);
    tree.0.extend(Tree::of("a.link>d6 d3/empty/ z>d0/0").0);
    let program = baostream!();
    tree.write(&program.path("in"));
    let top = program.text(&words("hash -r in"))[..64].to_owned();
    let server = program.serve(&["in", "--max-memory", "32M"]);
    let url = |path: &str| format!("{}/dirs/{top}/{path}", server.origin());
    let text = |path: &str| fetch(&url(path)).text().unwrap();
    for n in (0..3000).step_by(13) {
        assert_eq!(text(&format!("d{}/{n}", n % 7)), format!("text{n}"));
    }
    assert_eq!([text("a.link/2995"), text("z")], ["text2995", "text0"]);
    for absent in ["0", "d3/4", "d3", "zz"] {
        assert_eq!(fetch(&url(absent)).status(), 404, "{absent}");
    }
    let page =
        |path: &str| request("GET", &url(path)).header("accept", "text/html").send().unwrap();
    assert_eq!(page("a.link/").url().as_str(), url("d6/"));
    assert_eq!([page("d3/empty/").status(), page("d7/").status()], [200, 404]);
}
