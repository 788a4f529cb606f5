//! Names over HTTP, and in `push`, `get` and `ls`.

use crate::feeds::words;
use crate::team::{Team, as_user, status};
use crate::*;
use baostream_harness::{hash, s3::S3};

fn names_belong_to_their_writers(team: &Team) {
    let server = team.serve(&[]);
    let program = &team.program;
    let origin = server.origin();
    let url = format!("{origin}/names/ci/main");
    let push = |rest: &str| format!("push file {origin} --name ci/main --token-file {rest}");
    let content = || fetch(&url).text().unwrap();

    program.write("file", "one");
    program.ok(&words(&push("ann --replaces none")));
    assert_eq!(content(), "one");
    program.write("file", "two");
    assert!(program.fails(1, &words(&push("bob"))).contains("belongs to ann"));
    let stale = program.fails(1, &words(&push("ann --replaces none")));
    assert!(stale.contains(&format!("points at {}", hash(b"one"))), "{stale}");
    assert_eq!(team.store(&["ls", "--all"]).len(), 1, "a refusal comes before the upload");
    program.ok(&words(&push(&format!("ann --replaces {}", hash(b"one")))));
    assert_eq!(content(), "two");

    let put = |user, url: &str, blob: &[u8]| {
        as_user(user, "PUT", url).body(format!(r#"{{"hash": "{}"}}"#, hash(blob)))
    };
    assert_eq!(status(put("root", &url, b"one")), 200);
    assert_eq!(
        status(put("ann", &url, b"two").header("if-match", format!("\"{}\"", hash(b"?")))),
        412
    );
    assert_eq!(status(put("ann", &url, b"two")), 200, "an admin's move leaves it hers");
    assert_eq!(status(put("ann", &url, b"absent")), 409);
    assert_eq!(status(put("root", &format!("{origin}/names/feeds/x"), b"one")), 400);
    assert_eq!(status(put("root", &format!("{origin}/names/a%0Ab"), b"one")), 400);
    assert_eq!(status(put("root", &format!("{url}?dry-run"), b"one")), 400);
    assert_eq!(status(as_user("root", "DELETE", &format!("{url}?check"))), 400);
    let described = json(&fetch(&format!("{url}?json")).bytes().unwrap());
    assert!(described["owner"] == "ann" && described["hash"] == hash(b"two").to_string());

    team.store(&["name", "admins", &hash(b"one").to_string()]);
    assert_eq!(status(put("ann", &format!("{origin}/names/admins"), b"two")), 403);
    assert_eq!(status(as_user("ann", "DELETE", &format!("{origin}/names/admins"))), 403);
    assert_eq!(status(as_user("bob", "DELETE", &url)), 403);
    assert_eq!(status(as_user("ann", "DELETE", &url).header("if-none-match", "*")), 412);
    assert_eq!(status(as_user("ann", "DELETE", &url)), 204);
    assert_eq!(fetch(&url).status(), 404);
    assert_eq!(
        fetch(&format!("{origin}/blobs/{}", hash(b"two"))).status(),
        200,
        "its upload stays"
    );
}

#[test]
fn a_writer_moves_only_its_own_names() {
    names_belong_to_their_writers(&Team::on_disk());
}

#[test]
#[ignore = "needs minio"]
fn a_bucket_has_the_same_names() {
    names_belong_to_their_writers(&Team::in_bucket(&S3::start()));
}

#[test]
fn get_and_ls_take_the_servers_word_only_when_told_to() {
    let team = Team::on_disk();
    let server = team.serve(&[]);
    let program = &team.program;
    let origin = server.origin();
    program.write(".bashrc", "file");
    program.write("tree/inner", "inner");
    program.write("loose", "loose");
    let odd = "a b/../<ü>?#%";
    for (path, name) in [(".bashrc", "ci/app.tar"), ("tree", "nightly"), ("tree", odd)] {
        program.ok(&["push", path, &origin, "--name", name, "--token-file", "ann"]);
    }
    team.push("bob", "loose", &origin);

    let url = |name| format!("{origin}/names/{name}");
    assert!(program.fails(2, &["get", &url("ci/app.tar")]).contains("--trust"));
    program.ok(&["get", &url("ci/app.tar"), "--trust"]);
    assert_eq!(program.read("app.tar"), b"file", "the server does not choose the file's name");
    program.ok(&["get", "-r", &url("nightly"), "--trust"]);
    assert_eq!(program.read("nightly/inner"), b"inner");
    assert!(program.text(&["ls", &url("nightly"), "--trust"]).contains("inner"));
    assert!(
        program.fails(4, &["get", &url("missing"), "--trust"]).contains("no blob has the name")
    );
    for flags in ["--feed f --identity key --replaces none", "--name n --identity key", "--name .."]
    {
        program.fails(2, &words(&format!("push loose {origin} --token-file ann {flags}")));
    }

    let listed = program.text(&["ls", &server.url, "--json"]);
    let listed = Vec::from_iter(listed.lines().map(|line| json(line.as_bytes())));
    let names = Vec::from_iter(listed.iter().map(|it| it["name"].as_str().unwrap()));
    assert_eq!(names, [odd, "ci/app.tar", "nightly", "loose"]);
    assert!(listed[3]["type"] == "blob" && listed[3]["uploaders"][0] == "bob");
    assert!(program.text(&["ls", &origin]).contains("names/nightly (by ann)"));

    program.ok(&["push", "tree", &origin, "--name", "model.pin", "--token-file", "ann"]);
    program.ok(&["get", "-r", &url("model.pin"), "--trust"]);
    assert_eq!(program.read("model.pin/inner"), b"inner");
}
