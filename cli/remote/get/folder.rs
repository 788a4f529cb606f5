//! `get -r` and `get -i`: their flags, and what they print.

use super::advice::advise;
use crate::exit::{self, Code, Exit, say};
use crate::output;
use crate::remote::ls::shown;
use crate::remote::report;
use baostream_client::{Change, Error, Filter, FolderReport, Pattern, Remote, WriteOptions};
use indicatif::{HumanBytes, HumanCount};
use serde_json::json;
use std::io::{BufWriter, Write};
use std::path::Path;

/// More failures than this are only counted. `--json` has them all.
const NAMED: usize = 100;

#[derive(clap::Args)]
#[command(next_help_heading = "With -r or -i")]
#[group(requires = "many")]
pub struct Flags {
    /// Download only files that match GLOB; may be repeated. A pattern without a slash matches a
    /// name at any depth. A pattern with a slash matches a path in the folder
    #[arg(long, value_name = "GLOB")]
    include: Vec<Pattern>,
    /// Leave out files that match GLOB, even if --include matches them; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<Pattern>,
    /// Delete local files that the remote folder does not have, after all other files are verified.
    /// Files that --include or --exclude leave out are kept
    #[arg(long)]
    pub delete: bool,
    /// Let --delete remove most of a folder's files, or files in .git, .ssh or a store, even if no
    /// earlier get wrote them
    #[arg(long, requires = "delete")]
    allow_mass_delete: bool,
    /// Put all files in place together at the end. If any file fails, put none in place
    #[arg(long)]
    delay_updates: bool,
    /// Build the new folder beside the old folder, and swap the two in one step
    #[arg(long, conflicts_with = "delay_updates")]
    atomic: bool,
    /// List what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also create symlinks that point outside the folder
    #[arg(long)]
    unsafe_links: bool,
}

/// How much to say.
#[derive(Clone, Copy)]
pub struct Manner {
    pub quiet: bool,
    pub json: bool,
}

impl Flags {
    pub fn options(&self) -> WriteOptions {
        let mut options = WriteOptions::default();
        options.filter =
            Filter::default().include(self.include.clone()).exclude(self.exclude.clone());
        options.deletes = self.delete;
        options.allows_mass_delete = self.allow_mass_delete;
        options.delays = self.delay_updates;
        options.is_atomic = self.atomic;
        options.is_dry = self.dry_run;
        options.allows_any_link = self.unsafe_links;
        options
    }

    /// Prints the result, and fails if any entry did.
    pub fn print(
        &self,
        remote: &Remote,
        mut done: FolderReport,
        folder: &Path,
        manner: Manner,
    ) -> anyhow::Result<()> {
        let refusal = match done.failures.first() {
            Some(Error::MassDelete { .. }) => Some(done.failures.remove(0)),
            _ => None,
        };
        let failures =
            Vec::from_iter(std::mem::take(&mut done.failures).into_iter().map(Failure::new));
        failures.iter().take(NAMED).for_each(|failure| say(&failure.message));
        if !manner.quiet {
            self.summarise(remote, &done, failures.is_empty());
        }
        let mut out = BufWriter::new(output::report());
        let printed = if manner.json {
            writeln!(out, "{}", self.as_json(remote, &done, folder, &failures))
        } else if self.dry_run {
            done.changes.iter().try_for_each(|(path, change)| {
                writeln!(out, "{:<6} {}", word(*change), shown(&path.to_string_lossy()))
            })
        } else if let Some(hash) = done.hash
            && done.is_exact
        {
            writeln!(out, "{hash}  {}", folder.display())
        } else {
            Ok(())
        };
        let printed = printed.and_then(|()| out.flush());
        if let Some(error) = refusal {
            return Err(advise(error, true));
        }
        self.verdict(&failures, done.is_held_back)?;
        Ok(printed?)
    }

    fn summarise(&self, remote: &Remote, done: &FolderReport, is_complete: bool) {
        let count = |count, what| format!("{} {what}", HumanCount(count));
        let mut parts = vec![
            format!("{} ({})", count(done.fetched, "fetched"), HumanBytes(done.size - done.reused)),
            count(done.copied, "copied locally"),
            count(done.unchanged, "unchanged"),
        ];
        parts.extend((done.linked > 0).then(|| count(done.linked, "linked")));
        parts.extend(self.delete.then(|| count(done.deleted, "deleted")));
        let label = if self.dry_run { "files (dry run)" } else { "files" };
        say(format_args!("{label}: {}", parts.join(", ")));
        if done.left > 0 {
            let more = if done.may_have_more_left { " or more" } else { "" };
            say(format_args!(
                "left {}{more} that the source does not have; --delete removes them",
                count(done.left, if done.left == 1 { "file" } else { "files" })
            ));
        }
        if done.hash.is_some() && !done.is_exact && is_complete && !self.dry_run {
            say("no hash is printed, since the folder is not an exact copy of the source");
        }
        report::say_reused(done.reused, done.size);
        if done.fetched > 0 && !self.dry_run {
            report::summarise(remote);
        }
        let taken = done.fetched + done.copied + done.unchanged + done.linked;
        if taken == 0 && is_complete && !self.include.is_empty() {
            say("no file matches --include; `baostream ls` shows the paths");
        }
    }

    fn as_json(
        &self,
        remote: &Remote,
        done: &FolderReport,
        folder: &Path,
        failures: &[Failure],
    ) -> serde_json::Value {
        let failed = failures.iter().map(|it| json!({ "path": it.path, "error": it.message }));
        let mut result = json!({
            "hash": done.hash.map(|hash| hash.to_string()),
            "path": folder.to_string_lossy(),
            "size": done.size,
            "fetched": done.size - done.reused,
            "reused": done.reused,
            "files": { "fetched": done.fetched, "copied": done.copied, "unchanged": done.unchanged },
            "linked": done.linked,
            "deleted": done.deleted,
            "left": done.left,
            "exact": done.is_exact,
            "held_back": done.is_held_back,
            "failed": Vec::from_iter(failed),
            "mirrors": report::mirrors_as_json(remote),
        });
        if self.dry_run {
            result["changes"] = (done.changes.iter())
                .map(|(path, it)| json!({ "path": path.to_string_lossy(), "change": word(*it) }))
                .collect();
        }
        result
    }

    fn verdict(&self, failures: &[Failure], is_held_back: bool) -> Result<(), Exit> {
        let codes = Vec::from_iter(failures.iter().map(|failure| failure.code));
        let Some(code) = Code::gravest(&codes) else {
            return Ok(());
        };
        let count = HumanCount(failures.len() as u64);
        let paths = if failures.len() == 1 { "path" } else { "paths" };
        let unnamed = if failures.len() > NAMED { " (--json names them all)" } else { "" };
        let outcome = match (self.dry_run, self.delay_updates, self.delete) {
            (true, ..) => "would fail",
            _ if self.atomic => "failed, so the folder is as it was",
            (_, true, _) if is_held_back => "failed, so the updates were held back",
            (.., true) if is_held_back => "failed, so the deletions were held back",
            _ => "failed",
        };
        Err(Exit(code, format!("{count} {paths} {outcome}{unnamed}")))
    }
}

struct Failure {
    path: String,
    message: String,
    code: Code,
}

impl Failure {
    fn new(error: Error) -> Self {
        let path = if let Error::Member { path, .. } = &error { path.clone() } else { "".into() };
        let error = advise(error, true);
        let code = Some(exit::code(&error)).filter(|code| *code != Code::Usage);
        Self { path, message: format!("{error:#}"), code: code.unwrap_or(Code::Other) }
    }
}

fn word(change: Change) -> &'static str {
    match change {
        Change::Delete => "delete",
        Change::Fetch => "fetch",
        Change::Copy => "copy",
        Change::Mode => "chmod",
        Change::Link => "link",
        Change::Folder => "mkdir",
        _ => "update",
    }
}
