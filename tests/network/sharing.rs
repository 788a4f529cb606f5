//! What the commands that share a folder refuse to share, and what `--exclude` leaves out.

use crate::feeds::{with_keys, words};
use crate::*;
use baostream_store::{Error, Files, Filter, Publisher, Refusal};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

const TOKEN: &str = "c2VjcmV0LXRva2VuLWZvci10ZXN0cw";

/// A folder `app`, and a server that takes uploads with the token in `token`.
struct Sharer {
    program: Program,
    server: Running,
    /// The hash of `app` as it is at first.
    clean: String,
}

impl Sharer {
    fn new() -> Self {
        let program = with_keys(baostream!());
        program.write("app/index.html", "hello");
        program.write("app/lib/code.js", "code");
        program.write("token", format!("{TOKEN}\n"));
        let server = program.serve(&["--store", "remote", "--write-token-file", "token"]);
        let clean = program.text(&words("hash -r app"))[..64].to_owned();
        Self { program, server, clean }
    }

    /// Each command that shares `path`.
    fn lines(&self, path: &str) -> Vec<String> {
        let push = format!("push {path} {} --token-file token", self.server.url);
        vec![
            format!("publish {path} --out site"),
            format!("publish {path} --out site --feed f --identity key --replace-feed"),
            format!("{push} --pack"),
            format!("{push} --feed f --identity key --replace-feed --json"),
            format!("serve {path} --listen 0"),
            format!("serve {path} --listen 0 --store cache"),
        ]
    }

    /// Checks that `line` is refused before it has shared anything, and gives the message.
    #[track_caller]
    fn refusal(&self, line: &str) -> String {
        let shared = || {
            let listed = self.program.text(&words("store ls --all --store remote"));
            (listed, files_under(&self.program.path("site")))
        };
        let before = shared();
        let mut command = self.program.other("timeout", &["20", env!("CARGO_BIN_EXE_baostream")]);
        let output = command.args(words(line)).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{line}: {message}");
        assert!(output.stdout.is_empty() && shared() == before, "{line}");
        assert!(!message.contains(TOKEN), "{message}");
        message
    }

    /// What `line` prints first, which holds the hash.
    #[track_caller]
    fn shares(&self, line: &str) -> String {
        let words = shell_words::split(line).unwrap();
        let words = Vec::from_iter(words.iter().map(String::as_str));
        if line.starts_with("serve") {
            return Running::start(&mut self.program.command(&words)).url.clone();
        }
        self.program.text(&words)
    }

    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.program.path(path), Permissions::from_mode(mode)).unwrap();
    }
}

/// The `--exclude` flags that a message offers.
fn offered(message: &str) -> &str {
    let flags = &message[message.find("--exclude").expect(message)..];
    flags.split(", or").next().unwrap().trim_end()
}

#[test]
fn a_secret_that_a_command_was_handed_stops_it_whatever_the_flags() {
    let it = Sharer::new();
    let server = &it.server.url;
    let tls = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    it.program.write("chain", tls.cert.pem());
    let token = format!("{TOKEN}\n").into_bytes();
    for (line, secret) in [
        ("publish app --out site --feed f --identity app/s".into(), it.program.read("key")),
        ("publish app --out site --feed f --identity key --follow".into(), it.program.read("key")),
        (format!("push app {server} --token-file app/s"), token.clone()),
        (format!("push app {server} --token-file token"), TOKEN.into()),
        ("serve app --listen 0 --read-token-file app/s".into(), token),
        ("serve app --listen 0 --tokens app/s".into(), format!("ann read {TOKEN}").into()),
        (
            "serve app --listen 0 --tls-cert chain --tls-key app/s".into(),
            tls.signing_key.serialize_pem().into(),
        ),
    ] {
        it.program.write("app/s", secret);
        let message = it.refusal(&format!("{line} --allow-secrets --archive"));
        assert!(message.contains("app/s\"") && !message.contains("--allow-secrets"), "{message}");
        assert_eq!(offered(&message), "--exclude /s");
        if !line.contains("--follow") {
            assert!(it.shares(&format!("{line} --exclude /s")).contains(&it.clean), "{line}");
        }
    }
    // A shell's `*` names them one by one.
    it.refusal("publish key --out site --feed f --identity key --allow-secrets");
    it.refusal("publish key --out site --feed f --identity key --allow-secrets --follow");
    it.refusal(&format!("push token {server} --token-file token --allow-secrets"));
    it.refusal("serve app/index.html token --listen 0 --read-token-file token --allow-secrets");
}

#[test]
fn a_store_inside_a_shared_folder_stops_the_command() {
    let it = Sharer::new();
    let serve = "serve app --listen 0 --store app/blobs --allow-secrets";
    assert_eq!(offered(&it.refusal(serve)), "--exclude /blobs");
    assert!(it.shares(&format!("{serve} --exclude /blobs")).contains(&it.clean));
    assert_eq!(offered(&it.refusal("publish app --out site")), "--exclude /blobs");
    assert!(it.refusal("publish app/index.html --out app/blobs").contains("not a site"));
}

#[test]
fn what_is_usually_secret_is_refused_by_name_until_it_is_excluded_or_allowed() {
    let it = Sharer::new();
    let names =
        [".aws/credentials", ".env", ".git/config", ".netrc", "lib/.env.local", "lib/.ssh/config"];
    for name in names {
        it.program.write(format!("app/{name}"), format!("the {name}"));
    }
    it.program.write("app/lib/deploy", it.program.read("other"));
    it.chmod("app/lib/deploy", 0o600);
    let whole = it.program.text(&words("hash -r app"))[..64].to_owned();
    assert!(it.program.text(&words("store add app")).contains(&whole));
    for line in it.lines("app") {
        let message = it.refusal(&line);
        for name in [".aws", ".env", ".git", ".netrc", "lib/.env.local", "lib/.ssh", "lib/deploy"] {
            assert!(message.contains(&format!("app/{name}\"")), "{name}: {message}");
        }
        assert!(message.contains("--allow-secrets"));
        assert!(it.shares(&format!("{line} {}", offered(&message))).contains(&it.clean), "{line}");
        assert!(it.shares(&format!("{line} --allow-secrets")).contains(&whole), "{line}");
    }
    for path in ["app/.env", "app/.git", "app/.aws/credentials", "app/lib/deploy"] {
        for line in it.lines(path) {
            it.refusal(&line);
        }
    }
}

#[test]
fn a_link_that_is_followed_does_not_lead_to_a_secret() {
    let it = Sharer::new();
    it.program.write("home/.aws/credentials", "secret");
    symlink("../home/.aws/credentials", it.program.path("app/settings")).unwrap();
    assert_eq!(offered(&it.refusal("publish app --out site --dereference")), "--exclude /settings");
}

#[test]
fn what_only_looks_like_a_secret_is_shared() {
    let it = Sharer::new();
    for name in [".env/bin/python", ".env.example", ".gitignore", "lib/.git", "private.txt"] {
        it.program.write(format!("app/{name}"), "x".repeat(100));
        it.chmod(&format!("app/{name}"), 0o600);
    }
    it.program.write("app/sample.key", it.program.read("other"));
    it.chmod("app/sample.key", 0o644);
    it.program.write("app/key.pub", it.program.read("key.pub"));
    fs::create_dir(it.program.path("app/.ssh")).unwrap();
    let whole = it.program.text(&words("hash -r app"))[..64].to_owned();
    for line in it.lines("app") {
        assert!(it.shares(&line).contains(&whole), "{line}");
    }
}

#[test]
fn a_program_gets_the_same_refusals() {
    let it = Sharer::new();
    it.program.write("app/.env", "PASSWORD=1");
    let app = it.program.path("app");
    let publisher = Publisher::new().out(it.program.path("site"));
    let added = Files::new().add(&app, &|_| {});
    for error in [publisher.publish(&app).unwrap_err(), added.unwrap_err()] {
        assert!(matches!(error, Error::Guarded(it) if matches!(*it, Refusal::Secrets(_))));
    }
    let allowed = Filter::default().allow_secrets(true);
    let withheld = publisher.clone().filter(allowed.clone().withhold([app.join(".env")]));
    let error = withheld.publish(&app).unwrap_err();
    assert!(matches!(error, Error::Guarded(it) if matches!(*it, Refusal::Withheld(_))));
    assert!(!it.program.path("site").exists());
    publisher.filter(allowed).publish(&app).unwrap();
}

#[test]
fn a_pattern_that_is_typed_as_a_path_leaves_that_path_out() {
    let it = Sharer::new();
    it.program.write("app/lib/[id] notes.txt", "private");
    let absolute = it.program.path("app/lib/[id] notes.txt").display().to_string();
    for pattern in ["app/lib/[id] notes.txt", "./app/lib/*.txt", "/app/lib/*.txt", &absolute] {
        for line in it.lines("app") {
            let printed = it.shares(&format!("{line} --exclude '{pattern}'"));
            assert!(printed.contains(&it.clean), "{line} {pattern}");
        }
    }
    for (folder, path, pattern) in [
        ("app", ".", "app/lib/*.txt"),
        ("app/lib", "..", "./[id] notes.txt"),
        ("remote", "../app", "app/lib/*.txt"),
        ("remote", "../app", "~/app/lib/*.txt"),
    ] {
        let mut command = it.program.command(&["hash", "-r", path, "--exclude", pattern]);
        command.current_dir(it.program.path(folder)).env("HOME", it.program.path(""));
        let output = command.output().unwrap();
        assert!(output.stdout.starts_with(it.clean.as_bytes()), "{pattern}: {output:?}");
    }
}

#[test]
fn a_pattern_that_may_not_do_what_was_meant_stops_the_command() {
    let it = Sharer::new();
    for name in ["app/notes", "app/app/notes"] {
        it.program.write(name, name);
    }
    let refused = |line: &str| it.program.fails(2, &words(line));
    assert!(refused("publish app --out site --exclude app/notes").contains("/app/notes or /notes"));
    assert!(refused("publish app --out site --exclude notes,app").contains("{a,b}"));
    let expanded = "app --exclude app/index.html app/notes";
    assert!(refused(&format!("publish {expanded} --out site")).contains("in quotes"));
    assert!(refused(&format!("serve {expanded} --listen 0")).contains("in quotes"));
    assert!(!it.program.path("site").exists());

    let mut serve = it.program.command(&words("serve app --listen 0 --exclude *.tmp"));
    let server = Running::start(serve.env("BAOSTREAM_EXCLUDE", "/notes, /{app,other}"));
    assert!(server.url.contains(&it.clean));
}

#[test]
fn no_message_repeats_a_secret_that_was_given_in_place_of_its_file() {
    let it = Sharer::new();
    let key = String::from_utf8(it.program.read("key")).unwrap();
    let secret_line = key.lines().nth(3).unwrap();
    let publish = words("publish app --out site --feed f");
    let split = Vec::from_iter(key.split_whitespace());
    let joined = format!("--identity={key}");
    for (arguments, secret) in [
        ([&publish[..], &["--identity", &key]].concat(), secret_line),
        ([&publish[..], &[&joined]].concat(), secret_line),
        ([&publish[..], &["--identity"], &split].concat(), secret_line),
        ([&publish[..], &["--identity", secret_line]].concat(), secret_line),
        (vec!["ls", &it.server.url, "--hash", &it.clean, "--token-file", TOKEN], TOKEN),
        (vec!["serve", "app", "--listen", "0", "--read-token-file", TOKEN], TOKEN),
        (vec!["encode", "token", "out", "--key-file", TOKEN], TOKEN),
    ] {
        let output = it.program.run(&arguments);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && !message.contains(secret), "{message}");
    }
    let help = it.program.command(&["serve", "--help"]).env("BAOSTREAM_TLS_KEY", &key).output();
    assert!(!String::from_utf8(help.unwrap().stdout).unwrap().contains(secret_line));

    for value in [key.trim_end(), "key"] {
        let output = it.program.command(&publish).env("BAOSTREAM_IDENTITY", value).output();
        assert!(output.unwrap().stdout.starts_with(it.clean.as_bytes()));
    }
    it.program.write("app/saved", &key);
    let output = it.program.command(&publish).env("BAOSTREAM_IDENTITY", key.trim_end()).output();
    assert!(String::from_utf8(output.unwrap().stderr).unwrap().contains("--exclude /saved"));
}

#[test]
fn a_token_file_without_an_end_is_refused() {
    let message = baostream!().fails(2, &["ls", DOWN, "--token-file", "/dev/zero"]);
    assert!(message.contains("more than 4 MiB"), "{message}");
}

#[test]
fn what_is_made_from_a_private_file_is_private_but_a_site_is_not() {
    let it = Sharer::new();
    it.program.write("notes", data(100_000));
    it.chmod("notes", 0o600);
    let hash = baostream_harness::hash(&data(100_000));
    let commands = format!(
        "umask 022 && $0 publish notes --pack && $0 publish notes --pack --out site && \
         $0 encode notes notes.bao && $0 encode - piped.bao < notes && \
         $0 slice 0 10 notes.bao slice && $0 decode-slice {hash} 0 10 slice part && \
         $0 decode {hash} notes.bao copy && $0 encode app/index.html open.bao"
    );
    let mut shell = it.program.other("sh", &["-c", &commands, env!("CARGO_BIN_EXE_baostream")]);
    it.chmod("app/index.html", 0o644);
    assert!(shell.output().unwrap().status.success());
    let mode = |name: &str| it.program.path(name).metadata().unwrap().permissions().mode() & 0o777;
    for name in ["notes.obao", "notes.pack", "notes.bao", "piped.bao", "slice", "part", "copy"] {
        assert_eq!(mode(name), 0o600, "{name}");
    }
    for name in ["open.bao", &format!("site/blobs/{hash}"), &format!("site/blobs/{hash}.pack")] {
        assert_eq!(mode(name), 0o644, "{name}");
    }
}

#[test]
fn a_secret_on_standard_input_is_not_followed() {
    let program = with_keys(baostream!());
    let line = words("publish - --follow --feed f --identity key --out site");
    let output = program.pipe(&line, &program.read("key"));
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let key = program.read("key");
    assert!(files_under(&program.path("site")).iter().all(|path| program.read(path) != key));
}

#[test]
fn a_stream_that_ends_empty_does_not_replace_what_a_feed_names() {
    let program = with_keys(baostream!());
    let line = words("publish - --follow --feed f --identity key --out site");
    assert!(program.pipe(&line, b"yesterday's dump").status.success());
    let feed = program.read("site/feeds/f");
    assert_eq!(program.pipe(&line, b"").status.code(), Some(1));
    assert_eq!(program.read("site/feeds/f"), feed);
}

#[test]
fn a_part_of_a_secret_folder_or_of_a_store_is_as_secret_as_the_whole() {
    let sharer = Sharer::new();
    sharer.program.write("home/.aws/sso/cache/token.json", "{}");
    sharer.program.write("large", data(MIB));
    sharer.program.ok(&words("store add large --store backup"));
    for path in ["home/.aws/sso", "home/.aws/sso/cache/token.json", "backup/blobs"] {
        for line in sharer.lines(path) {
            assert!(sharer.refusal(&line).contains("--allow-secrets"), "{line}");
        }
    }
}
