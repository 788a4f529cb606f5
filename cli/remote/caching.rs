//! `--store`, `--quota` and `--offline`, for the commands that read through a cache.

use super::options::Connection;
use crate::exit::usage;
use crate::input;
use baostream_client::{Mirror, Remote};
use baostream_store::Store;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
#[command(next_help_heading = "Cache")]
pub struct Caching {
    /// Use this store as a cache: take from it what it has, and leave in it what is fetched
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
    /// The most that the cache keeps, such as 50G; the store remembers it [at first: 10G]
    #[arg(long, value_name = "SIZE", value_parser = input::size)]
    quota: Option<u64>,
    /// Ask no host: read only the cache, and of a feed the last state seen
    #[arg(long, conflicts_with = "follow")]
    offline: bool,
}

impl Caching {
    /// The mirrors, as yet without the cache.
    pub fn remote(&self, connection: &Connection, mirrors: &[Mirror]) -> anyhow::Result<Remote> {
        match &self.store {
            None if self.quota.is_some() || self.offline => {
                Err(usage("--quota and --offline are for a cache; name that with --store DIR"))
            }
            Some(folder) if Store::is_bucket(folder) => {
                Err(usage("a bucket cannot be a cache; give --store a folder"))
            }
            Some(folder) if self.offline && !folder.exists() => Err(usage(format!(
                "there is no store at {folder:?}, and --offline reads only that"
            ))),
            _ => connection.remote_unless_offline(mirrors, self.offline),
        }
    }

    /// Gives `remote` the store as its cache, if there is one.
    pub async fn attach(&self, remote: Remote) -> anyhow::Result<Remote> {
        Ok(match &self.store {
            Some(folder) => {
                remote.with_cache(Arc::new(crate::store::open(folder, self.quota).await?))
            }
            None => remote,
        })
    }
}
