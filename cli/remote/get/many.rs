//! `get` of many files: a directory, or a list.

use super::Get;
use super::advice::advise;
use super::folder::Manner;
use crate::exit::usage;
use crate::input;
use crate::remote::target::Version;
use baostream_client::{Feed, FolderReport, ListedFile, Output};
use indicatif::ProgressBar;
use std::path::PathBuf;

impl Get {
    /// Downloads the files of `list`, or else of the directory, and prints the result.
    pub(super) async fn fetch_many(
        &self,
        version: &Version,
        list: Option<Vec<ListedFile>>,
        bar: &ProgressBar,
    ) -> anyhow::Result<()> {
        if self.connection.short_netrc {
            return Err(usage(
                "-n is a dry run in rsync and a login in curl; write --dry-run or --netrc",
            ));
        }
        let (remote, feed) = (&version.remote, version.feed.as_ref());
        let (mut done, path) = self.download_many(version, list).await?;
        bar.finish_and_clear();
        // A follower tries again if the mirrors were the cause, so it needs that error itself.
        let lacking = done.failures.iter().position(|failure| failure.report().is_some());
        if let Some(index) = lacking.filter(|_| self.follows()) {
            return Err(done.failures.swap_remove(index).into());
        }
        let goes_on = self.follows() && !feed.is_some_and(Feed::is_final);
        let manner = Manner { quiet: self.quiet || goes_on, json: self.json };
        self.folder.print(remote, done, &path, manner)
    }

    async fn download_many(
        &self,
        version: &Version,
        list: Option<Vec<ListedFile>>,
    ) -> anyhow::Result<(FolderReport, PathBuf)> {
        let Version { remote, hash, feed } = version;
        let (mut download, output) = match (list, self.output.clone()) {
            (Some(_), None) if self.folder.delete => {
                return Err(usage("--delete with -i needs the folder named with -o"));
            }
            (Some(files), None) => (remote.download_list(files), Output::Derived(".".into())),
            (Some(files), Some(path)) => (remote.download_list(files), Output::Given(path)),
            (None, path) => {
                let download = remote.download_folder(self.location()?.hash_of(version)?);
                (download, Output::for_folder(path.as_deref(), &self.url(feed.as_ref())?, *hash)?)
            }
        };
        if matches!(output, Output::Derived(_)) && !self.force && !self.folder.delete {
            download = if self.follows() {
                download.keep_existing_except(&self.written)
            } else {
                download.keep_existing()
            };
        }
        download = download.protect(self.inputs());
        if let Some(base) = &self.base {
            download = download.base(base);
        }
        if let Some(max_size) = self.max_size {
            download = download.max_size(max_size);
        }
        let path = output.path().to_owned();
        input::not_a_url(&path, input::UPLOAD_AFTERWARDS)?;
        if path.is_file() {
            return Err(usage(format!("{path:?} is a file; remove it, or name a folder with -o")));
        }
        Ok((self.folder.apply(download).run(&path).await.map_err(advise)?, path))
    }
}
