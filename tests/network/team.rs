//! Tokens with names and roles, and who holds what.

use crate::*;
use baostream_harness::{hash, s3::S3};
use std::process::Command;

pub const TOKENS: &str = "ann write ann-secret\nbob write bob-secret\nroot admin root-secret\n";

/// A scratch folder with a file for each token, and the store that its commands use.
pub struct Team {
    pub program: Program,
    environment: Vec<(&'static str, String)>,
}

impl Team {
    pub fn on_disk() -> Self {
        let program = baostream!();
        program.write("tokens", TOKENS);
        for name in ["ann", "bob", "root", "site"] {
            program.write(name, format!("{name}-secret"));
        }
        Self { program, environment: vec![("BAOSTREAM_STORE", "s".into())] }
    }

    pub fn in_bucket(s3: &S3) -> Self {
        let environment = [s3.env(), vec![("BAOSTREAM_STORE", s3.make_bucket("team"))]].concat();
        Self { environment, ..Self::on_disk() }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program.command(args);
        command.envs(self.environment.clone());
        command
    }

    /// A server on a free port, unless `args` choose one.
    pub fn serve(&self, args: &[&str]) -> Running {
        let mut command = self.command(&["serve", "--tokens", "tokens"]);
        Running::start(command.env("BAOSTREAM_LISTEN", "0").args(args))
    }

    /// The lines of JSON that a `store` command prints.
    pub fn store(&self, args: &[&str]) -> Vec<serde_json::Value> {
        let output = self.command(&["store"]).args(args).arg("--json").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().map(|it| json(it.as_bytes())).collect()
    }

    /// The URL that `push` prints.
    pub fn push(&self, user: &str, path: &str, server: &str) -> String {
        let pushed = self.program.ok(&["push", path, server, "--token-file", user, "--json"]);
        json(&pushed)["url"].as_str().unwrap().to_owned()
    }
}

pub fn as_user(user: &str, method: &str, url: &str) -> RequestBuilder {
    request(method, url).bearer_auth(format!("{user}-secret"))
}

pub fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

#[test]
fn every_route_asks_for_its_role() {
    let team = Team::on_disk();
    team.program.write("tokens", format!("{TOKENS}site read site-secret"));
    let server = team.serve(&[]);
    let description = as_user("site", "GET", &format!("{}openapi.json", server.url)).send();
    let description = json(&description.unwrap().bytes().unwrap());
    let mut tried = 0;
    for (route, operations) in description["paths"].as_object().unwrap() {
        let path = route.replace("{hash}", &"0".repeat(64)).replace(['{', '}'], "");
        let methods = ["get", "head", "put", "post", "patch", "delete"];
        for method in methods.into_iter().filter(|method| operations.get(method).is_some()) {
            // Nobody, a reader, a writer and an admin, of whom the first few are refused.
            let refused = match (method, &**route) {
                (_, "/healthz" | "/index.js") => 0,
                ("head", "/uploads/{id}") => 2,
                ("get" | "head", _) | (_, "/batch/get") => 1,
                ("delete", "/feeds/{name}") => 3,
                _ => 2,
            };
            for (rank, user) in ["nobody", "site", "ann", "root"].into_iter().enumerate() {
                let status =
                    status(as_user(user, &method.to_uppercase(), &(server.origin() + &path)));
                let expected = (rank < refused).then_some(if rank == 0 { 401 } else { 403 });
                let refusal = Some(status).filter(|it| matches!(it, 401 | 403 | 500..));
                assert_eq!(refusal, expected, "{user}: {method} {route}");
                tried += 1;
            }
        }
    }
    assert!(tried > 100 && !server.log().contains("secret"));
}

#[test]
fn each_uploader_holds_a_blob_separately() {
    holds(&Team::on_disk());
}

#[test]
fn one_delete_releases_a_pushed_folder() {
    folders(&Team::on_disk());
}

#[test]
#[ignore = "needs minio"]
fn a_bucket_has_the_same_holds_and_changes_its_format_for_the_first() {
    let s3 = S3::start();
    let team = Team::in_bucket(&s3);
    let format = || json(&s3.request("GET", "team/baostream.json", b""))["format"].clone();
    team.store(&["add", "root"]);
    assert_eq!(format(), 3);
    s3.request("PUT", "team/baostream.json", br#"{"format":1}"#);
    team.store(&["rm", &hash(b"root-secret").to_hex()]);
    assert_eq!(format(), 1);
    let server = team.serve(&[]);
    let url = team.push("ann", "root", &server.origin());
    assert_eq!(format(), 2);
    assert_eq!(status(as_user("ann", "DELETE", &url)), 204);
    holds(&team);
    folders(&team);
    assert_eq!(format(), 3, "gc has given it an index");
    // A finished upload is remembered until it expires.
    let left = s3.keys("team");
    assert!(left.len() == 2 && left[1].ends_with("/state.json"), "{left:?}");
}

fn holds(team: &Team) {
    let server = team.serve(&[]);
    team.program.write("report.pdf", data(100_000));
    let push = |user| team.push(user, "report.pdf", &server.url);
    let url = push("ann");
    let delete = |user| (status(as_user(user, "DELETE", &url)), fetch(&url).status().as_u16());
    assert_eq!(delete("bob"), (403, 200));
    push("bob");
    let index = request("GET", &server.url).header("accept", "application/json").send().unwrap();
    for listed in [&json(&index.bytes().unwrap())["blobs"][0], &team.store(&["ls"])[0]] {
        assert_eq!(listed["uploaders"], serde_json::json!(["ann", "bob"]));
    }
    let uploaded = format!("uploaded user=\"bob\" hash={}", hash(&data(100_000)));
    eventually("the log says who", || server.log().contains(&uploaded));
    assert_eq!(delete("ann"), (204, 200));
    team.store(&["gc"]);
    assert_eq!(["ann", "bob"].map(delete), [(403, 200), (204, 404)]);

    // What was there before belongs to the admins, who can release anyone's hold.
    team.store(&["add", "report.pdf"]);
    assert_eq!(delete("ann"), (403, 200));
    push("ann");
    assert_eq!(delete("ann"), (204, 200));
    push("ann");
    assert_eq!(["root", "ann"].map(delete), [(204, 404), (404, 404)]);
}

fn folders(team: &Team) {
    let server = team.serve(&[]);
    let lens = [10, 20, 30, 2 * MIB, 9 * MIB];
    lens.iter().for_each(|len| team.program.write(format!("v1/{len}"), data(*len)));
    team.program.write("v2/shared", data(20));
    let urls = ["v1", "v2", "v1/30"].map(|path| team.push("ann", path, &server.url));
    let after_gc = || {
        team.store(&["gc"]);
        let url = |len| format!("{}blobs/{}", server.url, hash(&data(len)));
        lens.map(|len| status(request("HEAD", &url(len))) == 200)
    };
    assert_eq!(after_gc(), [true; 5]);
    let usage = &team.store(&["du"])[0];
    assert!(usage["label"] == "v1" && usage["holds"] == usage["frees"].as_u64().unwrap() + 50);
    assert_eq!(status(as_user("ann", "DELETE", &urls[0])), 204);
    assert_eq!(after_gc(), [false, true, true, false, false]);
    urls[1..].iter().for_each(|url| assert_eq!(status(as_user("ann", "DELETE", url)), 204));
    assert_eq!(after_gc(), [false; 5]);
}

#[test]
fn du_says_what_rm_and_gc_then_free() {
    let team = Team::on_disk();
    for (folder, len) in [("a", 1000), ("b", 70_000), ("c", 300)] {
        team.program.write(format!("{folder}/own"), data(len));
        team.program.write(format!("{folder}/shared"), data(100_000));
        team.program.write(format!("{folder}/shared too"), data(100_000));
    }
    for (path, name) in [("a", "a"), ("a", "also a"), ("b", "b"), ("c", "c")] {
        team.store(&["add", path, "--name", name, "--pack"]);
    }
    team.push("ann", "c", &team.serve(&[]).url);
    team.store(&["add", "tokens", "--in-place"]);
    let total = || team.store(&["du"]).pop().unwrap()["total"].as_u64().unwrap();
    let freed = [Some("also a"), Some("b"), Some("c"), Some("a"), None].map(|name| {
        let (usage, before) = (team.store(&["du"]), total());
        let holder = usage.iter().find(|it| it["name"].as_str() == name).unwrap();
        assert!(holder["holds"].as_u64() > Some(100_000));
        team.store(&["rm", name.or(holder["hash"].as_str()).unwrap()]);
        team.store(&["gc"]);
        assert_eq!(holder["frees"], before - total(), "{name:?}");
        before > total()
    });
    assert_eq!((freed, total()), ([false, true, false, true, true], 0));
}

#[cfg(unix)]
#[test]
fn a_reload_changes_tokens_but_no_connection_and_never_makes_reads_public() {
    let team = Team::on_disk();
    team.program.write("tokens", format!("{TOKENS}site read site-secret"));
    team.program.write("file", data(20 * MIB));
    team.store(&["add", "file"]);
    let server = team.serve(&[]);
    let url = format!("{}blobs/{}", server.url, hash(&data(20 * MIB)));
    let under_way = as_user("site", "GET", &url).send().unwrap();
    let reload = |tokens: &str, said: &str| {
        team.program.write("tokens", tokens);
        signal("HUP", &server.child);
        eventually(said, || server.log().contains(said));
        ["nobody", "site", "ann", "eve"].map(|user| status(as_user(user, "HEAD", &url)))
    };
    let unchanged = [401, 200, 200, 401];
    assert_eq!(reload("eve write eve-secret\nann ann-secret", "line 2"), unchanged);
    assert_eq!(reload("", "there is no token"), unchanged);
    assert_eq!(reload("eve write eve-secret", "reloaded the tokens"), [401, 401, 401, 200]);
    assert!(under_way.bytes().unwrap() == data(20 * MIB) && !server.log().contains("secret"));
}

#[cfg(unix)]
#[test]
fn a_reload_changes_the_certificate_once_its_key_fits() {
    let [old, new] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let program = baostream!();
    program.write("cert", old.cert.pem());
    program.write("key", old.signing_key.serialize_pem());
    let server = program.serve(&["cert", "--tls-cert", "cert", "--tls-key", "key"]);
    let trusting = |certificate: &rcgen::Certificate| {
        let trusted = reqwest::Certificate::from_der(certificate.der()).unwrap();
        Client::builder().no_proxy().tls_certs_only([trusted]).build().unwrap()
    };
    let works = |client: &Client| client.get(format!("{}/healthz", server.origin())).send().is_ok();
    let connected = trusting(&old.cert);
    assert!(works(&connected));
    let reload = |file: &str, pem: String, said: &str| {
        program.write(file, pem);
        signal("HUP", &server.child);
        eventually(said, || server.log().contains(said));
        [&connected, &trusting(&old.cert), &trusting(&new.cert)].map(works)
    };
    assert_eq!(reload("cert", new.cert.pem(), "the old certificate stays"), [true, true, false]);
    assert_eq!(reload("key", new.signing_key.serialize_pem(), "reloaded"), [true, false, true]);
}
