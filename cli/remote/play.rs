//! `play`: a gateway on loopback that turns a player's ranges into verified reads.

use super::caching::Caching;
use super::options::{Connection, Location};
use crate::exit::{Code, Exit, say, usage};
use crate::input;
use crate::output;
use crate::serve::{listen, logs};
use crate::signals::stop_signal;
use anyhow::Context;
use baostream_blob::{Event, Listener};
use baostream_client::{MemoryCache, Mirror, Playback};
use baostream_gateway::{Gateway, Video};
use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

/// The most bytes of arguments for a player, which is well within what Linux takes.
const MAX_ARGUMENTS: usize = 1 << 20;

/// Watch a remote video in any player, verifying each part as it arrives
///
/// Prints a local URL that serves only verified bytes. For a folder, the URL opens the folder's HLS
/// or DASH playlist, or else a list of its videos. mpv also gets the subtitles beside each video.
/// To play one file of a folder, give /dirs/HASH/PATH or NAME.pin/PATH.
///
/// The exit code is 3 if the player asked for bytes that failed verification, and 4 if no mirror
/// could supply them.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream play http://host:8080/blobs/HASH/movie.mp4 --player mpv
  baostream play https://a.example/movie.mp4 https://b.example/movie.mp4 --hash HASH
  baostream play http://host:8080/dirs/HASH/720p/index.m3u8 --player 'ffplay -autoexit'
  baostream play videos.pin --player mpv
  baostream play https://tv.example/feeds/live --signer tv.pub --follow --player mpv")]
pub struct Play {
    #[command(flatten)]
    location: Location,
    /// More URLs that have the same data. A URL that ends in / is a site or a server, or,
    /// after a pin, the folder that has the files
    #[arg(value_name = "MIRROR", value_parser = super::habits::Url)]
    mirrors: Vec<Mirror>,
    /// Listen on this HOST:PORT. Port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// Start this player with the local URL, and exit when the player exits
    /// [default: only print the URL]
    #[arg(long, value_name = "CMD")]
    player: Option<String>,
    /// Keep this much verified data in memory, for seeking back. Cannot be used with --store
    #[arg(long, value_name = "SIZE", default_value = "48M", value_parser = input::size, conflicts_with = "store")]
    cache: u64,
    #[command(flatten)]
    caching: Caching,
    #[command(flatten)]
    pub connection: Connection,
}

impl Play {
    pub async fn run(self) -> anyhow::Result<()> {
        let (mirrors, hash) = self.location.with(&self.mirrors)?;
        let player = self.player.as_deref().map(player_command).transpose()?;
        let _logs = (!self.connection.verbose).then(|| logs::start(logs::Format::Text, false));
        let remote = self.caching.remote(&self.connection, &mirrors)?;
        let remote = remote.with_cache(Arc::new(MemoryCache::new(self.cache)));
        let remote = self.caching.attach(remote).await?;
        let playback = Playback::default();
        let versions = self.location.versions(&remote, &mirrors, hash)?;
        let waiting = Listener::new(|event| {
            if let Event::Waiting(why) = event {
                say(format_args!("waiting, since {why}"));
            }
        });
        let gateway = Gateway::for_player(versions, &playback, &waiting).await?;
        if gateway.is_growing() {
            say("this file still grows; --follow also plays what is yet to come");
        }
        let stop = stop_signal()?;
        let (listener, address) = listen(&self.listen).await?;
        let url = format!("http://{address}/{}", gateway.path());
        writeln!(output::report(), "{url}")?;

        let videos = gateway.videos().to_vec();
        let server = gateway.serve(listener, stop);
        let Some(mut player) = player else {
            say("open this URL in a player; Ctrl-C stops");
            server.await?;
            remote.client().saved().await;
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
        let is_mpv = Path::new(&program).file_stem().is_some_and(|name| name == "mpv");
        let arguments = if is_mpv { with_subtitles(&videos, address) } else { None };
        let mut player = player
            .args(arguments.unwrap_or(vec![url]))
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start the player {program:?}"))?;
        let ended = tokio::select! {
            result = server => result.map_err(anyhow::Error::from),
            status = player.wait() => match status? {
                status if status.success() => Ok(()),
                status => Err(Exit(Code::Other, format!("the player {program:?} failed ({status})")).into()),
            },
        };
        remote.client().saved().await;
        // Players exit with 0 after a broken response, or fail without saying why.
        playback.finish().context("the player did not get all that it asked for")?;
        ended
    }
}

/// mpv's arguments for `videos`, if any has subtitles and they fit a command line. It looks for
/// subtitles only beside local files, and no list can name them.
fn with_subtitles(videos: &[Video], address: SocketAddr) -> Option<Vec<String>> {
    let mut arguments = Vec::new();
    for video in videos {
        arguments.push("--{".to_owned());
        arguments.push(format!("http://{address}/{}", video.path));
        arguments
            .extend(video.subtitles.iter().map(|it| format!("--sub-file=http://{address}/{it}")));
        arguments.push("--}".to_owned());
    }
    let has_subtitles = videos.iter().any(|video| !video.subtitles.is_empty());
    let len: usize = arguments.iter().map(String::len).sum();
    if has_subtitles && len <= MAX_ARGUMENTS { Some(arguments) } else { None }
}

/// Splits a command as a shell would, but runs none.
fn player_command(text: &str) -> anyhow::Result<tokio::process::Command> {
    let words = shell_words::split(text).map_err(|error| usage(format!("--player: {error}")))?;
    let (program, args) = words.split_first().ok_or_else(|| usage("--player is empty"))?;
    let mut command = tokio::process::Command::new(program);
    command.args(args);
    Ok(command)
}
