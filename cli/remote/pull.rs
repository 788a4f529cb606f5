//! `store pull`: copies from mirrors into a store.

use super::options::{Connection, Location};
use super::report;
use crate::exit::{self, Code, Exit, say, usage};
use crate::output;
use baostream_client::{Hash, Left, Mirror, Pulled, Remote};
use baostream_store::Store;
use std::io::Write;
use std::sync::Arc;

/// Download a file, a folder or a whole server into the store, verified
///
/// Data that the store already has, undamaged, is skipped. Run the same command again to resume.
///
/// With --all, the store becomes a replica: a copy that can take the server's place. Each run
/// brings the replica up to date. The exit code is 0 only if the replica is complete.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream store pull https://media.example/blobs/HASH/movie.mp4
  baostream store pull https://a.example/site/ https://b.example/site/ --hash HASH
  baostream store pull model.pin
  baostream store pull https://media.example --all --store /backup --token-file read.token")]
pub struct Pull {
    #[command(flatten)]
    location: Location,
    /// More URLs that have the same data. A URL that ends in / is a site or a server, or,
    /// after a pin, the folder that has the files
    #[arg(value_name = "MIRROR", value_parser = super::habits::Url)]
    mirrors: Vec<Mirror>,
    /// Copy the whole server: its files, packs, names and feeds, and who uploaded each file
    #[arg(long, conflicts_with_all = ["hash", "trust", "signer", "follow"])]
    all: bool,
    /// Also replace names and feeds that were set in this store, and not copied from the server
    #[arg(short, long)]
    force: bool,
    /// Update the replica even if the server has lost most of what was copied from it
    #[arg(long, requires = "all")]
    allow_mass_delete: bool,
    /// Copy this server even if the store is already a replica of another server
    #[arg(long, requires = "all")]
    add_source: bool,
    /// Show no progress and no summary
    #[arg(short, long)]
    quiet: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Pull {
    /// `store` is opened only once the arguments have been found good.
    pub async fn run(
        self,
        store: impl Future<Output = anyhow::Result<Store>>,
    ) -> anyhow::Result<()> {
        self.pull(store).await.map_err(|error| self.connection.advise(error))
    }

    async fn pull(&self, store: impl Future<Output = anyhow::Result<Store>>) -> anyhow::Result<()> {
        let (mirrors, hash) = self.location.with(&self.mirrors)?;
        let remote = self.connection.remote(&mirrors)?;
        let (remote, bar) = report::watch(remote, "Pulling", self.quiet);
        if self.all {
            if mirrors.iter().any(|mirror| *mirror != mirror.base()) {
                return Err(usage(
                    "--all takes a server's URL, which has no path or one that ends in /",
                ));
            }
            let warning = format!(
                "each blob is verified, but the list of blobs and their names is taken on trust from {}",
                self.location.url
            );
            bar.suspend(|| (!self.quiet).then(|| say(warning)));
            let done = match self.start(&remote, Arc::new(store.await?)).all().await {
                Err(error @ baostream_client::Error::Refused { status: 404, .. }) => anyhow::bail!(
                    "{error}; --all needs a baostream server, with its routes /, /names and /feeds"
                ),
                Err(error @ baostream_client::Error::SourceEmptied { .. }) => anyhow::bail!(
                    "{error}; check that the server is the right one and has not lost data, or add --allow-mass-delete"
                ),
                Err(error @ baostream_client::Error::OtherSource) => anyhow::bail!(
                    "{error}; check the URL and --store, or add --add-source to copy both servers into this store"
                ),
                done => done?,
            };
            bar.finish_and_clear();
            return self.print(&remote, None, done);
        }
        let url = &self.location.url;
        if hash.is_none()
            && *url == url.base()
            && !self.location.is_pin()
            && self.location.signer.is_empty()
        {
            return Err(usage(
                "say what to copy: one blob with --hash, or the whole server with --all",
            ));
        }
        let mut versions = self.location.versions(&remote, &mirrors, hash)?;
        let mut next = versions.next().await?;
        let store = Arc::new(store.await?);
        while let Some(version) = next {
            let pull = async {
                let (remote, hash) = version.remote.follow(version.known_hash()?).await?;
                let done = self.start(&remote, store.clone()).blob(hash).await?;
                Ok((remote, hash, done))
            };
            match pull.await {
                Ok((remote, hash, done)) => {
                    bar.finish_and_clear();
                    self.print(&remote, Some(hash), done)?;
                }
                Err(error) => versions.retry(error).await?,
            }
            next = versions.next().await?;
        }
        Ok(())
    }

    fn start(&self, remote: &Remote, store: Arc<Store>) -> baostream_client::Pull {
        let mut pull = remote.pull(store);
        if self.add_source {
            pull = pull.add_source();
        }
        if self.allow_mass_delete {
            pull = pull.allow_mass_delete();
        }
        if self.force { pull.force() } else { pull }
    }

    fn print(&self, remote: &Remote, hash: Option<Hash>, done: Pulled) -> anyhow::Result<()> {
        let Pulled { fetched, present, packs, names, withdrawn, dropped, left, failures, .. } =
            done;
        let failures = Vec::from_iter(failures.into_iter().map(anyhow::Error::from));
        let failed = Vec::from_iter(failures.iter().map(|failure| format!("{failure:#}")));
        left.iter().for_each(|why| say(format_args!("{why}, so it is left as it was")));
        failed.iter().for_each(say);
        if !self.quiet {
            let more = if self.all {
                format!("; packs fetched: {packs}; names and feeds: {names}")
            } else {
                String::new()
            };
            say(format_args!("blobs fetched: {fetched}; already there: {present}{more}"));
            for (name, hash) in &dropped {
                say(format_args!(
                    "dropped {name:?}, since the server has dropped that name; it pointed at {hash}"
                ));
            }
            if withdrawn > 0 {
                say(format_args!(
                    "blobs that the server has deleted: {withdrawn}; they are no longer served from here, and stay until `store rm --withdrawn`"
                ));
            }
            if !left.is_empty() {
                say("--force replaces the store's own names and feeds");
            }
        }
        if self.json {
            let hash = hash.map(|hash| hash.to_string());
            let mirrors = report::mirrors_as_json(remote);
            let dropped: serde_json::Map<_, _> =
                dropped.into_iter().map(|(name, hash)| (name, hash.to_string().into())).collect();
            let left = Vec::from_iter(left.iter().map(Left::to_string));
            let result = serde_json::json!({ "hash": hash, "fetched": fetched, "present": present, "packs": packs, "names": names, "withdrawn": withdrawn, "dropped": dropped, "left": left, "failed": failed, "mirrors": mirrors });
            writeln!(output::report(), "{result}")?;
        } else if let Some(hash) = hash {
            writeln!(output::report(), "{hash}")?;
        }
        let codes = Vec::from_iter(failures.iter().map(exit::code));
        match Code::gravest(&codes) {
            Some(code) => Err(Exit(
                code,
                format!("{} could not be copied; a rerun tries only those", codes.len()),
            )
            .into()),
            None if left.is_empty() => Ok(()),
            None => {
                let message =
                    format!("names and feeds that differ from the server's: {}", left.len());
                Err(Exit(Code::Other, message).into())
            }
        }
    }
}
