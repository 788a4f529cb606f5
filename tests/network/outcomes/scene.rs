//! The inputs and hosts of the table's lines, and a view of the work that a line has done.
//!
//! | Name | Is |
//! |---|---|
//! | `in/old`, `in/new`, `in/long` | Files, with the hashes `$OLD`, `$NEW` and `$LONG` |
//! | `in/v1`, `in/v2`, `in/many` | Folders, with the hashes `$V1`, `$V2` and `$MANY` |
//! | `$SITE`, `$ROTTEN` | A static host of all those, and one that damages the larger files |
//! | `$SERVER` | A server of the store `origin` |
//! | `work/` | Where a line writes. `work/store` is the default store |

use super::Case;
use crate::contents::{Contents, Item, contents};
use crate::feeds::with_keys;
use crate::manual::path_with_baostream;
use crate::*;
use baostream_harness::{Host, hash};
use baostream_protocol::Feed;
use std::process::{Command, Output};

const INPUTS: &str = r#"
mkdir -p in/v1/bin in/v1/gone in/v1/becomes-file in/many tmp
seq 20000 >in/old
seq 0 20000 >in/new
seq 80000 >in/long
cp in/old in/v1/data
for name in readme bin/tool moves gone/file becomes-file/file becomes-folder; do echo $name >in/v1/$name; done
for name in $(seq 70); do echo $name >in/many/$name; done

cp -r in/v1 in/v2
(
  cd in/v2
  rm -r gone becomes-file becomes-folder
  mkdir becomes-folder empty
  for name in readme becomes-file becomes-folder/file; do echo new $name >$name; done
  cp ../new data
  mv moves moved
  chmod +x bin/tool
  ln -s bin/tool link
)

baostream encode in/new in/new.bao
baostream slice 1000 50000 in/new.bao in/new.slice
cp in/new.bao in/rotten.bao
rot in/rotten.bao
for name in old new; do hash=$(baostream hash --no-names in/$name); echo "$hash  $hash"; done >in/SUMS

baostream publish in/v1 in/long in/many --out site
baostream publish in/new --from in/old --out site --feed log --identity key
baostream publish in/v2 --archive --from in/v1 --out site --feed stable --identity key
cp in/new site/unproven
baostream store add in/v2 --archive --pack --name app --store origin
echo secret >token
echo 'baostream get "$1" --hash $NEW --retries 0 -o - >/dev/null' >player
"#;

/// Changes one byte of a file.
const ROT: &str = "rot() { printf X | dd of=$1 bs=1 seek=70000 conv=notrunc 2>/dev/null; }";
/// All that a line may change.
const CHANGING: &str = "work state data tmp";

pub struct Scene {
    pub program: Program,
    variables: Vec<(&'static str, String)>,
    _hosts: [Host; 2],
    _server: Option<Running>,
}

impl Scene {
    pub fn new() -> Self {
        let program = with_keys(baostream!());
        // Just enough for `push` to make a resumable upload.
        program.write("in/large", data(8 * MIB + 1));
        let site = Host::site(program.path("site"), |_, _| {});
        let rotten = Host::site(program.path("site"), |request, bytes| {
            if request.is_pack() {
                bytes.clear();
            } else if !request.is_outboard() && bytes.len() > 70_000 {
                *bytes.last_chunk_mut::<20_000>().unwrap().first_mut().unwrap() ^= 1;
            }
        });
        let variables = vec![("SITE", site.origin()), ("ROTTEN", rotten.origin())];
        let mut scene = Self { program, variables, _hosts: [site, rotten], _server: None };
        scene.must(INPUTS);

        for (name, path) in [("OLD", "in/old"), ("NEW", "in/new"), ("LONG", "in/long")] {
            scene.variables.push((name, hash(&scene.program.read(path)).to_string()));
        }
        for (name, path) in [("V1", "in/v1"), ("V2", "in/v2"), ("MANY", "in/many")] {
            let hash = scene.program.text(&["hash", "-r", "--archive", "--no-names", path]);
            scene.variables.push((name, hash.trim().to_owned()));
        }
        let server = scene.program.serve(&["--store", "origin"]);
        scene.variables.push(("SERVER", server.origin()));
        scene._server = Some(server);
        scene
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.program.other("sh", &["-ec", &format!("{ROT}\n{script}")]);
        command.envs(self.variables.clone()).env("PATH", path_with_baostream());
        command.env("BAOSTREAM_STORE", "work/store").env("TMPDIR", self.program.path("tmp"));
        command
    }

    #[track_caller]
    pub fn must(&self, script: &str) {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Prepares `work/` for a case, and saves it for [`Scene::restore`].
    pub fn prepare(&self, case: &Case) {
        self.must(&format!("rm -rf saved {CHANGING}; mkdir saved {CHANGING}\n{}", case.before));
        self.must(&format!("cp -a {CHANGING} saved"));
    }

    pub fn restore(&self) {
        self.must(&format!("rm -rf {CHANGING}; cp -a saved/* ."));
    }

    /// The server that a `push` needs, run by the program `wrapper` if that is not empty.
    pub fn inbox(&self, line: &str, wrapper: &str) -> Option<Running> {
        if !line.starts_with("push ") {
            return None;
        }
        let serve = "baostream serve --listen 127.0.0.1:0 --write-token-file token";
        Some(Running::start(&mut self.shell(&format!("exec {wrapper} {serve}"))))
    }

    /// The command for a line, run by the program `wrapper` if that is not empty.
    pub fn command(&self, line: &str, wrapper: &str, inbox: Option<&Running>) -> Command {
        let mut command = self.shell(&format!("exec {wrapper} baostream {line}"));
        if let Some(inbox) = inbox {
            command.env("INBOX", &inbox.url);
        }
        command
    }

    /// Runs a line undisturbed.
    pub fn run(&self, line: &str) -> Output {
        let inbox = self.inbox(line, "");
        self.command(line, "", inbox.as_ref()).output().unwrap()
    }

    /// What a user would find under `work/`, without what differs from one run to the next.
    pub fn work(&self) -> Contents {
        let mut work = Contents::new();
        for (path, item) in contents(&self.program.path("work")) {
            let is_feed = path.contains("/feeds/") && !path.contains(['~', '.']);
            if is_feed && let Item::File(bytes) = &item {
                match Feed::parse(bytes) {
                    Ok(feed) if feed.is_growing() => {}
                    Ok(feed) => {
                        let state = (feed.hash(), feed.is_final(), feed.expires().is_some());
                        work.insert(path, fact(format_args!("{state:?}")));
                    }
                    Err(_) => _ = work.insert(path, item),
                }
            } else if !is_scaffolding(&path) {
                work.insert(path, item);
            }
        }
        if self.program.path("work/store").exists() {
            work.extend(self.store());
        }
        work
    }

    /// What the commands say of the store.
    fn store(&self) -> Contents {
        let mut facts = Contents::new();
        let store =
            |args: &[&str]| self.program.run(&[&["store", "--store", "work/store"], args].concat());
        let listed = String::from_utf8(store(&["ls", "--all", "--json"]).stdout).unwrap();
        for entry in listed.lines().map(|line| json(line.as_bytes())) {
            let hash = &entry["hash"].as_str().unwrap()[..8];
            if entry["label"] == "pack of an unfinished push" {
                facts.insert("store: unfinished push".into(), fact(hash));
                continue;
            }
            facts.insert(format!("store: blob {hash}"), fact(&entry["size"]));
            if entry["kept"] == "added" {
                facts.insert(format!("store: hold on {hash}"), fact(&entry["uploaders"]));
            }
            if !entry["pack"].is_null() {
                facts.insert(format!("store: pack of {hash}"), fact(&entry["pack"]));
            }
            for name in entry["names"].as_array().unwrap() {
                facts.insert(format!("store: name {name}"), fact(hash));
            }
        }
        if !facts.is_empty() && !store(&["verify"]).status.success() {
            facts.insert("store: damage".into(), fact(true));
        }
        facts
    }
}

fn fact(value: impl ToString) -> Item {
    Item::File(value.to_string().into())
}

/// Whether a path is a temporary file, a lock, a growing file's run, a site's record or the inside of the store.
fn is_scaffolding(path: &str) -> bool {
    path.split('/').any(|name| name.starts_with(".baostream-"))
        || path.split('/').next() == Some("store")
        || path.contains("/feeds/")
        || path.starts_with("site/records")
        || path.ends_with(".baostream.part")
}

/// The paths at which `found` is like none of `allowed`, and what is there.
pub fn differences(found: &Contents, allowed: &[&Contents]) -> Vec<String> {
    let mut paths = std::collections::BTreeSet::from_iter(found.keys());
    for contents in allowed {
        paths.extend(contents.keys());
    }
    let mut differences = Vec::new();
    for path in paths {
        if allowed.iter().all(|contents| contents.get(path) != found.get(path)) {
            differences.push(match found.get(path) {
                Some(item) => format!("{path} is {item:?}"),
                None => format!("{path} is missing"),
            });
        }
    }
    differences
}
