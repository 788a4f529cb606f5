//! Every command that reads takes a pin.

use super::*;
use crate::feeds::with_keys;

#[test]
fn a_file_is_read_and_repaired_with_requests_for_its_data_alone() {
    let (program, host, blob) = pinned_file(8 * MIB);
    let before = host.requests().len();
    program.ok(&["get", "file.pin"]);
    assert!(program.read("file.bin") == blob);
    assert_eq!(fetched(&host, before), ["/file.bin"]);

    let before = host.requests().len();
    assert!(
        program.ok(&["get", "file.pin", "--range", "5000000-5000009", "-o", "-"])
            == blob[5_000_000..][..10]
    );
    assert_eq!(host.requests().len(), before + 1);

    program.write("file.bin", flipped(&blob, 3 * MIB));
    let done = json(&program.ok(&["get", "file.pin", "-o", "file.bin", "--json"]));
    assert!(program.read("file.bin") == blob);
    assert_eq!(done["mirrors"].as_array().unwrap().len(), 1);
    assert_eq!(done["mirrors"][0]["received"], 2 * 16_384);
}

#[test]
fn a_folder_and_its_parts_are_fetched_listed_and_pulled() {
    let (program, _host, hash) = pinned_folder();
    program.ok(&["get", "data.pin"]);
    assert_eq!(folder_hash(&program, "data"), hash);
    program.ok(&["get", "data.pin/été"]);
    assert_eq!(folder_hash(&program, "été"), folder_hash(&program, "www/data/été"));
    assert!(program.ok(&["get", &format!("data.pin/{LARGE}"), "-o", "-"]) == data(2 * MIB + 5));
    assert!(program.fails(4, &["get", "data.pin/nothing"]).contains("no file"));
    assert_eq!(program.text(&["ls", "data.pin"]).lines().count(), NAMES.len());

    program.ok(&["store", "pull", "data.pin", "--store", "store"]);
    program.ok(&["store", "export", &hash, "copy", "--store", "store"]);
    assert_eq!(folder_hash(&program, "copy"), hash);
}

#[test]
fn a_changed_file_is_named_with_its_offset_and_another_place_is_tried() {
    let (program, host, hash) = pinned_folder();
    program.ok(&["get", "data.pin", "-o", "www/copy"]);
    let path = &format!("www/data/{LARGE}");
    program.write(path, flipped(&program.read(path), MIB));
    let error = program.fails(3, &["get", "data.pin", "-o", "out"]);
    let named = format!("{}/data/{LARGE_IN_URL} sent wrong data at offset {MIB}", host.origin());
    assert!(error.contains(&named) && error.contains("since it was pinned"), "{error}");

    let server = program.serve(&["www/copy"]);
    let by_name = format!("{}/copy/", host.origin());
    for (output, mirror) in [("a", &by_name), ("b", &server.url), ("c", &server.origin())] {
        program.ok(&["get", "data.pin", mirror, "-o", output]);
        assert_eq!(folder_hash(&program, output), hash);
    }
}

#[test]
fn a_folder_and_its_pin_move_together() {
    let program = baostream!();
    write_folder(&program);
    let hash = program.text(&["publish", "www/data"])[..64].to_owned();
    program.ok(&["get", "www/data.pin", "-o", "local"]);
    std::fs::create_dir(program.path("www/moved")).unwrap();
    for name in ["data", "data.pin"] {
        std::fs::rename(program.path("www").join(name), program.path("www/moved").join(name))
            .unwrap();
    }
    let host = www(&program);
    let url = format!("{}/moved/data.pin", host.origin());
    program.ok(&["get", &url, "--hash", &hash]);
    assert_eq!([folder_hash(&program, "local"), folder_hash(&program, "data")], [&*hash; 2]);
    let to_pin = |request: &&Request| request.path().ends_with(".pin");
    assert!(host.requests().iter().filter(to_pin).all(|it| it.header("range").is_some()));

    program.write("alone/data.pin", program.read("www/moved/data.pin"));
    assert!(program.fails(4, &["get", "alone/data.pin", "-o", "out"]).contains("as a mirror"));
    program.ok(&["ls", "alone/data.pin"]);
    program.ok(&["get", "alone/data.pin", &format!("{}/moved/data", host.origin()), "-o", "out"]);
}

#[test]
fn a_pin_that_is_cut_or_changed_never_yields_a_wrong_byte() {
    let (program, _host, blob) = pinned_file(200_000);
    let pin = program.read("file.pin");
    let mut damaged = vec![Vec::new(), [&pin[..], b"\n"].concat()];
    for offset in (0..pin.len()).step_by(41) {
        damaged.extend([pin[..offset].to_vec(), flipped(&pin, offset)]);
    }
    for bytes in damaged {
        program.write("bad.pin", &bytes);
        let output = program.run(&["get", "bad.pin", "-o", "-"]);
        if output.status.success() {
            assert!(output.stdout == blob);
        } else {
            assert!(
                output.stdout.is_empty() && errors(&output).contains("bad.pin"),
                "{}",
                errors(&output)
            );
        }
    }
    // The whole file can still be verified without its outboard.
    program.write("bad.pin", flipped(&pin, pin.len() - 200));
    let output = program.run(&["get", "bad.pin", "-o", "-"]);
    assert!(
        output.stdout == blob && errors(&output).contains("bad.pin sent a proof"),
        "{}",
        errors(&output)
    );
    let other = hash(b"other").to_string();
    assert!(program.fails(3, &["get", "file.pin", "--hash", &other]).contains("belong together"));
}

#[test]
fn a_feed_can_name_a_pin() {
    let program = with_keys(baostream!());
    write_folder(&program);
    let hash = program.text(&["publish", "www/data"])[..64].to_owned();
    program.ok(&["publish", "www/data.pin", "--out", "www", "--feed", "set", "--identity", "key"]);
    let host = www(&program);
    let url = format!("{}/feeds/set", host.origin());
    program.ok(&["get", &url, "--signer", "key.pub"]);
    assert_eq!(folder_hash(&program, "set"), hash);
    let member = format!("{url}/{LARGE_IN_URL}");
    assert!(program.ok(&["get", &member, "--signer", "key.pub", "-o", "-"]) == data(2 * MIB + 5));
}

#[test]
fn an_edge_serves_a_pins_data_with_proofs_and_nothing_else() {
    let (program, host, root) = pinned_folder();
    let edge = program.serve(&["--upstream", "data.pin"]);
    program.ok(&["get", &format!("{}/dirs/{root}/", edge.origin()), "-o", "copy"]);
    assert_eq!(folder_hash(&program, "copy"), root);
    let before = host.requests().len();
    assert_eq!(fetch(&format!("{}/blobs/{}", edge.origin(), hash(b"other"))).status(), 404);
    assert_eq!(host.requests().len(), before);
}

#[test]
#[cfg(unix)]
fn play_offers_a_folders_videos_as_a_list_and_gives_mpv_their_subtitles() {
    use std::os::unix::fs::PermissionsExt;
    let program = baostream!();
    for name in ["a #1.mp4", "a #1.en.srt", "b/c.mkv", "b/notes.txt"] {
        program.write(format!("videos/{name}"), name);
    }
    let hash = program.text(&["publish", "videos"])[..64].to_owned();
    let gateway = Running::start(&mut program.command(&["play", "videos.pin"]));
    let list = fetch(&gateway.url).text().unwrap();
    let list_url: reqwest::Url = gateway.url.parse().unwrap();
    let read = |line| fetch(list_url.join(line).unwrap().as_str()).text().unwrap();
    let played = Vec::from_iter(list.lines().filter(|line| !line.starts_with('#')).map(read));
    assert_eq!(played, ["a #1.mp4", "b/c.mkv"]);

    program.write("mpv", "#!/bin/sh\necho \"$@\" | sed 's|http://[^/]*/||g' >arguments");
    std::fs::set_permissions(program.path("mpv"), PermissionsExt::from_mode(0o755)).unwrap();
    program.ok(&["play", "videos.pin", "--player", "sh ./mpv"]);
    assert!(program.read("arguments").ends_with(b"/videos.m3u\n"));
    program.ok(&["play", "videos.pin", "--player", "./mpv"]);
    let expected =
        "--{ dirs/H/a%20%231.mp4 --sub-file=dirs/H/a%20%231.en.srt --} --{ dirs/H/b/c.mkv --}\n";
    assert_eq!(String::from_utf8(program.read("arguments")).unwrap().replace(&hash, "H"), expected);
}
