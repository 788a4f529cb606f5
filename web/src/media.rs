//! The media types that a blob may be given. Anyone can write a URL for the worker,
//! so none of them is a type that a browser runs or renders as a page.

/// The type of every other blob.
const OPAQUE: &str = "application/octet-stream";

const TYPES: &[(&str, &[&str])] = &[
    ("video/mp4", &["mp4", "m4v", "m4s"]),
    ("video/webm", &["webm"]),
    ("video/ogg", &["ogv"]),
    ("video/quicktime", &["mov"]),
    ("video/x-matroska", &["mkv"]),
    ("video/mp2t", &["ts"]),
    ("audio/mp4", &["m4a"]),
    ("audio/mpeg", &["mp3"]),
    ("audio/aac", &["aac"]),
    ("audio/ogg", &["ogg", "oga", "opus"]),
    ("audio/webm", &["weba"]),
    ("audio/flac", &["flac"]),
    ("audio/wav", &["wav"]),
    ("image/png", &["png"]),
    ("image/jpeg", &["jpg", "jpeg"]),
    ("image/gif", &["gif"]),
    ("image/webp", &["webp"]),
    ("image/avif", &["avif"]),
    ("text/vtt", &["vtt"]),
    ("application/vnd.apple.mpegurl", &["m3u8"]),
    (OPAQUE, &[]),
];

/// The type that `name` stands for, if it is allowed. Parameters are dropped.
pub fn allowed(name: &str) -> Option<&'static str> {
    let essence = name.split(';').next()?.trim();
    TYPES.iter().map(|(name, _)| *name).find(|name| name.eq_ignore_ascii_case(essence))
}

/// The type of a file with this name.
pub fn of_file(name: &str) -> &'static str {
    let extension = name.rsplit_once('.').unwrap_or_default().1.to_ascii_lowercase();
    let found = TYPES.iter().find(|(_, extensions)| extensions.contains(&extension.as_str()));
    found.map_or(OPAQUE, |(name, _)| name)
}

/// Whether a request with this destination only plays or reads what it gets.
pub fn is_inert(destination: &str) -> bool {
    matches!(destination, "" | "video" | "audio" | "image" | "track")
}
