//! `--store`, `--quota` and `--offline`, for the commands that read through a cache.

use super::options::Connection;
use crate::exit::{say, usage};
use crate::input;
use baostream_client::{Mirror, Remote};
use baostream_store::Store;
use std::path::PathBuf;
use std::sync::{Arc, Once};

#[derive(clap::Args)]
#[command(next_help_heading = "Cache")]
pub struct Caching {
    /// Cache downloaded data in the store in this folder, and reuse what is already there
    /// [default: no store]
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
    /// Limit the cache to this size, such as 50G. The store remembers the limit
    /// [default: the last limit given, or 10G]
    #[arg(long, value_name = "SIZE", value_parser = quota)]
    quota: Option<u64>,
    /// Contact no host, and read only from the cache. For a feed, use the last version seen
    #[arg(long, conflicts_with = "follow")]
    offline: bool,
}

impl Caching {
    /// The mirrors, as yet without the cache.
    pub fn remote(&self, connection: &Connection, mirrors: &[Mirror]) -> anyhow::Result<Remote> {
        match &self.store {
            None if self.quota.is_some() || self.offline => Err(usage(
                "--quota and --offline are for a cache; name the cache's folder with --store DIR",
            )),
            Some(folder) if Store::is_bucket(folder) => {
                Err(usage("a bucket cannot be a cache; give --store a folder"))
            }
            Some(folder) if self.offline && !folder.exists() => Err(usage(format!(
                "there is no store at {folder:?}, and --offline reads only from the store"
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

/// Says, the first time, why the cache has not taken something.
pub fn say_not_cached(why: &str) {
    static SAID: Once = Once::new();
    SAID.call_once(|| say(format_args!("going on, though the cache cannot be written: {why}")));
}

/// The store remembers it, so a forgotten unit would switch the cache off for good.
fn quota(text: &str) -> Result<u64, String> {
    match input::size(text)? {
        bytes @ ..0x10_0000 => {
            Err(format!("{bytes} bytes would cache nothing; give a size such as 10G"))
        }
        bytes => Ok(bytes),
    }
}
