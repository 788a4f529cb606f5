//! The media types that a blob may be served with.

/// Each type, with the extensions that stand for it.
const TYPES: &[(&str, &[&str])] = &[
    ("video/mp4", &["mp4", "m4v"]),
    ("video/webm", &["webm"]),
    ("video/x-matroska", &["mkv"]),
    ("video/quicktime", &["mov"]),
    ("video/ogg", &["ogv"]),
    ("video/mpeg", &["mpg", "mpeg"]),
    ("video/x-msvideo", &["avi"]),
    ("video/mp2t", &["ts", "m2ts"]),
    ("video/iso.segment", &["m4s"]),
    ("audio/mp4", &["m4a"]),
    ("audio/mpeg", &["mp3"]),
    ("audio/aac", &["aac"]),
    ("audio/ogg", &["ogg", "oga", "opus"]),
    ("audio/webm", &["weba"]),
    ("audio/flac", &["flac"]),
    ("audio/wav", &["wav"]),
    ("application/vnd.apple.mpegurl", &["m3u8"]),
    ("application/dash+xml", &["mpd"]),
    ("text/vtt", &["vtt"]),
    ("image/png", &["png"]),
    ("image/jpeg", &["jpg", "jpeg"]),
    ("image/gif", &["gif"]),
    ("image/webp", &["webp"]),
    ("image/avif", &["avif"]),
    ("text/plain; charset=utf-8", &["txt", "md", "srt", "csv", "log"]),
    (MediaType::BYTES.0, &[]),
];

/// A media type that no browser runs. Whoever writes a URL chooses the name in it,
/// so HTML, SVG and scripts are never among these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MediaType(&'static str);

impl MediaType {
    /// The type of whatever has no other.
    pub const BYTES: Self = Self("application/octet-stream");

    /// The type of a file with this name.
    pub fn of_file(name: &str) -> Self {
        let extension = name.rsplit_once('.').unwrap_or_default().1;
        let has_it =
            |known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(extension));
        TYPES
            .iter()
            .find(|(_, extensions)| has_it(extensions))
            .map_or(Self::BYTES, |(name, _)| Self(name))
    }

    /// The type with this name, if it is one of these. Parameters are ignored.
    pub fn named(name: &str) -> Option<Self> {
        let essence =
            |name: &str| name.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        TYPES.iter().find(|(known, _)| essence(known) == essence(name)).map(|(name, _)| Self(name))
    }

    /// As a `Content-Type` header has it.
    pub fn as_str(self) -> &'static str {
        self.0
    }

    /// Whether it is a list of other files, for HLS or DASH.
    pub fn is_playlist(self) -> bool {
        matches!(self.0, "application/vnd.apple.mpegurl" | "application/dash+xml")
    }

    /// Whether it is video or audio that a browser may play by itself, as it does no
    /// segment of a stream.
    pub fn is_playable(self) -> bool {
        let is_segment = matches!(self.0, "video/iso.segment" | "video/mp2t");
        !is_segment && (self.0.starts_with("video/") || self.0.starts_with("audio/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn media_gets_its_type_and_nothing_gets_one_that_runs() {
        for (name, expected) in [
            ("a.MP4", "video/mp4"),
            ("a.b.opus", "audio/ogg"),
            ("a.m3u8", "application/vnd.apple.mpegurl"),
            ("a.ts", "video/mp2t"),
        ] {
            assert_eq!(MediaType::of_file(name).as_str(), expected);
            assert_eq!(
                MediaType::named(&format!("{expected}; codecs=x")),
                Some(MediaType::of_file(name))
            );
        }
        for name in ["a.html", "a.js", "a.svg", "a.xhtml", "a.pdf", "mp4", "a."] {
            assert_eq!(MediaType::of_file(name), MediaType::BYTES, "{name}");
        }
        assert_eq!(MediaType::named("text/html"), None);
    }
}
