//! Every command, in each form that prints or writes in a way of its own.
//!
//! The lines are for `sh`, in [a scene](super::scene) that has their inputs and variables.

use crate::manual::commands;
use crate::*;

/// What a command is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    /// Its output is all of its work, so it may end quietly when nobody reads that.
    Prints,
    /// Its exit code is a verdict.
    Judges,
    /// It changes what is under `work/`.
    Writes,
    /// It answers at `$LISTEN` until it is stopped.
    Serves,
}

pub struct Case {
    pub job: Job,
    /// The exit code when nothing disturbs it.
    pub code: i32,
    /// What follows `baostream`. A `push` goes to `$INBOX`, a server of `work/store`.
    pub line: &'static str,
    /// Prepares `work/`.
    pub before: &'static str,
}

const fn case(job: Job, code: i32, line: &'static str, before: &'static str) -> Case {
    Case { job, code, line, before }
}

const STORE: &str =
    "baostream store add in/new.bao --name old; baostream store add in/v1 --name v1";
const ROTTEN_STORE: &str =
    "baostream store add in/new in/old in/v1; rot work/store/blobs/$NEW; rot work/store/blobs/$OLD";
const AGED_STORE: &str =
    "baostream store add in/new; baostream store add in/v1 --name v1; sleep 1.1";
const GARBAGE: &str = "baostream store add in/new; baostream store add in/v1 --name v1; \
                       baostream store rm v1";
const OLD_FILE: &str = "cp in/old work/file";
const OLD_APP: &str = "baostream get -r $SITE/ --hash $V1 -o work/app";
const OLD_SITE: &str = "baostream publish in/v1 --out work/site --feed stable --identity key";
const NEW_SITE: &str = "baostream publish in/v1 --out work/site --feed stable --identity key; \
                        baostream publish in/new --out work/site --feed stable --identity key";

use Job::{Judges, Prints, Serves, Writes};

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case(Writes, 0, "push in/large $INBOX --token-file token --retries 0", STORE),
    case(Writes, 0, "push in/new $INBOX --token-file token --retries 0 --from in/old", STORE),
    case(Writes, 0, "push in/new $INBOX --token-file token --retries 0 --name old", STORE),
    case(Writes, 0, "push in/v2 $INBOX --token-file token --retries 0 --archive --feed stable --identity key", STORE),

    case(Writes, 0, "store add in/new in/v1/readme in/v2/bin/tool", ""),
    case(Writes, 0, "store add in/v2 --archive --name v1 --from in/v1", STORE),
    case(Writes, 0, "store add - <in/new", STORE),
    case(Writes, 0, "store add in/new --in-place", STORE),
    case(Writes, 1, "store add in/new in/missing in/v2/readme", STORE),
    case(Writes, 0, "store pull $SITE/ --hash $V2", STORE),
    case(Writes, 0, "store pull $SERVER --all", STORE),
    case(Writes, 3, "store pull $ROTTEN/ --hash $NEW", STORE),
    case(Writes, 0, "store name old $V1", STORE),
    case(Writes, 0, "store name old --delete", STORE),
    case(Writes, 0, "store rm old v1", STORE),
    case(Writes, 4, "store rm old missing v1", STORE),
    case(Writes, 0, "store rm --older-than 1s", AGED_STORE),
    case(Writes, 0, "store gc", GARBAGE),
    case(Writes, 0, "store recover", "baostream store add in/new; rm work/store/baostream.db*"),
    case(Writes, 0, "store export $NEW work/file --store origin", OLD_FILE),
    case(Writes, 0, "store export $V2 work/app --store origin", "mkdir work/app; cp in/old work/app/data"),
    case(Writes, 3, "store export $NEW work/file", ROTTEN_STORE),
    case(Judges, 0, "store verify", STORE),
    case(Judges, 3, "store verify", ROTTEN_STORE),
    case(Prints, 0, "store gc --dry-run", GARBAGE),
    case(Prints, 0, "store cat old", STORE),
    case(Prints, 3, "store cat $NEW", ROTTEN_STORE),
    case(Prints, 0, "store ls", STORE),
    case(Prints, 0, "store ls v1", STORE),
    case(Prints, 0, "store du", STORE),
    case(Prints, 0, "store name", STORE),

    case(Writes, 0, "publish work/a work/b", "cp in/old work/a; cp in/new work/b"),
    case(Writes, 0, "publish work/file --from in/old", "cp in/old work/file; baostream publish work/file --pack; cp in/new work/file"),
    case(Writes, 0, "publish work/file", "cp in/old work/file; baostream publish work/file --pack; cp in/new work/file"),
    case(Writes, 0, "publish in/new in/old --out work/site --pack", ""),
    case(Writes, 0, "publish in/v2 --archive --from in/v1 --out work/site --feed stable --identity key", OLD_SITE),
    case(Writes, 0, "publish - --out work/site --feed log --identity key --follow <in/new", ""),
    case(Writes, 0, "publish in/v2 --archive --from last:1 --out work/site --feed stable --identity key", OLD_SITE),
    case(Writes, 0, "feed renew stable --out work/site --identity key --expires 1d", OLD_SITE),
    case(Writes, 0, "feed set stable $V1 --out work/site --identity key --replace-feed", NEW_SITE),
    case(Writes, 0, "feed end stable --out work/site --identity key", OLD_SITE),
    case(Prints, 0, "feed show site/feeds/stable", ""),
    case(Judges, 3, "feed show $SITE/feeds/stable --signer other.pub", ""),
    case(Writes, 0, "prune work/site --keep 1", NEW_SITE),
    case(Writes, 0, "pin $SITE/unproven -o work/file.pin", ""),
    case(Writes, 0, "pin -i in/SUMS $SITE/blobs/ -o work/files.pin --accept-changes --store work/store", "baostream pin $SITE/unproven -o work/files.pin; baostream store add in/old"),
    case(Writes, 1, "publish work/a work/missing", "cp in/old work/a"),

    case(Writes, 0, "get $SERVER/blobs/$NEW -o work/file", ""),
    case(Writes, 0, "get $SITE/ --hash $NEW -o work/file", OLD_FILE),
    case(Writes, 0, "get $SITE/ --hash $LONG -o work/file", "baostream get $ROTTEN/ --hash $LONG -o work/file || test -s work/file.baostream.part"),
    case(Writes, 0, "get $SITE/ --hash $NEW -o work/file --range 1000-50000", OLD_FILE),
    case(Writes, 0, "get $SITE/ --hash $NEW -o work/file --store work/store", STORE),
    case(Writes, 0, "get $SITE/unproven --hash $NEW -o work/file", OLD_FILE),
    case(Writes, 0, "get $SITE/feeds/log --signer key.pub --follow -o work/log", "head -c 20000 in/new >work/log"),
    case(Writes, 3, "get $ROTTEN/ --hash $NEW -o work/file", OLD_FILE),
    case(Writes, 0, "get -r $SERVER/blobs/$V2 -o work/new/app", ""),
    case(Writes, 0, "get -r $SITE/feeds/stable --signer key.pub -o work/app --delete", OLD_APP),
    case(Writes, 0, "get -r $SITE/ --hash $V2 -o work/app --delete --delay-updates --no-pack", OLD_APP),
    case(Writes, 0, "get -r $SITE/ --hash $V2 -o work/app --delete --atomic", OLD_APP),
    case(Writes, 0, "get -r $SITE/ --hash $MANY -o work/app", ""),
    case(Writes, 3, "get -r $ROTTEN/ --hash $V2 -o work/app --delete", OLD_APP),
    case(Writes, 0, "get -i in/SUMS $SITE/blobs/ -o work/files", ""),
    case(Prints, 0, "get -r $SITE/ --hash $V2 -o work/app --delete --dry-run", OLD_APP),
    case(Prints, 0, "get $SITE/ --hash $NEW -o -", ""),
    case(Prints, 3, "get $ROTTEN/ --hash $NEW -o -", ""),
    case(Prints, 0, "get $SITE/feeds/log --signer key.pub --follow -o -", ""),
    case(Prints, 0, "ls $SITE/ --hash $V2", ""),
    case(Prints, 0, "ls $SERVER", ""),
    case(Judges, 0, "audit $SITE/ --hash $NEW", ""),
    case(Judges, 3, "audit $ROTTEN/ --hash $NEW", ""),
    case(Judges, 3, "audit -r $ROTTEN/ --hash $V2", ""),
    case(Judges, 0, "audit -r $SITE/ --hash $V2 --all", ""),
    case(Judges, 3, "audit -r $ROTTEN/ --hash $V2 --all", ""),
    case(Prints, 0, "sign $SERVER/blobs/$NEW --token-file token --expires 1h", ""),
    case(Judges, 0, "play $SITE/ --hash $NEW --player 'sh player'", ""),
    case(Judges, 3, "play $ROTTEN/ --hash $NEW --player 'sh player'", ""),
    case(Judges, 1, "mount $SITE/ in --hash $V1 --store work/store", STORE),
    case(Serves, 0, "play $SITE/ --hash $NEW --listen $LISTEN", ""),
    case(Serves, 0, "serve in/new in/old --listen $LISTEN", ""),

    case(Writes, 0, "encode in/new work/file --print-hash", OLD_FILE),
    case(Writes, 0, "encode - work/file <in/new", OLD_FILE),
    case(Writes, 0, "encode in/new --outboard work/file", OLD_FILE),
    case(Prints, 0, "encode in/new", ""),
    case(Writes, 0, "decode $NEW in/new.bao work/file", OLD_FILE),
    case(Writes, 3, "decode $NEW in/rotten.bao work/file", OLD_FILE),
    case(Prints, 0, "decode $NEW in/new.bao", ""),
    case(Prints, 3, "decode $NEW in/rotten.bao", ""),
    case(Writes, 0, "slice 1000 50000 in/new.bao work/file", OLD_FILE),
    case(Prints, 0, "slice 1000 50000 in/new.bao", ""),
    case(Writes, 0, "decode-slice $NEW 1000 50000 in/new.slice work/file", OLD_FILE),
    case(Prints, 0, "decode-slice $NEW 1000 50000 in/new.slice", ""),
    case(Writes, 0, "update work/file --changed 70000-70000", "cp in/new work/file; baostream publish work/file; rot work/file"),
    case(Prints, 0, "hash in/old in/new", ""),
    case(Prints, 0, "hash --raw in/new", ""),
    case(Prints, 0, "hash -r in/v1", ""),
    case(Judges, 0, "hash --check work/SUMS", "baostream hash in/old in/new >work/SUMS"),
    case(Judges, 1, "hash --check work/SUMS", "cp in/new work/file; baostream hash in/old work/file >work/SUMS; rot work/file"),

    case(Writes, 0, "man work/pages", "mkdir work/pages; echo old >work/pages/baostream.1"),
    case(Prints, 0, "man", ""),
    case(Prints, 0, "completions bash", ""),
    case(Prints, 0, "help get", ""),
    case(Prints, 0, "--version", ""),
];

#[test]
fn the_table_has_every_command() {
    let program = baostream!();
    for command in commands(&program, &[]) {
        let mut forms = Vec::new();
        for subcommand in commands(&program, &[&command]) {
            forms.push(format!("{command} {subcommand} "));
        }
        if forms.is_empty() {
            forms.push(format!("{command} "));
        }
        for form in forms {
            let has_it = |case: &Case| format!("{} ", case.line).starts_with(&form);
            assert!(CASES.iter().any(has_it), "add `{form}` to the table");
        }
    }
}
