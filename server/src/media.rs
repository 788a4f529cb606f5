//! The media type that goes with a name.

pub(crate) const BYTES: &str = "application/octet-stream";

/// The type to serve a blob with. Whoever writes a URL chooses the name in it, so
/// the result is never a type that a browser would run, such as HTML or SVG.
pub(crate) fn media_type(name: Option<&str>) -> &'static str {
    let Some((_, extension)) = name.and_then(|name| name.rsplit_once('.')) else { return BYTES };
    // The general table has other or older types for these.
    match extension.to_ascii_lowercase().as_str() {
        "m3u8" => return "application/vnd.apple.mpegurl",
        "mpd" => return "application/dash+xml",
        "ts" => return "video/mp2t",
        "m4s" => return "video/iso.segment",
        "m4v" => return "video/mp4",
        "m4a" => return "audio/mp4",
        "vtt" => return "text/vtt",
        _ => {}
    }
    match mime_guess::from_ext(extension).first_raw().unwrap_or(BYTES) {
        guess if is_playable(guess) => guess,
        guess if guess.starts_with("image/") && !guess.contains("xml") => guess,
        guess if guess.starts_with("text/") => "text/plain; charset=utf-8",
        _ => BYTES,
    }
}

pub(crate) fn is_playable(media_type: &str) -> bool {
    media_type.starts_with("video/") || media_type.starts_with("audio/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn media_gets_its_type_and_nothing_gets_one_that_runs() {
        for (name, expected) in [
            ("a.MP4", "video/mp4"),
            ("a.webm", "video/webm"),
            ("a.mkv", "video/x-matroska"),
            ("a.mp3", "audio/mpeg"),
            ("a.flac", "audio/flac"),
            ("a.opus", "audio/ogg"),
            ("a.m3u8", "application/vnd.apple.mpegurl"),
            ("a.ts", "video/mp2t"),
            ("a.html", "text/plain; charset=utf-8"),
            ("a.js", "text/plain; charset=utf-8"),
            ("a.svg", BYTES),
            ("a.xhtml", BYTES),
            ("a.pdf", BYTES),
            ("mp4", BYTES),
        ] {
            assert_eq!(media_type(Some(name)), expected, "{name}");
        }
    }
}
