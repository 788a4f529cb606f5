//! Pins: making them, reading through them, and auditing with them.

mod audits;
mod hosts;
mod making;
mod reading;
mod strangers;

use crate::*;
use baostream_harness::{Host, Request, Response, hash};
use std::process::Output;

/// Names that URLs, shells and buckets each read in their own way.
const NAMES: [&str; 6] = ["a b.bin", "c#d.bin", "100%25.bin", "e+f.bin", "été/日本語.bin", LARGE];
/// The largest of those files. Windows allows no `?` in a name.
const LARGE: &str = if cfg!(unix) { "q?x.bin" } else { "q#x.bin" };
const LARGE_IN_URL: &str = if cfg!(unix) { "q%3Fx.bin" } else { "q%23x.bin" };

/// A host for the program's folder `www`, with an ETag as a bucket has.
fn www(program: &Program) -> Host {
    www_with(program, |_, response| response)
}

fn www_with(
    program: &Program,
    bend: impl Fn(&Request, Response) -> Response + Send + Sync + 'static,
) -> Host {
    let root = program.path("www");
    Host::start(move |request| {
        let path = percent_encoding::percent_decode_str(&request.path()[1..]).decode_utf8_lossy();
        let response = match std::fs::read(root.join(&*path)) {
            Ok(bytes) => Response::file(request, &bytes).header("ETag", hash(&bytes)),
            Err(_) => Response::new(404, ""),
        };
        bend(request, response)
    })
}

/// `www/file.bin` of `len` bytes on a host, and its pin `file.pin`.
fn pinned_file(len: usize) -> (Program, Host, Vec<u8>) {
    let program = baostream!();
    let blob = data(len);
    program.write("www/file.bin", &blob);
    let host = www(&program);
    program.ok(&["pin", &host.url(), "-o", "file.pin"]);
    (program, host, blob)
}

/// Files with odd names and of many sizes in `www/data`, listed in `names`.
fn write_folder(program: &Program) {
    for (name, len) in NAMES.iter().zip([0, 1, 16_384, 16_385, 300_000, 2 * MIB + 5]) {
        program.write(format!("www/data/{name}"), data(len));
    }
    program.write("names", NAMES.join("\n"));
}

/// That folder on a host, its pin `data.pin`, and its hash.
fn pinned_folder() -> (Program, Host, String) {
    let program = baostream!();
    write_folder(&program);
    let host = www(&program);
    let printed = program.text(&["pin", "--names", "names", &format!("{}/data/", host.origin())]);
    (program, host, printed[..64].to_owned())
}

fn folder_hash(program: &Program, path: &str) -> String {
    program.text(&["hash", "-r", "--no-names", path]).trim().to_owned()
}

/// The paths that `host` was sent a GET for, after its first `skipped` requests.
fn fetched(host: &Host, skipped: usize) -> Vec<String> {
    let requests = host.requests().into_iter().skip(skipped);
    let mut paths = Vec::from_iter(requests.filter(|it| it.method == "GET").map(|it| it.target));
    paths.sort();
    paths.dedup();
    paths
}

fn errors(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}
