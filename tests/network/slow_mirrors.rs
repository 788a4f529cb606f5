//! One more mirror, or a pack on a slow one, costs a download no more than a moment.

use crate::packs::text;
use crate::trees::Tree;
use crate::*;
use baostream_harness::{Host, Response};

/// A site with a pack, on a host that sends the pack as `bend` has it.
fn host(program: &Program, bend: fn(Response) -> Response) -> Host {
    let site = program.path("site");
    Host::start(move |request| match std::fs::read(site.join(&request.path()[1..])) {
        Ok(bytes) if request.is_pack() => bend(Response::file(request, &bytes)),
        Ok(bytes) => Response::file(request, &bytes),
        Err(_) => Response::new(404, ""),
    })
}

fn slow(response: Response) -> Response {
    Response { rate: Some(200_000), ..response }
}

/// It sends the start of the pack, and then stops in the frames.
fn stalling(response: Response) -> Response {
    Response { stall_after: Some(20_000), ..response }
}

fn absent(_: Response) -> Response {
    Response::new(404, "")
}

fn publish(program: &Program, path: &str) -> String {
    program.text(&["publish", path, "--out", "site", "--level", "1"])[..64].to_owned()
}

/// The bytes that came from a pack, of the mirror with this number.
fn packed(result: &serde_json::Value, mirror: usize) -> u64 {
    result["mirrors"][mirror]["packed"].as_u64().unwrap()
}

#[test]
fn a_file_comes_raw_when_only_a_slow_mirror_has_its_pack() {
    let program = baostream!();
    let blob = text(24 * MIB);
    program.write("file", &blob);
    let hash = publish(&program, "file");
    for bend in [slow, stalling] {
        let hosts = [host(&program, bend), host(&program, absent)];
        let [first, second] = hosts.each_ref().map(|it| format!("{}/blobs/{hash}", it.origin()));
        let get = ["get", &first, &second, "--timeout", "1d", "-o"];
        let result = json(&program.ok(&[&get[..], &["out", "--json"]].concat()));
        assert!(program.read("out") == blob && packed(&result, 0) < 2 * MIB as u64, "{result}");
        std::fs::remove_file(program.path("out")).unwrap();
        assert!(program.ok(&[&get[..], &["-"]].concat()) == blob);
    }
}

#[test]
fn a_player_is_not_held_up_by_a_pack() {
    let program = baostream!();
    let blob = text(24 * MIB);
    program.write("file", &blob);
    let hash = publish(&program, "file");
    let hosts = [host(&program, stalling), host(&program, absent)];
    let [first, second] = hosts.each_ref().map(|it| format!("{}/blobs/{hash}", it.origin()));
    let play = ["play", &first, &second, "--cache", "0", "--timeout", "1d"];
    let gateway = Running::start(&mut program.command(&play));
    // The first request sets off the search for the pack.
    for _ in 0..2 {
        assert!(fetch(&gateway.url).bytes().unwrap() == blob);
    }
}

#[test]
fn a_folder_comes_raw_when_only_a_slow_mirror_has_its_pack() {
    for (count, size) in [(6, 4 * MIB), (400, 60_000)] {
        let program = baostream!();
        let tree =
            (0..count).fold(Tree::default(), |it, n| it.with(&n.to_string(), text(size + n)));
        tree.write(&program.path("tree"));
        let hash = publish(&program, "tree");
        let hosts = [host(&program, slow), host(&program, absent)];
        let [first, second] = hosts.each_ref().map(|it| format!("{}/blobs/{hash}", it.origin()));
        let result = json(&program.ok(&["get", "-r", &first, &second, "-o", "out", "--json"]));
        assert!(Tree::read(&program.path("out")) == tree);
        assert!(packed(&result, 0) < 3 * MIB as u64, "{result}");
    }
}

fn medium_files() -> Tree {
    (0..12).fold(Tree::default(), |tree, n| tree.with(&n.to_string(), data(MIB / 2 + n)))
}

#[test]
fn a_second_mirror_on_a_slow_link_does_not_make_files_come_twice() {
    let program = baostream!();
    let tree = medium_files();
    tree.write(&program.path("tree"));
    let servers = [program.serve(&["tree"]), program.serve(&["tree"])];
    let slow = |_: &_, response| Response { rate: Some(130_000), ..response };
    let sites = [tree.hosted_with(slow), tree.hosted_with(slow)];
    for (output, mirrors) in [
        ("plain", vec![&sites[0].url[..], &sites[1].url]),
        ("batched", vec![&servers[0].url[..], &servers[1].url, "--limit-rate", "1000k"]),
    ] {
        let get = [&["get", "-r", "-o", output, "--json"], &mirrors[..]].concat();
        let result = json(&program.ok(&get));
        assert!(Tree::read(&program.path(output)) == tree);
        let received = [0, 1].map(|it| result["mirrors"][it]["received"].as_u64().unwrap());
        assert!(received[0] + received[1] < 7 * MIB as u64, "{result}");
    }
}

#[test]
fn files_that_a_mirror_holds_up_come_from_another() {
    let program = baostream!();
    let tree = medium_files();
    let stalls = tree.hosted_with(|_, response| Response { stall_after: Some(99_000), ..response });
    let good = tree.hosted();
    program.ok(&["get", "-r", &stalls.url, &good.url, "-o", "out", "--timeout", "1d"]);
    assert!(Tree::read(&program.path("out")) == tree);
}
