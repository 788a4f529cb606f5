//! `mount`: a folder that any program can read, verified.

use super::caching::{Caching, say_not_cached};
use super::options::{Connection, Location};
use crate::exit::{Code, Exit, say, usage};
use crate::output;
use crate::signals::{hangup, stop_signal};
use anyhow::Context;
use baostream_client::{Event, Mirror};
use baostream_mount::MountOptions;
use baostream_store::Store;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

/// Mount a remote folder, so that any program can read its files, verified
///
/// The mount fetches only what programs read or are likely to read next, and keeps that data in a
/// cache. A read that cannot be verified fails with EIO. The command prints the mount's path when
/// the mount is ready. Ctrl-C unmounts it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream mount model.pin model
  baostream mount http://host:8080/dirs/HASH/ data --store /var/cache/data --quota 200G
  baostream mount https://a.example/feeds/env env --signer release.pub --follow
  baostream mount https://a.example/ env --hash HASH --record start.trace")]
#[command(mut_arg("url", |it| it.help("What to mount: a folder's URL, a pin (NAME.pin or NAME.pin/PATH), or a feed's URL").index(1)))]
#[command(mut_arg("store", |it| it.help("Cache downloaded data in the store in this folder [default: baostream/store in the user's cache folder]")))]
pub struct Mount {
    #[command(flatten)]
    location: Location,
    /// The mount point: an empty or new folder
    #[arg(index = 2, value_name = "FOLDER")]
    folder: PathBuf,
    /// More URLs that have the same data. A URL that ends in / is a site or a server, or,
    /// after a pin, the folder that has the files
    #[arg(index = 3, value_name = "MIRROR", value_parser = super::habits::Url)]
    mirrors: Vec<Mirror>,
    /// On unmounting, write a trace to this file: a list of the file ranges that were read
    #[arg(long, value_name = "TRACE", help_heading = "Traces")]
    record: Option<PathBuf>,
    /// Fetch ahead the ranges in this trace, which --record wrote
    #[arg(long, value_name = "TRACE", help_heading = "Traces")]
    prefetch: Option<PathBuf>,
    /// Let other users read the mount, such as a service or a container. By default, only you can
    #[arg(long, help_heading = None)]
    allow_other: bool,
    /// Also follow symlinks that point outside the folder
    #[arg(long, help_heading = None)]
    unsafe_links: bool,
    #[command(flatten)]
    caching: Caching,
    #[command(flatten)]
    pub connection: Connection,
}

impl Mount {
    pub async fn run(mut self) -> anyhow::Result<()> {
        crate::input::not_a_url(
            &self.folder,
            "the folder to mount on comes second, and any mirrors after it",
        )?;
        let (mirrors, hash) = self.location.with(&self.mirrors)?;
        if self.caching.store.is_none() {
            let usual = Store::default_cache_location();
            self.caching.store =
                Some(usual.context("this user has no cache folder; give --store")?);
        }
        let folder = std::path::absolute(&self.folder)?;
        if self.caching.store.iter().flat_map(std::path::absolute).any(|it| it.starts_with(&folder))
        {
            return Err(usage(
                "the cache would be inside the mount; mount on another folder, or put the cache elsewhere with --store",
            ));
        }
        // Many files are fetched at once, each on a connection of its own.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let remote = self.caching.remote(&self.connection, &mirrors)?.on_event(tell);
        // A mistake in the arguments must show before a store is made.
        drop(self.location.versions(&remote, &mirrors, hash)?);
        let options = self.options()?;
        let remote = self.caching.attach(remote).await?;
        let versions = self.location.versions(&remote, &mirrors, hash)?;
        let signal = stop_signal()?;
        let hangup = hangup()?;
        let mut stop = std::pin::pin!(async {
            tokio::select! {
                () = signal => {}
                () = hangup => {}
            }
        });
        let mount = tokio::select! {
            mount = baostream_mount::Mount::start(versions, &self.folder, options) => mount?,
            () = &mut stop => return Err(Exit(Code::Interrupted, String::new()).into()),
        };
        writeln!(output::report(), "{}", mount.path().display())?;
        Ok(mount.serve(stop).await?)
    }

    fn options(&self) -> anyhow::Result<MountOptions> {
        let mut options = MountOptions::default();
        options.allows_others = self.allow_other;
        options.allows_any_link = self.unsafe_links;
        options.prefetch = self.prefetch.as_deref().map(baostream_files::read_trace).transpose()?;
        options.record.clone_from(&self.record);
        options.on_failure = Arc::new(|error| {
            let is_link = matches!(&error, baostream_client::Error::Member { source, .. }
                if matches!(**source, baostream_client::Error::UnsafeLink(_)));
            let advice = if is_link { "; --unsafe-links follows it" } else { "" };
            say(format_args!("cannot read {:#}{advice}", anyhow::Error::from(error)));
        });
        Ok(options)
    }
}

/// Tells of a mirror that lies, even if another makes up for it.
fn tell(event: Event<'_>) {
    match event {
        Event::Fault(mirror, fault) if fault.is_lie() => say(format_args!("{mirror} {fault}")),
        Event::BadPack(mirror, why) => say(format_args!("the pack of {mirror} is bad: {why}")),
        Event::NotCached(why) => say_not_cached(why),
        Event::Waiting(why) => say(format_args!("waiting, since {why}")),
        _ => {}
    }
}
