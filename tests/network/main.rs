//! The commands that use the network, run as a user would against real servers and
//! misbehaving mirrors on loopback.

// Some helpers are only for tests that need signals, modes or links.
#![cfg_attr(not(unix), allow(dead_code, unused_imports))]

mod access;
#[cfg(target_os = "linux")]
mod atomic;
mod batches;
mod checksums;
mod connections;
mod contents;
mod copies;
mod credentials;
mod deployment;
mod directories;
mod every_pair;
#[cfg(unix)]
mod exposure;
mod feeds;
mod folder_safety;
mod folder_updates;
mod gateway;
mod get;
mod habits;
mod http;
mod limits;
mod lists;
mod manual;
mod mirrors;
#[cfg(target_os = "linux")]
mod mount;
#[cfg(target_os = "linux")]
#[path = "../local/mounts.rs"]
mod mounts;
mod names;
mod odd_hosts;
#[cfg(unix)]
mod one_copy;
mod open_folders;
#[cfg(target_os = "linux")]
mod outcomes;
mod packed_folders;
mod packs;
mod pages;
mod patches;
mod pins;
mod prefixes;
mod private_buckets;
mod rationing;
mod repair;
mod replicas;
mod resumable;
mod retention;
mod served_names;
mod served_packs;
#[cfg(target_os = "linux")]
mod shared_cache;
#[cfg(unix)]
mod sharing;
mod slow_mirrors;
mod stored;
mod sums;
mod team;
mod transport;
mod trees;
mod unproven;
mod uploads;
#[cfg(unix)]
#[path = "../local/users.rs"]
mod users;
mod video;

#[cfg(unix)]
use baostream_harness::signal;
use baostream_harness::{Program, Running, baostream, data, eventually, files_under};
use reqwest::blocking::{Client, RequestBuilder, Response};
use std::path::Path;

const MIB: usize = 1 << 20;
/// Unlike a port that was free just now, this is given to no other test.
const DOWN: &str = "http://127.0.0.1:1";

/// A server with `file.bin` of `len` bytes in place.
fn served(len: usize, args: &[&str]) -> (Program, Running, Vec<u8>) {
    let (program, blob) = (baostream!(), data(len));
    program.write("served/file.bin", &blob);
    let server = program.serve(&[&["served/file.bin"], args].concat());
    (program, server, blob)
}

fn request(method: &str, url: &str) -> RequestBuilder {
    static CLIENT: std::sync::LazyLock<Client> = std::sync::LazyLock::new(|| {
        Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap()
    });
    CLIENT.request(method.parse().unwrap(), url)
}

fn fetch(url: &str) -> Response {
    request("GET", url).send().unwrap()
}

fn fetch_range(url: &str, range: &str) -> Response {
    request("GET", url).header("range", format!("bytes={range}")).send().unwrap()
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

/// As much of a body as arrives, and whether that was all.
fn partial_body(mut response: Response) -> (Vec<u8>, bool) {
    let mut body = Vec::new();
    let is_whole = response.copy_to(&mut body).is_ok();
    (body, is_whole)
}

fn flipped(bytes: &[u8], offset: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[offset] ^= 1;
    bytes
}

fn json(bytes: &[u8]) -> serde_json::Value {
    serde_json::from_slice(bytes).unwrap()
}
