//! What `get` prints for one file.

use super::Get;
use crate::exit::say;
use crate::output;
use crate::remote::report;
use baostream_client::{Downloaded, Feed, Version};
use std::io::Write;
use std::path::Path;

impl Get {
    pub(super) fn print_file(
        &self,
        version: &Version,
        done: &Downloaded,
        path: Option<&Path>,
    ) -> anyhow::Result<()> {
        let remote = &version.remote;
        if version.feed.as_ref().is_some_and(Feed::is_growing) && !self.quiet {
            say("this file still grows; add --follow to also get the bytes that are added later");
        }
        if !self.quiet {
            report::say_reused(done.reused, done.size);
            if done.reused < done.size {
                report::summarise(remote);
            }
        }
        let Some(path) = path.filter(|path| self.json || !path.starts_with("/dev")) else {
            if version.hash.is_none() {
                say(format_args!("its BLAKE3 hash is {}", done.hash));
            }
            return Ok(());
        };
        if self.json {
            let hash = done.hash.to_string();
            let path = path.to_string_lossy();
            let mirrors = report::mirrors_as_json(remote);
            let result = serde_json::json!({ "hash": hash, "path": path, "size": done.size, "reused": done.reused, "mirrors": mirrors });
            return Ok(writeln!(output::report(), "{result}")?);
        }
        // With a range the file is only a part of the blob, so this would not be its hash.
        if self.range.is_none() {
            if version.hash.is_none() && !self.quiet {
                say("the checksum matches; the next line has the file's BLAKE3 hash");
            }
            writeln!(output::report(), "{}  {}", done.hash, path.display())?;
        }
        Ok(())
    }
}
