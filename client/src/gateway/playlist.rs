//! Finds the URLs in an HLS or DASH playlist that would lead a player away from the gateway.

use crate::Error;
use url::{ParseError, Url};

/// A playlist is held in memory while it is checked.
pub(super) const MAX_LEN: u64 = 32 << 20;

/// DASH's elements whose text is a URL.
const URL_ELEMENTS: [&str; 4] = ["BaseURL", "Location", "PatchLocation", "ContentSteering"];
/// DASH's attributes that are URLs, or templates for them.
const URL_ATTRIBUTES: [&str; 6] =
    ["media", "initialization", "index", "sourceURL", "bitstreamSwitching", "href"];

/// Whether a player would take a file of this name for a playlist.
pub(super) fn is_name(name: &str) -> bool {
    let extension = name.rsplit_once('.').unwrap_or_default().1;
    ["m3u8", "m3u", "mpd"].iter().any(|known| known.eq_ignore_ascii_case(extension))
}

/// Whether it would take a file that starts so for one, whatever its name.
pub(super) fn is_start(bytes: &[u8]) -> bool {
    let text = without_lead(bytes);
    text.starts_with(b"#EXTM3U")
        || text.starts_with(b"<") && text.windows(4).any(|word| matches!(word, b"<MPD" | b":MPD"))
}

/// Fails unless each URL in the playlist is a relative path.
pub(super) fn check(bytes: &[u8]) -> Result<(), Error> {
    let text = String::from_utf8_lossy(without_lead(bytes));
    if text.starts_with('<') { check_dash(&text) } else { check_hls(&text) }
}

fn without_lead(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start()
}

fn check_hls(text: &str) -> Result<(), Error> {
    for line in text.split(['\n', '\r', '\0']).map(str::trim) {
        if !line.starts_with('#') {
            check_url(line)?;
        } else if let Some((tag, attributes)) = line.split_once(':')
            && tag.starts_with("#EXT-X-")
        {
            check_tag(tag, attributes)?;
        }
    }
    Ok(())
}

fn check_tag(tag: &str, attributes: &str) -> Result<(), Error> {
    let mut is_quoted = false;
    let is_separator = |c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    };
    for (name, value) in attributes.split(is_separator).filter_map(|it| it.split_once('=')) {
        let name = name.trim();
        let value = value.trim().trim_matches('"');
        let is_inline_key = tag.ends_with("-KEY") && value.starts_with("data:");
        // A variable can stand at the start of any URL.
        let is_variable = tag == "#EXT-X-DEFINE" && name == "VALUE";
        if is_variable || name == "X-ASSET-LIST" || name.ends_with("URI") && !is_inline_key {
            check_url(value)?;
        }
    }
    Ok(())
}

fn check_dash(text: &str) -> Result<(), Error> {
    let document = roxmltree::Document::parse(text)
        .map_err(|error| Error::BadPlaylist(format!("its XML is malformed: {error}")))?;
    for element in document.descendants().filter(|node| node.is_element()) {
        let name = element.tag_name().name();
        if URL_ELEMENTS.iter().any(|known| known.eq_ignore_ascii_case(name)) {
            let texts = element.descendants().filter(|node| node.is_text());
            check_url(&String::from_iter(texts.filter_map(|node| node.text())))?;
        }
        for attribute in element.attributes() {
            // A template can start with `$RepresentationID$`.
            let is_variable = name == "Representation" && attribute.name() == "id";
            if URL_ATTRIBUTES.contains(&attribute.name())
                || is_variable && attribute.value().contains('/')
            {
                check_url(attribute.value())?;
            }
        }
    }
    Ok(())
}

fn check_url(url: &str) -> Result<(), Error> {
    let url = url.trim();
    if Url::parse(url) == Err(ParseError::RelativeUrlWithoutBase) && !url.starts_with(['/', '\\']) {
        return Ok(());
    }
    // A login or a query may be a secret.
    let shown = url.split('?').next().unwrap_or_default();
    Err(Error::PlaylistLeadsOut(match url.parse::<crate::Mirror>() {
        Ok(mirror) => mirror.to_string(),
        Err(_) => shown.chars().take(200).collect(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_found_wherever_a_player_would_follow_it() {
        let templates = [
            "#EXTM3U\r\n#EXTINF:2,\r\n  HERE\r\n",
            "#EXTM3U\n#EXT-X-MAP:BYTERANGE=\"1@0\",URI=\"HERE\"",
            "#EXTM3U\n#EXT-X-MEDIA:NAME=\"a,b\",URI=\"HERE\",TYPE=AUDIO",
            "\u{feff}#EXTM3U\n#EXT-X-KEY:METHOD=AES-128,URI=HERE",
            "#EXTM3U\n#EXT-X-DEFINE:NAME=\"base\",VALUE=\"HERE\"\n{$base}",
            "<?xml version=\"1.0\"?><MPD xmlns=\"urn:mpeg\"><BaseURL>\n HERE</BaseURL></MPD>",
            "<MPD><BaseURL><!-- a --><![CDATA[HERE]]></BaseURL></MPD>",
            "<MPD><SegmentTemplate media='HERE'/></MPD>",
            "<MPD xmlns:x=\"http://www.w3.org/1999/xlink\"><Period x:href=\"HERE\"/></MPD>",
        ];
        for template in templates {
            assert!(is_start(template.as_bytes()), "{template}");
            let with = |url| check(template.replace("HERE", url).as_bytes());
            assert!(with("720p/a.ts").is_ok() && with("../audio/a.ts").is_ok(), "{template}");
            for url in ["https://a.invalid/a", "//a.invalid/a", "/a", "file:a", "http://a:b/"] {
                assert!(matches!(with(url), Err(Error::PlaylistLeadsOut(_))), "{template} {url}");
            }
        }
    }

    #[test]
    fn a_url_that_no_player_fetches_is_allowed() {
        let text = "#EXTM3U\n# see https://a.invalid/\n#EXTINF:2,https://a.invalid/\n\
                    #EXT-X-KEY:METHOD=AES-128,URI=\"data:;base64,AAAA\"\na.ts\n";
        check(text.as_bytes()).unwrap();
    }
}
