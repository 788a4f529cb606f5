//! A mount whose mirrors, cache or process fail.

use super::*;
use baostream_harness::{Response, hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const EIO: Option<i32> = Some(5);

/// A host for `site` that answers through `bend` while the switch is on.
fn switched(program: &Program, bend: fn(Response) -> Response) -> (Host, Arc<AtomicBool>) {
    let root = program.path("site");
    let switch = Arc::new(AtomicBool::new(false));
    let is_on = switch.clone();
    let host = Host::start(move |request| {
        let response = match fs::read(root.join(&request.path()[1..])) {
            Ok(bytes) => Response::file(request, &bytes),
            Err(_) => Response::new(404, ""),
        };
        if is_on.load(SeqCst) { bend(response) } else { response }
    });
    (host, switch)
}

#[test]
#[ignore = "needs FUSE"]
fn tampering_is_an_error_that_names_the_path_and_the_mirror() {
    let program = baostream!();
    let folder = publish(&program);
    let honest = program.serve(&["data"]);
    for len in [70_000, 5 * MIB + 3] {
        program.write(format!("site/blobs/{}", hash(&data(len))), flipped(&data(len), 60_000));
    }
    let host = Host::site(program.path("site"), |_, _| {});
    let url = url_of(&host, &folder);
    let mounted = Mounted::start(&program, &url, &[]);
    for path in ["mnt/a.b", "mnt/large"] {
        assert_eq!(fs::read(program.path(path)).unwrap_err().raw_os_error(), EIO);
    }
    assert_eq!(program.read("mnt/a b/é#?.txt"), b"odd");
    let log = mounted.stop();
    for path in ["\"a.b\"", "\"large\""] {
        assert!(log.lines().any(|it| it.contains(path) && it.contains(&host.origin())), "{log}");
    }
    let _mounted = Mounted::start(&program, &url, &[&format!("{}/", honest.origin())]);
    shell(&program, "diff -r data mnt");
}

#[test]
#[ignore = "needs FUSE"]
fn reads_fail_while_the_mirror_is_down_or_lacks_the_file_and_come_back_with_it() {
    let bends: [fn(Response) -> Response; 2] =
        [|_| Response::new(503, ""), |_| Response::new(404, "")];
    for bend in bends {
        let program = baostream!();
        let hash = publish(&program);
        let (host, is_down) = switched(&program, bend);
        let _mounted = Mounted::start(&program, &url_of(&host, &hash), &["--retries", "1"]);
        is_down.store(true, SeqCst);
        for path in ["mnt/a.b", "mnt/large"] {
            assert_eq!(fs::read(program.path(path)).unwrap_err().raw_os_error(), EIO);
        }
        is_down.store(false, SeqCst);
        shell(&program, "diff -r data mnt");
    }
}

#[test]
#[ignore = "needs FUSE and python3"]
fn a_blocked_read_can_be_interrupted_and_holds_up_no_other() {
    let program = baostream!();
    let hash = publish(&program);
    let (host, is_stalled) = switched(&program, |it| Response { stall_after: Some(0), ..it });
    let url = url_of(&host, &hash);
    program.ok(&["get", "-r", &url, "-o", "copy", "--exclude", "large", "--store", "cache"]);
    let mounted = Mounted::start(&program, &url, &["--timeout", "1h", "--store", "cache"]);
    is_stalled.store(true, SeqCst);
    // This catches SIGINT, so the kernel does not end its wait. It says so itself, since a
    // background job starts with that signal ignored.
    let catching = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); \
                    open('mnt/large', 'rb').read()";
    for (name, reader) in
        [("KILL", &["cat", "mnt/large"][..]), ("INT", &["python3", "-c", catching])]
    {
        let mut command = program.other(reader[0], &reader[1..]);
        let mut reader = command.stderr(std::process::Stdio::null()).spawn().unwrap();
        let process = Path::new("/proc").join(reader.id().to_string());
        eventually("it waits for a page", || {
            let open = fs::read_dir(process.join("fd")).unwrap().flatten();
            open.flat_map(|it| fs::read_link(it.path())).any(|path| path.ends_with("mnt/large"))
                && fs::read_to_string(process.join("wchan")).unwrap().contains("wait")
        });
        assert_eq!(shell(&program, "mnt/bin/tool"), "ran\n");
        signal(name, &reader);
        eventually("it has ended", || reader.try_wait().unwrap().is_some());
    }
    mounted.stop();
}

#[test]
#[ignore = "needs FUSE"]
fn the_same_command_mounts_over_a_dead_mount_and_rot_in_the_cache_is_fetched_again() {
    let program = baostream!();
    let host = Host::site(program.path("site"), |_, _| {});
    let url = url_of(&host, &publish(&program));
    program.ok(&["get", &url, "-o", "copy", "--store", "cache"]);
    let mut first = Mounted::start(&program, &url, &["--store", "cache"]);
    shell(&program, "diff -r data mnt");
    first.0.child.kill().unwrap();
    first.0.child.wait().unwrap();
    for len in [70_000, 5 * MIB + 3] {
        program.write(format!("cache/blobs/{}", hash(&data(len))), flipped(&data(len), 60_000));
    }
    let before = host.sent();
    let second = Mounted::start(&program, &url, &["--store", "cache"]);
    shell(&program, "diff -r data mnt");
    second.stop();
    assert!((70_000..MIB as u64).contains(&(host.sent() - before)));
    program.ok(&words("store verify --store cache"));
}

#[test]
#[ignore = "needs root and FUSE"]
fn a_full_cache_disk_or_a_tiny_quota_fails_no_read() {
    let program = baostream!();
    let host = Host::site(program.path("site"), |_, _| {});
    let url = url_of(&host, &publish(&program));
    let mounted = Mounted::start(&program, &url, &["--quota", "1M"]);
    shell(&program, "diff -r data mnt");
    mounted.stop();
    let _disk = crate::mounts::Mount::small(&program, "disk", 4 * MIB);
    for _ in 0..2 {
        let mounted = Mounted::start(&program, &url, &["--store", "disk/cache"]);
        shell(&program, "cat /dev/zero >>disk/filler 2>&1 || diff -r data mnt");
        mounted.stop();
    }
}
