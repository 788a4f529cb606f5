//! Block devices as the output and as the base of a download, as in an A/B update.

use crate::mounts::Device;
use baostream_harness::{Host, Program, baostream, data, hash};
use std::fs;
use std::os::unix::fs::OpenOptionsExt;

const MIB: usize = 1 << 20;

/// Three images, each with bytes put in near its start, so that little stays at its offset.
struct Images {
    program: Program,
    host: Host,
    versions: [Vec<u8>; 3],
}

impl Images {
    fn new() -> Self {
        let program = baostream!();
        let first = data(6 * MIB);
        let second = [&first[..5000], &[1; 4096], &first[5000..]].concat();
        let third = [&second[..9000], &[2; 1234], &second[9000..]].concat();
        let versions = [first, second, third];
        for (index, bytes) in versions.iter().enumerate() {
            program.write(format!("v{index}"), bytes);
        }
        program.ok(&["publish", "v2", "--from", "v0", "--from", "v1", "--out", "site"]);
        let host = Host::site(program.path("site"), |_, _| {});
        Self { program, host, versions }
    }

    /// A partition that is longer than the image in it.
    fn partition(&self, name: &str, image: &[u8]) -> Device {
        let mut bytes = image.to_vec();
        bytes.resize(9 * MIB, 0xee);
        Device::with(&self.program, name, &bytes)
    }

    /// Gets the last version, with no place for temporary files, and gives the bytes that took.
    fn get(&self, args: &[&str]) -> (Option<i32>, u64) {
        let host = &self.host;
        let before = host.sent();
        let url = format!("{}/blobs/{}", host.origin(), hash(&self.versions[2]));
        let mut command = self.program.command(&["get", &url, "-q", "--retries", "0"]);
        let status = command.args(args).env("TMPDIR", "/nonexistent").status().unwrap();
        (status.code(), host.sent() - before)
    }
}

/// How many sectors have been written to a device.
fn sectors_written(device: &Device) -> u64 {
    let name = device.0.trim_start_matches("/dev/");
    let counts = fs::read_to_string(format!("/sys/block/{name}/stat")).unwrap();
    counts.split_whitespace().nth(6).unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs to be root"]
fn an_update_builds_on_whichever_old_image_the_base_holds() {
    let images = Images::new();
    let new = &images.versions[2];
    for (running, other) in [(0, 1), (1, 0)] {
        let base = images.partition("a", &images.versions[running]);
        let output = images.partition("b", &images.versions[other]);
        for target in [output.0.as_str(), "file"] {
            let (code, sent) = images.get(&["--base", &base.0, "-o", target]);
            assert!(code == Some(0) && sent < 200_000, "{code:?} {sent}");
        }
        let written = images.program.read("b");
        assert!(written.starts_with(new) && written[new.len()..].iter().all(|byte| *byte == 0xee));
        assert!(images.program.read("file") == *new);
        fs::remove_file(images.program.path("file")).unwrap();
    }
}

#[test]
#[ignore = "needs to be root"]
fn what_is_right_on_a_device_is_neither_fetched_nor_written() {
    let images = Images::new();
    let mut image = images.versions[2].clone();
    image[3 * MIB] ^= 1;
    let device = images.partition("b", &image);
    assert_eq!(images.get(&["-o", &device.0, "--base", &device.0]).0, Some(2));
    assert!(images.program.read("b").starts_with(&image));
    for most_sectors in [8, 0] {
        let before = sectors_written(&device);
        let (code, sent) = images.get(&["-o", &device.0]);
        assert!(code == Some(0) && sent < 200_000, "{code:?} {sent}");
        assert!(sectors_written(&device) - before <= most_sectors);
        assert!(images.program.read("b").starts_with(&images.versions[2]));
    }
}

#[test]
#[ignore = "needs to be root"]
fn a_device_gets_no_byte_that_has_not_been_verified() {
    let images = Images::new();
    for has_proof in [true, false] {
        let bad = Host::site(images.program.path("site"), move |request, bytes| {
            if request.is_pack() || (request.is_outboard() && !has_proof) {
                bytes.clear();
            } else if !request.is_outboard() {
                bytes[2 * MIB..][..MIB].fill(0x11);
            }
        });
        let device = images.partition("b", &[]);
        let url = format!("{}/blobs/{}", bad.origin(), hash(&images.versions[2]));
        images.program.fails(3, &["get", &url, "-o", &device.0, "--retries", "0"]);
        let written = images.program.read("b");
        assert!(
            written.iter().zip(&images.versions[2]).all(|(is, right)| is == right || *is == 0xee)
        );
    }
}

#[test]
#[ignore = "needs to be root"]
fn a_device_that_is_in_use_is_refused() {
    let images = Images::new();
    let device = images.partition("b", &[]);
    // A mounted file system holds its device in this way.
    let _holder = fs::File::options().read(true).custom_flags(0o200).open(&device.0).unwrap();
    let url = format!("{}/blobs/{}", images.host.origin(), hash(&images.versions[2]));
    assert!(images.program.fails(1, &["get", &url, "-o", &device.0]).contains("is mounted"));
}
