//! `play`: a gateway on loopback that turns a player's ranges into verified reads.

use super::options::{Connection, Location};
use super::target::{Target, Version};
use crate::exit::{Code, Exit, say, usage};
use crate::input;
use crate::output;
use crate::serve::{listen, logs};
use crate::signals::stop_signal;
use anyhow::Context;
use baostream_client::{Feed, Live, MemoryCache, Mirror, Playback, Subscription};
use baostream_protocol::{Directory, DirectoryError, blob_path, feed_path, member_path};
use baostream_server::{Limits, Server};
use baostream_store::{Error, Source};
use std::io::Write;
use std::{sync::Arc, time::Duration};

/// Watch a video from untrusted mirrors in any player
///
/// Prints a local URL that serves only verified bytes. For a directory it is that of the HLS or
/// DASH playlist; name another member with a /dirs/HASH/PATH URL. It exits with 3 or 4 if the
/// player asked for bytes that were tampered with or could not be had.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream play http://host:8080/blobs/HASH/movie.mp4 --player mpv
  baostream play https://a.example/movie.mp4 https://b.example/movie.mp4 --hash HASH
  baostream play http://host:8080/dirs/HASH/720p/index.m3u8 --player 'ffplay -autoexit'
  baostream play https://tv.example/feeds/live --signer tv.pub --follow --player mpv")]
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
        let player = self.player.as_deref().map(player_command).transpose()?;
        let _logs = (!self.connection.verbose).then(|| logs::start(logs::Format::Text, false));
        let remote =
            self.connection.remote(&mirrors)?.with_cache(Arc::new(MemoryCache::new(self.cache)));
        let playback = Playback::default();
        let live = Arc::new(Live::new(playback.clone()));
        let mut followed = None;
        let (source, path) = match self.location.target(remote, &mirrors, hash).await? {
            Target::Fixed(version) => self.open(&version, &playback).await?,
            Target::Followed(_, subscription) => {
                let path = self.await_entry(followed.insert(*subscription), &live).await?;
                (live.clone() as _, path)
            }
        };
        let stop = stop_signal()?;
        let (listener, address) = listen(&self.listen).await?;
        let url = format!("http://{address}/{path}");
        writeln!(output::report(), "{url}")?;

        let mut limits = Limits::default();
        limits.drain = Duration::ZERO;
        let server = Server::new(source).for_player().limits(limits).run(listener, stop);
        let follow = async {
            while let Some(subscription) = &mut followed
                && subscription.advance(&live).await?.is_some()
            {}
            std::future::pending().await
        };
        let server = async {
            tokio::select! {
                result = server => Ok::<_, anyhow::Error>(result?),
                failure = follow => failure,
            }
        };
        let Some(mut player) = player else {
            say("open this URL in a player; Ctrl-C stops");
            server.await?;
            return Ok(playback.finish()?);
        };
        let program = player.as_std().get_program().to_owned();
        // A proxy could not reach the gateway.
        for (name, other) in [("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")] {
            let mut lists = [name, other].into_iter().flat_map(std::env::var);
            let spared = lists.find(|list| !list.is_empty()).unwrap_or_default();
            if spared != "*" {
                player.env(name, format!("{},{spared}", address.ip()).trim_end_matches(','));
            }
        }
        let mut player = player
            .arg(url)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start the player {program:?}"))?;
        let ended = tokio::select! {
            result = server => result,
            status = player.wait() => match status? {
                status if status.success() => Ok(()),
                status => Err(Exit(Code::Other, format!("the player {program:?} failed ({status})")).into()),
            },
        };
        // Players exit with 0 after a broken response, or fail without saying why.
        playback.finish().context("the player did not get all that it asked for")?;
        ended
    }

    /// The gateway's source for one blob or directory, and the path to play.
    async fn open(
        &self,
        version: &Version,
        playback: &Playback,
    ) -> anyhow::Result<(Arc<dyn Source>, String)> {
        let (hash, url) =
            (self.location.hash_of(version)?, self.location.url_of(version.feed.as_ref()));
        if version.feed.as_ref().is_some_and(Feed::is_growing) {
            say("this file still grows; --follow also plays what is yet to come");
        }
        let (path, directory) = match version.remote.blob(hash).await?.directory().await {
            Ok(directory) => (member_path(hash, Self::entry(&url, &directory)?), Some(directory)),
            Err(Error::Directory(DirectoryError::NotADirectory)) if url.member().is_none() => {
                (blob_path(hash, url.file_name()), None)
            }
            Err(error) => return Err(baostream_client::Error::from(error).into()),
        };
        Ok((playback.source(&version.remote, hash, directory.as_ref()), path))
    }

    /// Follows the feed until it has something to play, and gives the path of that.
    async fn await_entry(
        &self,
        subscription: &mut Subscription,
        live: &Live,
    ) -> anyhow::Result<String> {
        let mut failure = None;
        while let Some((feed, directory)) = subscription.advance(live).await? {
            let url = self.location.url_of(Some(&feed));
            let Some(directory) = &directory else {
                return Ok(feed_path(feed.name(), url.file_name().unwrap_or("file")));
            };
            match Self::entry(&url, directory) {
                Ok(path) => return Ok(feed_path(feed.name(), path)),
                Err(error) if failure.is_none() && !feed.is_final() => {
                    say("waiting, since the feed's folder has nothing to play yet");
                    failure = Some(error);
                }
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| usage("the feed has ended")))
    }

    /// The member to play: the one in the URL, or else the topmost playlist.
    fn entry<'a>(url: &'a Mirror, directory: &'a Directory) -> anyhow::Result<&'a str> {
        if let Some(path) = url.member() {
            return match directory.resolve_file(path).map_err(Error::from)? {
                Some(_) => Ok(path),
                None => Err(baostream_client::Error::NoMember(path.into()).into()),
            };
        }
        let paths = directory.entries().map(|entry| entry.path());
        let playlists = paths.filter(|path| path.ends_with(".m3u8") || path.ends_with(".mpd"));
        let playlists =
            playlists.filter(|path| matches!(directory.resolve_file(path), Ok(Some(_))));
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
