//! A vendor's year, on a clock that the test moves.

use super::*;
use std::cell::Cell;

struct Year {
    program: Program,
    site: Host,
    start: u64,
    day: Cell<u64>,
}

impl Year {
    /// Runs a line today, on the machine `machine`, which remembers for itself.
    #[track_caller]
    fn run(&self, machine: &str, code: i32, line: &str) -> String {
        let mut command = self.program.command(&words(line));
        command.env("LD_PRELOAD", self.program.path("clock.so"));
        command.env("DAYS_AHEAD", self.day.get().to_string());
        command.env("XDG_STATE_HOME", self.program.path(format!("state-of-{machine}")));
        Job::of(&mut command).ends(code)
    }

    fn certify(&self, key: &str, serial: u64) {
        let today = self.start + self.day.get() * DAY;
        certify_for(&self.program, key, "key", serial, today - 60..today + 200 * DAY);
    }

    /// CI starts afresh each time, with no old files.
    fn release(&self, number: usize, rest: &str) {
        let folder = write_release(&self.program, number);
        let line =
            format!("publish {folder} --out site --feed stable --from last:2 --identity {rest}");
        self.run(&folder, 0, &line);
    }

    fn update_line(&self, reader: &str) -> String {
        let url = self.site.origin();
        format!(
            "get -r {url}/feeds/stable --signer key.pub -o {reader} --delete --atomic --retries 0"
        )
    }

    #[track_caller]
    fn update(&self, reader: &str, expected: &str) {
        self.run(reader, 0, &self.update_line(reader));
        assert_eq!(hash_of(&self.program, reader), hash_of(&self.program, expected), "{reader}");
    }
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "needs a dynamic program, to preload its clock")]
fn readers_who_are_one_five_and_nine_releases_behind_reach_the_right_tree_unattended() {
    let program = with_keys(baostream!());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/network/feeds/clock.c");
    let compile = ["-shared", "-fPIC", source, "-o", "clock.so", "-ldl"];
    assert!(program.other("cc", &compile).status().unwrap().success());
    let site = host(&program, "site");
    let year = Year { program, site, start: now(), day: Cell::new(0) };
    let program = &year.program;
    let set = |release: &str, key: &str| {
        let hash = hash_of(program, release);
        year.run("vendor", 0, &format!("feed set stable {hash} --out site --identity {key}"));
    };
    let mut stolen = Vec::new();

    for month in 0..12 {
        year.day.set(month * 30);
        match month {
            0 => {
                year.release(1, "key --expires 45d");
                year.update("nine-behind", "v1");
            }
            // The first change of key: the one that readers hold goes offline.
            1 => {
                year.certify("ci1", 1);
                year.release(2, "ci1");
            }
            2 => year.release(3, "ci1"),
            3 => {
                year.release(4, "ci1");
                set("v3", "ci1");
                year.update("daily", "v3");
            }
            4 => {
                year.certify("ci2", 2);
                year.release(5, "ci2");
                year.update("five-behind", "v5");
            }
            // With no release this month, the feed would expire.
            5 => _ = year.run("vendor", 0, "feed renew stable --out site --identity ci2"),
            6 => {
                year.update("daily", "v5");
                year.release(6, "ci2");
                program.write("evil/large", "evil");
                year.run("thief", 0, "publish evil --out site --feed stable --identity ci2");
                let feed = program.read("site/feeds/stable");
                stolen = signed_with(program, "ci2", &feed, |it| {
                    it.sequence = Statement::MAX_SEQUENCE;
                    it.expires = Some(year.start + 1000 * DAY);
                });
                program.write("site/feeds/stable", &stolen);
                year.update("daily", "evil");
                year.certify("ci3", 3);
                set("v6", "ci3 --expires 45d");
                year.update("daily", "v6");
            }
            7 | 8 => year.release(month as usize, "ci3"),
            9 => {
                year.release(9, "ci3");
                year.update("one-behind", "v9");
            }
            10 => year.release(10, "ci3"),
            _ => {}
        }
        year.run("vendor", 0, "prune site --keep 3");
    }

    let readers = ["daily", "one-behind", "five-behind", "nine-behind"];
    for reader in readers {
        year.update(reader, "v10");
    }
    let blobs = files_under(&program.path("site/blobs"));
    assert_eq!(blobs.iter().filter(|path| path.extension().is_none()).count(), 3 * 3 + 1);

    let present = program.read("site/feeds/stable");
    program.write("site/feeds/stable", stolen);
    for reader in readers {
        year.run(reader, 3, &year.update_line(reader));
    }
    program.write("site/feeds/stable", present);
    year.day.set(365);
    assert!(year.run("daily", 3, &year.update_line("daily")).contains("expired"));
}
