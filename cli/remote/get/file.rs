//! `get` of one file, which may still grow, and what it prints.

use super::Get;
use super::advice::advise;
use crate::exit::{Code, Exit, say, usage};
use crate::input;
use crate::output;
use crate::remote::options::no_hash;
use crate::remote::report;
use crate::remote::target::Version;
use crate::signals::closed_pipe;
use baostream_client::{
    Downloaded, Error, Fault, Feed, FeedError, Mirror, Output, Remote, Subscription,
};
use indicatif::ProgressBar;
use std::io::Write;
use std::path::{Path, PathBuf};

impl Get {
    /// Downloads a file as it is now, and prints the result.
    pub(super) async fn fetch_file(
        &self,
        version: &Version,
        bar: &ProgressBar,
    ) -> anyhow::Result<()> {
        let Some((done, path)) = self.download(version).await? else {
            bar.reset();
            return self.fetch_many(version, None, bar).await;
        };
        bar.finish_and_clear();
        if version.feed.as_ref().is_some_and(Feed::is_growing) && !self.quiet {
            say("this file still grows; --follow also gives the bytes that are yet to come");
        }
        self.print(&version.remote, &done, path.as_deref())
    }

    /// Gives none if the URL turns out to be a folder's.
    async fn download(
        &self,
        version: &Version,
    ) -> anyhow::Result<Option<(Downloaded, Option<PathBuf>)>> {
        let may_be_folder = !self.to_stdout() && self.range.is_none() && self.checksum.is_none();
        let remote = version.remote.clone();
        let (remote, hash) = match version.hash {
            Some(hash) => match remote.follow(hash).await {
                Ok((remote, hash)) => (remote, Some(hash)),
                // It may be a subtree.
                Err(Error::NoMember(_)) if may_be_folder => return Ok(None),
                Err(error) => return Err(error.into()),
            },
            None => (remote, None),
        };
        let Some(mut download) = remote.download_by(hash, self.checksum.clone()) else {
            let other =
                || usage(format!("{}, or another digest with --checksum sha256:HEX", no_hash()));
            return Err(self.location()?.no_signer().unwrap_or_else(other));
        };
        if let Some(range) = self.range {
            download = download.range(range);
        }
        if let Some(base) = &self.base {
            download = download.base(base);
        }
        if let Some(max_size) = self.max_size {
            download = download.max_size(max_size);
        }
        if self.to_stdout() {
            return Ok(Some((download.to_writer(output::data()).await?, None)));
        }
        let output =
            Output::for_file(self.output.as_deref(), &self.url(version.feed.as_ref())?, hash)?;
        let output = output.protect(self.inputs()).map_err(advise)?;
        if matches!(output, Output::Derived(_)) && !self.force {
            download = download.keep_existing_except(&self.written);
        }
        let path = output.path().to_owned();
        // A folder's member is a file, whatever it holds, and so is what a feed calls one.
        let may_be_folder = may_be_folder && hash == version.hash && version.feed.is_none();
        if may_be_folder {
            download = download.refuse_directory();
        }
        if !(may_be_folder && path.is_dir()) {
            input::output_file(&path)?;
        }
        match download.to_file(&path).await {
            Ok(done) => Ok(Some((done, Some(path)))),
            Err(Error::IsDirectory) => Ok(None),
            Err(error) => {
                if path.is_dir() && error.report().is_none() {
                    input::output_file(&path)?;
                }
                Err(advise(error))
            }
        }
    }

    /// Downloads a file as it grows.
    pub(super) async fn tail(
        &self,
        remote: &Remote,
        subscription: Subscription,
        first: &Feed,
        bar: &ProgressBar,
    ) -> anyhow::Result<()> {
        let mut tail = subscription.tail();
        if let Some(range) = self.range {
            tail = tail.range(range);
        }
        if let Some(max_size) = self.max_size {
            tail = tail.max_size(max_size);
        }
        let (done, path) = if self.to_stdout() {
            tokio::select! {
                done = tail.to_writer(output::data()) => (done, None),
                error = closed_pipe() => return Err(error.into()),
            }
        } else if self.range.is_some() {
            return Err(usage("--range with --follow writes to standard output; add -o -"));
        } else {
            let output = Output::for_file(
                self.output.as_deref(),
                &self.url(Some(first))?,
                Some(first.hash()),
            )?;
            let output = output.protect(self.inputs()).map_err(advise)?;
            input::output_file(output.path())?;
            if self.force {
                tail = tail.force();
            }
            (tail.to_file(output.path()).await, Some(output.path().to_owned()))
        };
        bar.finish_and_clear();
        let is_rewritten =
            |(_, fault): &(Mirror, Fault)| matches!(fault, Fault::Feed(FeedError::Rewritten(_)));
        let done = done.map_err(|error| match error.report() {
            Some(report) if path.is_some() && report.faults.iter().any(is_rewritten) => {
                Exit(Code::Verification, format!("{error}; --force replaces the output")).into()
            }
            _ => advise(error),
        })?;
        self.print(remote, &done, path.as_deref())
    }

    fn print(&self, remote: &Remote, done: &Downloaded, path: Option<&Path>) -> anyhow::Result<()> {
        if !self.quiet {
            report::say_reused(done.reused, done.size);
            if done.reused < done.size {
                report::summarise(remote);
            }
        }
        let Some(path) = path.filter(|path| self.json || !path.starts_with("/dev")) else {
            if self.checksum.is_some() {
                say(format_args!("its BLAKE3 hash is {}", done.hash));
            }
            return Ok(());
        };
        if self.json {
            let (hash, path, mirrors) =
                (done.hash.to_string(), path.to_string_lossy(), report::mirrors_as_json(remote));
            let result = serde_json::json!({ "hash": hash, "path": path, "size": done.size, "reused": done.reused, "mirrors": mirrors });
            return Ok(writeln!(output::report(), "{result}")?);
        }
        // With a range the file is only a part of the blob, so this would not be its hash.
        if self.range.is_none() {
            writeln!(output::report(), "{}  {}", done.hash, path.display())?;
        }
        Ok(())
    }
}
