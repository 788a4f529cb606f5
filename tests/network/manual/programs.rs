//! Runs the manual's blocks of Rust, of JavaScript for other clients, and of nginx's configuration.

use super::{block, blocks};
use crate::prefixes::private_playlist;
use crate::team::Team;
use crate::*;
use baostream_harness::{Nginx, hash};
use std::error::Error;

/// The tests below have a copy of each block, in which `at` leads its paths to a scratch folder.
#[test]
fn each_block_of_rust_is_in_this_file() {
    let squeeze = |code: &str| String::from_iter(code.split_whitespace());
    let this_file = squeeze(include_str!("programs.rs"));
    for block in blocks().iter().filter(|block| block.language == "rust") {
        let mut code = squeeze(&block.code).replace("fnmain()", "fnmain(at:implFn(&str)->PathBuf)");
        for path in ["\"blobs\"", "\"site\"", "\"v1\"", "\"v2\""] {
            code = code.replace(path, &format!("at({path})"));
        }
        assert!(this_file.contains(&code), "copy this from {}:\n{}", block.page, block.code);
    }
}

#[test]
fn the_store_example_keeps_its_blob() {
    use std::path::PathBuf;

    fn main(at: impl Fn(&str) -> PathBuf) -> Result<(), baostream_store::Error> {
        let store = baostream_store::blocking::Store::open(at("blobs"))?;
        let hash = store.put("hello, world")?;
        assert_eq!(store.read(hash, 7..12)?, "world");
        Ok(())
    }

    let program = baostream!();
    main(|name| program.path(name)).unwrap();
    let hash = hash(b"hello, world").to_string();
    assert_eq!(program.ok(&["store", "cat", &hash, "--store", "blobs"]), b"hello, world");
}

#[test]
fn the_decoder_example_reads_the_tail() -> Result<(), Box<dyn Error>> {
    let blob = data(100_000);
    let mut tail = Vec::new();

    use baostream_encoding::{Decoder, Params};
    use std::io::{Cursor, Read, Seek, SeekFrom};

    let (encoded, root) = Params::bao().encode(&blob);
    let mut decoder = Decoder::combined(Params::bao(), root.hash(), Cursor::new(encoded));
    decoder.seek(SeekFrom::End(-10))?;
    decoder.read_to_end(&mut tail)?;

    assert_eq!(tail, blob[99_990..]);
    Ok(())
}

#[test]
fn the_packer_example_writes_the_sites_pack() -> Result<(), Box<dyn Error>> {
    let program = baostream!();
    program.write("v1/file", data(100_000));
    program.write("v2/file", flipped(&data(100_000), 50_000));
    let at = |name| program.path(name);
    let mut any_writer = Vec::new();

    use baostream_store::{Packer, Publisher};

    let packer = Packer::new().from(at("v1")).level(12);
    Publisher::new().out(at("site")).pack(packer.clone()).publish(at("v2"))?;
    packer.write(at("v2"), &mut any_writer)?; // or the pack alone

    let hash = program.text(&["hash", "-r", "--no-names", "v2"]);
    assert!(program.read(format!("site/blobs/{}.pack", hash.trim())) == any_writer);
    Ok(())
}

#[test]
#[ignore = "needs node and tus-js-client"]
fn the_tus_example_uploads_a_file() {
    let tools = std::env::var("BAOSTREAM_CI_TOOLS").unwrap_or("/opt/baostream-ci".into());
    let team = Team::on_disk();
    let server = team.serve(&[]);
    let hash = hash(b"a film");
    let example = block("http.md", "new tus.Upload");
    assert!(example.contains("https://files.example/"));
    let script = format!(
        "const tus = require('tus-js-client'), token = 'ann-secret', hash = '{hash}';
         const file = Object.assign(Buffer.from('a film'), {{ name: 'film.mp4' }});
         {}",
        example.replace("https://files.example/", &server.url)
    );
    let mut node = team.program.other("node", &["-e", &script]);
    assert!(node.env("NODE_PATH", format!("{tools}/tus/node_modules")).status().unwrap().success());
    let entry = &team.store(&["ls"])[0];
    assert!(entry["hash"] == hash.to_string() && entry["label"] == "film.mp4", "{entry}");
}

#[test]
#[ignore = "needs nginx"]
fn the_proxy_example_passes_on_pushes_and_links() {
    let (team, server, link) = private_playlist(&["--prefix", "/files"]);
    let example = block("team.md", "location");
    assert!(example.contains("http://127.0.0.1:8080"));
    let location = example.replace("http://127.0.0.1:8080", &server.origin());
    let proxy = Nginx::start(|port| format!("server {{ listen 127.0.0.1:{port}; {location} }}"));
    assert_eq!(fetch(&link.replace(&server.origin(), &proxy.origin)).status(), 200);
    team.program.write("file", data(2 * MIB));
    let url = team.push("ann", "file", &format!("{}/files/", proxy.origin));
    assert!(team.program.ok(&["get", &url, "--token-file", "site", "-o", "-"]) == data(2 * MIB));
}
