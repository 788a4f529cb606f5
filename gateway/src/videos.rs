//! What a player is offered of a folder that has no playlist: its videos, with their subtitles.

use async_trait::async_trait;
use baostream_blob::{Blob, Error, Source};
use baostream_client::Hash;
use baostream_protocol::{Directory, MediaType, Member, member_path};
use std::fmt::Write;

const SUBTITLES: [&str; 4] = ["srt", "vtt", "ass", "ssa"];

/// A file to play. Its paths follow the gateway's address and a slash.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Video {
    /// Where it is.
    pub path: String,
    /// The subtitles that lie beside it, such as `NAME.srt` and `NAME.en.vtt`.
    pub subtitles: Vec<String>,
}

/// An M3U list, and a directory that has it beside the files that it names.
pub(crate) struct VideoList {
    list: Blob,
    directory: Blob,
    pub path: String,
}

impl Video {
    /// The file at `path` of the directory `hash`.
    pub(crate) fn at(hash: Hash, directory: &Directory, path: &str) -> Self {
        let start = format!("{}.", path.rsplit_once('.').map_or(path, |(stem, _)| stem));
        let members = directory.members();
        let first = members.partition_point(|member| member.path < start);
        let alike =
            members[first..].iter().map_while(|it| Some((it, it.path.strip_prefix(&start)?)));
        let subtitles = alike.filter(|(_, ending)| is_subtitles(ending));
        let subtitles = subtitles.map(|(member, _)| member_path(hash, &member.path)).collect();
        Self { path: member_path(hash, path), subtitles }
    }
}

fn is_subtitles(ending: &str) -> bool {
    let extension = ending.rsplit('.').next().unwrap_or_default();
    !ending.contains('/') && SUBTITLES.iter().any(|it| it.eq_ignore_ascii_case(extension))
}

/// The videos whose paths start with `folder`, or if there are none the audio files.
pub(crate) fn playable<'a>(directory: &'a Directory, folder: &str) -> Vec<&'a Member> {
    let of_kind = |kind: &str| {
        let is_one = |member: &&Member| {
            let media_type = MediaType::of_file(&member.path);
            member.path.starts_with(folder)
                && media_type.is_playable()
                && media_type.as_str().starts_with(kind)
        };
        Vec::from_iter(directory.members().iter().filter(is_one))
    };
    let videos = of_kind("video/");
    if videos.is_empty() { of_kind("audio/") } else { videos }
}

impl VideoList {
    pub fn new(videos: &[&Member]) -> Result<Self, Error> {
        // Below a folder of their own, no video can have the list's name.
        let below = |video: &Member| format!("videos/{}", video.path);
        let mut text = String::from("#EXTM3U\n");
        let mut members = Vec::new();
        for video in videos {
            let title = video.path.replace(char::is_control, " ");
            let url = member_path(video.hash, &below(video));
            let relative = url.splitn(3, '/').last().unwrap_or_default();
            let _ = writeln!(text, "#EXTINF:-1,{title}\n{relative}");
            members.push(Member::new(below(video), video.hash, video.size, false));
        }
        let list = Blob::from_bytes(text);
        members.push(Member::new("videos.m3u", list.hash(), list.verified_len(), false));
        let directory = Blob::from_bytes(Directory::new(members)?.to_bytes());
        Ok(Self { path: member_path(directory.hash(), "videos.m3u"), list, directory })
    }
}

#[async_trait]
impl Source for VideoList {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        let found = [&self.list, &self.directory].into_iter().find(|blob| blob.hash() == hash);
        found.cloned().ok_or(Error::NotFound(hash))
    }
}
