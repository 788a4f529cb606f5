//! One file or folder, for a program on this machine.

use crate::videos::{self, Video, VideoList};
use baostream_blob::{Error, Event, Layers, Listener, Source};
use baostream_client::{Hash, Live, Mirror, Playback, Remote, Subscription, Version, Versions};
use baostream_protocol::{Directory, DirectoryError, Resolved, blob_path, feed_path, member_path};
use baostream_server::{Limits, Server};
use std::{fmt, sync::Arc, time::Duration};
use tokio::net::TcpListener;

/// Turns a program's ranges into verified reads from mirrors. It lends the credentials for those
/// to nothing but its own file or folder. Give the remote a cache, for seeking back.
pub struct Gateway {
    source: Arc<dyn Source>,
    path: String,
    videos: Vec<Video>,
    is_growing: bool,
    followed: Option<(Versions, Arc<Live>)>,
}

impl Gateway {
    /// Serves the blob `hash`, or the folder or member that the first URL of `remote` names in it.
    pub async fn for_program(remote: &Remote, hash: Hash) -> Result<Self, Error> {
        let version = first_of(&mut remote.version(Some(hash))).await?;
        let url = version.url()?;
        let directory = directory_of(&version).await?;
        let path = match (&directory, url.member()) {
            (None, None) => blob_path(hash, url.file_name()),
            (Some(_), None) => member_path(hash, ""),
            (Some(it), Some(path)) if it.resolve(path)?.is_some() => member_path(hash, path),
            (_, Some(path)) => return Err(Error::NoMember(path.into())),
        };
        let source = remote.gateway_source(hash, directory.as_ref());
        Ok(Self::new(source, path))
    }

    /// Serves a video, a folder's HLS or DASH playlist, or else an M3U list of the folder's videos.
    /// It notes in `playback` what the player has not been given. For a followed feed it waits until
    /// there is something to play, and tells `listener` so.
    pub async fn for_player(
        mut versions: Versions,
        playback: &Playback,
        listener: &Listener,
    ) -> Result<Self, Error> {
        let url = versions.url()?.clone();
        if !versions.follows_pin().await?
            && let Some(subscription) = versions.followed()
        {
            let live = Arc::new(Live::new(playback.clone()));
            let path = await_entry(subscription, &url, &live, listener).await?;
            let gateway = Self::new(live.clone(), path);
            return Ok(Self { followed: Some((versions, live)), ..gateway });
        }
        let version = first_of(&mut versions).await?;
        let hash = version.known_hash()?;
        let url = version.url()?;
        let directory = directory_of(&version).await?;
        let source = playback.source(&version.remote, hash, directory.as_ref());
        let gateway = match &directory {
            Some(directory) => Self::of_folder(source, url, hash, directory)?,
            None if url.member().is_none() => Self::new(source, blob_path(hash, url.file_name())),
            None => return Err(DirectoryError::NotADirectory.into()),
        };
        let is_growing = version.feed.as_ref().is_some_and(|feed| feed.is_growing());
        Ok(Self { is_growing, ..gateway })
    }

    fn new(source: Arc<dyn Source>, path: String) -> Self {
        Self { source, path, videos: Vec::new(), is_growing: false, followed: None }
    }

    fn of_folder(
        source: Arc<dyn Source>,
        url: &Mirror,
        hash: Hash,
        directory: &Directory,
    ) -> Result<Self, Error> {
        let named = url.member().unwrap_or_default();
        let folder = match directory.resolve(named)? {
            Some(Resolved::Folder(path)) if path.is_empty() => path,
            Some(Resolved::Folder(path)) => format!("{path}/"),
            Some(Resolved::File(_)) => {
                let video = Video::at(hash, directory, named);
                return Ok(Self { videos: vec![video.clone()], ..Self::new(source, video.path) });
            }
            None => return Err(Error::NoMember(named.into())),
        };
        if let Some(path) = playlist(directory, &folder) {
            return Ok(Self::new(source, member_path(hash, path)));
        }
        let members = videos::playable(directory, &folder);
        let videos = Vec::from_iter(members.iter().map(|it| Video::at(hash, directory, &it.path)));
        let gateway = match &videos[..] {
            [] => return Err(nothing_to_play()),
            [only] => Self::new(source, only.path.clone()),
            _ => {
                let list = VideoList::new(&members)?;
                let path = list.path.clone();
                let mut layers = Layers::default();
                layers.push(Arc::new(list));
                layers.push(source);
                Self::new(Arc::new(layers), path)
            }
        };
        Ok(Self { videos, ..gateway })
    }

    /// What follows the gateway's own address and a slash, in the URL to read.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The files of a folder that this URL plays, unless it is that of the folder's own playlist.
    /// They are for a player that can be given each with its subtitles.
    pub fn videos(&self) -> &[Video] {
        &self.videos
    }

    /// Whether it serves only the part that there is so far of a file that still grows.
    pub fn is_growing(&self) -> bool {
        self.is_growing
    }

    /// Serves until `stop` completes, or a followed feed fails.
    pub async fn serve(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let mut limits = Limits::default();
        limits.drain = Duration::ZERO;
        let server = Server::new(self.source).for_player().limits(limits);
        let follow = async {
            if let Some((mut versions, live)) = self.followed
                && let Some(subscription) = versions.followed()
            {
                while subscription.advance(&live).await?.is_some() {}
            }
            std::future::pending().await
        };
        tokio::select! {
            result = server.run(listener, stop) => result.map_err(Error::Output),
            failure = follow => failure,
        }
    }
}

async fn first_of(versions: &mut Versions) -> Result<Version, Error> {
    let version = versions.next().await?.ok_or_else(ended)?;
    version.check_places()?;
    Ok(version)
}

fn ended() -> Error {
    Error::Options("the feed has ended".into())
}

async fn directory_of(version: &Version) -> Result<Option<Directory>, Error> {
    match version.remote.blob(version.known_hash()?).await?.directory().await {
        Err(Error::Directory(DirectoryError::NotADirectory)) => Ok(None),
        result => result.map(Some),
    }
}

/// Follows the feed until it has something to play, and gives the path of that.
async fn await_entry(
    subscription: &mut Subscription,
    url: &Mirror,
    live: &Live,
    listener: &Listener,
) -> Result<String, Error> {
    let mut failure = None;
    while let Some((feed, directory)) = subscription.advance(live).await? {
        let url = url.for_feed(&feed);
        let Some(directory) = &directory else {
            return Ok(feed_path(feed.name(), url.file_name().unwrap_or("file")));
        };
        match entry(&url, directory) {
            Ok(path) => {
                live.keep_playlist(path);
                return Ok(feed_path(feed.name(), path));
            }
            Err(error) => {
                if failure.is_none() && !feed.is_final() {
                    listener.tell(Event::Waiting("the feed's folder has nothing to play yet"));
                }
                failure = Some(error);
            }
        }
    }
    Err(failure.unwrap_or_else(ended))
}

/// The member to play: the one in the URL, or else the topmost playlist.
fn entry<'a>(url: &'a Mirror, directory: &'a Directory) -> Result<&'a str, Error> {
    if let Some(path) = url.member() {
        return match directory.resolve_file(path)? {
            Some(_) => Ok(path),
            None => Err(Error::NoMember(path.into())),
        };
    }
    playlist(directory, "").ok_or_else(nothing_to_play)
}

/// The topmost HLS or DASH playlist whose path starts with `folder`.
fn playlist<'a>(directory: &'a Directory, folder: &str) -> Option<&'a str> {
    const USUAL: [&str; 5] = ["master.", "main.", "manifest.", "index.", "playlist."];
    let is_playlist = |path: &&str| {
        path.starts_with(folder)
            && (path.ends_with(".m3u8") || path.ends_with(".mpd"))
            && matches!(directory.resolve_file(path), Ok(Some(_)))
    };
    let rank = |path: &&str| {
        let name = path.rsplit('/').next().unwrap_or_default();
        let usual = USUAL.iter().position(|stem| name.starts_with(stem));
        (path.matches('/').count(), usual.unwrap_or(USUAL.len()))
    };
    directory.entries().map(|entry| entry.path()).filter(is_playlist).min_by_key(rank)
}

fn nothing_to_play() -> Error {
    let why = "the folder has no .m3u8 or .mpd playlist, and no video; to play one of its files, add that path to the URL";
    Error::Options(why.into())
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("path", &self.path).finish_non_exhaustive()
    }
}
