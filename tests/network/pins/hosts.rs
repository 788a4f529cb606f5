//! Pins with real hosts and tools.

use super::*;
use baostream_harness::Nginx;
use baostream_harness::s3::S3;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

#[test]
#[ignore = "needs nginx and git"]
fn odd_names_work_on_nginx_with_a_pin_that_has_been_through_git() {
    let program = baostream!();
    write_folder(&program);
    let nginx = Nginx::serving(&program.path("www"), "");
    let hash = program.text(&["pin", "--names", "names", &format!("{}/data/", nginx.origin)]);
    let pin = program.read("data.pin");
    let script = "git init -q . && git config core.autocrlf true && echo '* text=auto' >.gitattributes \
                  && git add data.pin && rm data.pin && git checkout data.pin";
    assert!(program.other("sh", &["-c", script]).output().unwrap().status.success());
    assert!(program.read("data.pin") == pin);
    program.ok(&["get", "data.pin"]);
    assert_eq!(folder_hash(&program, "data"), hash[..64]);
}

#[test]
#[ignore = "needs minio and curl"]
fn a_private_buckets_prefix_is_pinned_and_only_new_objects_are_read_again() {
    let program = baostream!();
    let s3 = S3::start();
    let prefix = format!("{}/my data/", s3.make_bucket("private"));
    let put = |key: &str, bytes: &[u8]| {
        let escape =
            |part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string().replace("%2E", ".");
        let key = Vec::from_iter(key.split('/').map(escape)).join("/");
        s3.request("PUT", &format!("private/{key}"), bytes);
    };
    write_folder(&program);
    for name in NAMES {
        put(&format!("my data/{name}"), &program.read(format!("www/data/{name}")));
    }
    put("my data/folder/", b"");
    put("my data2/other", b"other");
    let run = |args: &[&str]| {
        let output = program.command(args).envs(s3.env()).output().unwrap();
        assert!(output.status.success(), "{args:?}: {}", errors(&output));
        output.stdout
    };
    let report = json(&run(&["pin", &prefix, "--json"]));
    assert_eq!(report["hash"], folder_hash(&program, "www/data"));
    run(&["get", "my data.pin", "-o", "copy"]);
    assert_eq!(report["hash"], folder_hash(&program, "copy"));
    run(&["audit", "my data.pin", "--all"]);

    put("my data/new", b"new");
    let report = json(&run(&["pin", &prefix, "--json"]));
    assert_eq!([&report["files"], &report["read"]], [NAMES.len() + 1, 1]);
}
