//! What programs see in a mount.

use super::*;
use std::io::Read;

#[test]
#[ignore = "needs FUSE"]
fn a_directory_a_server_and_a_pin_show_the_same_tree_as_their_source() {
    let program = baostream!();
    let hash = publish(&program);
    let host = Host::site(program.path("site"), |_, _| {});
    let server = program.serve(&["data"]);
    program.ok(&["publish", "data"]);
    for (index, url) in [&url_of(&host, &hash), &server.url, "data.pin"].into_iter().enumerate() {
        let mounted = Mounted::start(&program, url, &["--store", &format!("cache-{index}")]);
        let script =
            "diff -r --no-dereference data mnt; ! touch mnt/new; ! test -e mnt/none; mnt/bin/tool";
        assert_eq!(shell(&program, script), "ran\n");
        assert_eq!(program.text(&words("hash -r --no-names mnt")).trim(), hash);
        assert!(program.fails(1, &["mount", url, "mnt"]).contains("is mounted"));
        assert_eq!(mounted.stop(), "");
    }
    for (url, file) in [("data.pin/a b", "mnt/é#?.txt"), ("data.pin/a b/é#?.txt", "mnt/é#?.txt")]
    {
        let _mounted = Mounted::start(&program, url, &[]);
        assert_eq!(files_under(&program.path("mnt")), [program.path(file)]);
        assert_eq!(program.read(file), b"odd");
    }
}

#[test]
#[ignore = "needs FUSE"]
fn mounting_again_fetches_nothing_and_works_offline() {
    let program = baostream!();
    let host = Host::site(program.path("site"), |_, _| {});
    let url = url_of(&host, &publish(&program));
    let mut asked = None;
    for flags in [&["--record", "trace"][..], &["--prefetch", "trace"], &["--offline"]] {
        let mounted = Mounted::start(&program, &url, flags);
        shell(&program, "diff -r data mnt");
        mounted.stop();
        assert_eq!(*asked.get_or_insert(host.requests().len()), host.requests().len());
    }
    Mounted::start(&program, &url, &["--record", "trace"]).stop();
    let trace = String::from_utf8(program.read("trace")).unwrap();
    // The kernel's reads ahead may arrive out of order, and then take several lines.
    let reads = trace.lines().map(|line| json(line.as_bytes())).filter(|it| it["path"] == "large");
    let read: baostream_encoding::Ranges =
        reads.map(|it| it["start"].as_u64().unwrap()..it["end"].as_u64().unwrap()).collect();
    assert_eq!(read, (0..5 * MIB as u64 + 3).into(), "{trace}");
    assert!(program.path("user-cache/baostream/store/baostream.db").exists());
}

#[test]
#[ignore = "needs FUSE"]
fn a_followed_tree_changes_in_one_step_and_an_open_file_keeps_its_bytes() {
    let program = with_keys(baostream!());
    let release = |version: u8| {
        fs::remove_dir_all(program.path("app")).ok();
        for name in ["app/sub/a", "app/sub/b"] {
            program.write(name, [version]);
        }
        program.write("app/large", [data(3 * MIB), vec![version]].concat());
        program.write(format!("app/only-{version}"), "");
        program.ok(&words("publish app --out site --feed f --identity key"));
    };
    release(1);
    let host = Host::site(program.path("site"), |_, _| {});
    let url = format!("{}/feeds/f", host.origin());
    let mounted = Mounted::start(&program, &url, &["--signer", "key.pub", "--follow"]);
    let mut open = fs::File::open(program.path("mnt/large")).unwrap();
    assert!(!program.path("mnt/only-2").exists());
    release(2);
    eventually("the tree has changed", || {
        let versions = ["a", "b", "a", "b"].map(|name| program.read(format!("mnt/sub/{name}"))[0]);
        assert!(versions.is_sorted(), "{versions:?}");
        versions[0] == 2
    });
    shell(&program, "diff -r app mnt");
    let mut bytes = Vec::new();
    open.read_to_end(&mut bytes).unwrap();
    assert!(bytes == [data(3 * MIB), vec![1]].concat());
    mounted.stop();
}

#[test]
#[ignore = "needs FUSE"]
fn a_link_that_leads_out_is_followed_only_when_asked() {
    let program = baostream!();
    program.write("secret", "mine");
    shell(&program, "mkdir data; ln -s ../secret data/up; ln -s up data/through");
    let hash = program.text(&words("publish data --archive --out site"));
    let host = Host::site(program.path("site"), |_, _| {});
    let url = url_of(&host, &hash[..64]);
    let mounted = Mounted::start(&program, &url, &[]);
    for link in ["mnt/up", "mnt/through"] {
        assert_eq!(fs::read(program.path(link)).unwrap_err().raw_os_error(), Some(5));
    }
    assert!(mounted.stop().contains("--unsafe-links"));
    let _mounted = Mounted::start(&program, &url, &["--unsafe-links"]);
    assert_eq!(program.read("mnt/through"), b"mine");
}

/// The test has a device node of its own, which is open to all as it is on most systems.
#[test]
#[ignore = "needs root, FUSE and fusermount3"]
fn an_ordinary_user_mounts_and_mounts_again_after_a_kill() {
    let program = baostream!();
    let host = Host::site(program.path("site"), |_, _| {});
    let url = url_of(&host, &publish(&program));
    crate::users::unprivileged(&program, &[]);
    let as_user = format!(
        "mkfifo ready
         for signal in KILL TERM; do
           ./baostream mount {url} mnt >ready & read -r _ <ready
           diff -r data mnt; kill -$signal $!; wait $! || test $signal = KILL
         done
         ls mnt"
    );
    program.write("as-user", as_user);
    let as_root = "mkdir dev; mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229
                   mount --bind dev/fuse /dev/fuse
                   setpriv --reuid=65534 --regid=65534 --clear-groups sh -e as-user";
    program.write("as-root", as_root);
    assert_eq!(shell(&program, "unshare --mount sh -e as-root"), "");
}
