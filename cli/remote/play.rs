//! `play`: a gateway on loopback that turns a player's ranges into verified reads.

use super::options::{Connection, Location, no_hash};
use crate::exit::{Code, Exit, say, usage};
use crate::input;
use crate::serve::{listen, logs};
use crate::signals::stop_signal;
use anyhow::Context;
use baostream_client::{Blob, Hash, MemoryCache, Mirror, Remote};
use baostream_protocol::{Directory, DirectoryError, blob_path, member_path};
use baostream_server::{Limits, Server};
use baostream_store::{Error, Source};
use std::io::{self, Write};
use std::{collections::HashSet, sync::Arc, time::Duration};

/// Watch a video from untrusted mirrors in any player
///
/// Prints a local URL that serves only verified bytes. For a directory it is that of the HLS or
/// DASH playlist; name another member with a /dirs/HASH/PATH URL.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream play http://host:8080/blobs/HASH/movie.mp4 --player mpv
  baostream play https://a.example/movie.mp4 https://b.example/movie.mp4 --hash HASH
  baostream play http://host:8080/dirs/HASH/720p/index.m3u8 --player 'ffplay -autoexit'")]
pub struct Play {
    #[command(flatten)]
    location: Location,
    /// More places that have it; one that ends in / is a base for blobs/HASH
    #[arg(value_name = "MIRROR", value_parser = super::habits::Url)]
    mirrors: Vec<Mirror>,
    /// Listen here; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// Start this player with the URL, and stop when it does
    #[arg(long, value_name = "CMD")]
    player: Option<String>,
    /// Keep this much verified data in memory, for seeking back
    #[arg(long, value_name = "SIZE", default_value = "48M", value_parser = input::size)]
    cache: u64,
    #[command(flatten)]
    pub connection: Connection,
}

impl Play {
    pub async fn run(self) -> anyhow::Result<()> {
        let (mirrors, hash) = self.location.with(&self.mirrors)?;
        let hash = hash.ok_or_else(no_hash)?;
        let player = self.player.as_deref().map(player_command).transpose()?;
        let _logs = (!self.connection.verbose).then(|| logs::start(logs::Format::Text, false));
        let remote = self
            .connection
            .client()?
            .remote(mirrors)
            .with_cache(Arc::new(MemoryCache::new(self.cache)));
        let blob = remote.blob(hash).await?;
        let (path, members) = match blob.directory().await {
            Ok(directory) => (
                member_path(hash, self.entry(&directory)?),
                directory.members().iter().map(|member| member.hash).collect(),
            ),
            Err(Error::Directory(DirectoryError::NotADirectory))
                if self.location.url.member().is_none() =>
            {
                (blob_path(hash, self.location.url.file_name()), HashSet::new())
            }
            Err(error) => return Err(baostream_client::Error::from(error).into()),
        };
        let stop = stop_signal()?;
        let (listener, address) = listen(&self.listen).await?;
        let url = format!("http://{address}/{path}");
        writeln!(io::stdout(), "{url}")?;

        let mut limits = Limits::default();
        limits.drain = Duration::ZERO;
        let server = Server::new(Arc::new(Only { hash, bases: remote.bases(), remote, members }))
            .for_player()
            .limits(limits);
        let server = server.run(listener, stop);
        let Some(mut player) = player else {
            say("open this URL in a player; Ctrl-C stops");
            return Ok(server.await?);
        };
        let program = player.as_std().get_program().to_owned();
        // A proxy could not reach the gateway.
        for (name, other) in [("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")] {
            let spared = std::env::var(name).or(std::env::var(other)).unwrap_or_default();
            if spared != "*" {
                player.env(name, format!("{},{spared}", address.ip()).trim_end_matches(','));
            }
        }
        let mut player = player
            .arg(url)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start the player {program:?}"))?;
        tokio::select! {
            result = server => Ok(result?),
            status = player.wait() => match status? {
                status if status.success() => Ok(()),
                status => Err(Exit(Code::Other, format!("the player {program:?} failed ({status})")).into()),
            },
        }
    }

    /// The member to play: the one in the URL, or else the topmost playlist.
    fn entry<'a>(&'a self, directory: &'a Directory) -> anyhow::Result<&'a str> {
        if let Some(path) = self.location.url.member() {
            return directory
                .get(path)
                .map(|_| path)
                .ok_or_else(|| baostream_client::Error::NoMember(path.into()).into());
        }
        let paths = directory.members().iter().map(|member| member.path.as_str());
        let playlists = paths.filter(|path| path.ends_with(".m3u8") || path.ends_with(".mpd"));
        let usual = ["master.", "main.", "manifest.", "index.", "playlist."];
        let rank = |path: &&str| {
            let name = path.rsplit('/').next().unwrap_or_default();
            (
                path.matches('/').count(),
                usual.iter().position(|stem| name.starts_with(stem)).unwrap_or(usual.len()),
            )
        };
        playlists.min_by_key(rank).ok_or_else(|| usage("the directory has no .m3u8 or .mpd playlist; name a file with a /dirs/HASH/PATH URL"))
    }
}

/// Splits a command as a shell would, but runs none.
fn player_command(text: &str) -> anyhow::Result<tokio::process::Command> {
    let words = shell_words::split(text).map_err(|error| usage(format!("--player: {error}")))?;
    let (program, args) = words.split_first().ok_or_else(|| usage("--player is empty"))?;
    let mut command = tokio::process::Command::new(program);
    command.args(args);
    Ok(command)
}

/// The blob that was asked for and its members. The gateway lends the user's token
/// to nothing else.
struct Only {
    hash: Hash,
    remote: Remote,
    members: HashSet<Hash>,
    bases: Remote,
}

#[async_trait::async_trait]
impl Source for Only {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        match hash {
            _ if hash == self.hash => self.remote.open(hash).await,
            _ if self.members.contains(&hash) => self.bases.open(hash).await,
            _ => Err(Error::NotFound(hash)),
        }
    }
}
