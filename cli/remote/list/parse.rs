//! The lines of a list of files.

use super::line::{self, Algorithm};
use baostream_client::{Hash, ListedFile, Mirror};
use baostream_protocol::parse_hash;
use std::collections::hash_map::{Entry, HashMap};

struct Line {
    path: String,
    hash: Hash,
    mirrors: Vec<Mirror>,
}

/// Reads a list. An error's text is meant to be printed right after the list's name.
pub fn parse(bytes: &[u8], has_bases: bool) -> Result<Vec<ListedFile>, String> {
    let lines = bytes.split(|byte| *byte == b'\n');
    let lines = lines.flat_map(|it| it.strip_suffix(b"\r").unwrap_or(it).split(|it| *it == b'\r'));
    let (mut files, mut seen) = (Vec::<Line>::new(), HashMap::new());
    for (text, number) in lines.zip(1u64..) {
        let bad = |why: String| format!(", line {number}: {why}");
        let Some(line) = parse_line(text).map_err(bad)? else { continue };
        if line.mirrors.is_empty() && !has_bases {
            return Err(bad(
                "it has a name and no URL; give the folder's URL after the list".into()
            ));
        }
        match seen.entry(line.path.clone()) {
            Entry::Vacant(free) => {
                free.insert((files.len(), number));
                files.push(line);
            }
            Entry::Occupied(taken) => match *taken.get() {
                (first, _) if files[first].hash == line.hash => {
                    files[first].mirrors.extend(line.mirrors);
                }
                (_, other) => {
                    return Err(bad(format!("line {other} has {:?} with another hash", line.path)));
                }
            },
        }
    }
    if files.is_empty() {
        return Err(" lists no files".into());
    }
    Ok(files.into_iter().map(|it| ListedFile::new(it.path, it.hash).mirrors(it.mirrors)).collect())
}

fn parse_line(bytes: &[u8]) -> Result<Option<Line>, String> {
    if bytes.len() > super::MAX_LINE {
        return Err("it is over the limit of 64 KiB for a line; check that this is a list".into());
    }
    let lossy = String::from_utf8_lossy(bytes);
    let words = Vec::from_iter(lossy.trim_start_matches('\u{feff}').split_whitespace());
    let is_comment = words.first().is_some_and(|first| first.starts_with('#'));
    let has_url = words.iter().take(2).any(|word| word.contains("://"));
    if has_url && !is_comment {
        let is_text = str::from_utf8(bytes).is_ok();
        return if is_text { parse_urls(&words).map(Some) } else { Err("it is not UTF-8".into()) };
    }
    let Some(entry) = line::parse(bytes.trim_ascii_end(), Algorithm::Blake3, None)? else {
        return Ok(None);
    };
    let name = String::from_utf8(entry.name).map_err(|_| "the name is not UTF-8")?;
    let path = name.trim_ascii_start().trim_start_matches("./");
    if path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
        return Err(format!(
            "{name:?} is not a path inside a folder; make it relative, with no \"..\""
        ));
    }
    let hash = Hash::from_slice(&entry.digest).map_err(|error| error.to_string())?;
    Ok(Some(Line { path: path.into(), hash, mirrors: Vec::new() }))
}

/// The URLs of one file. Its hash is in one of them, or a word of its own.
fn parse_urls(words: &[&str]) -> Result<Line, String> {
    let (mut mirrors, mut given) = (Vec::<Mirror>::new(), None);
    for (word, place) in words.iter().take_while(|word| !word.starts_with('#')).zip(1..) {
        match parse_hash(word) {
            Ok(hash) if given.is_none() => given = Some(hash),
            // The word may hold a password, so it is not repeated.
            _ => mirrors.push(word.parse().map_err(|error| {
                format!("word {place}: {error}; put spaces between URLs, and %20 within one")
            })?),
        }
    }
    if mirrors.iter().any(|mirror| mirror.member().is_some()) {
        return Err(
            "a /dirs/ URL has the directory's hash, not the file's; use get -r with --include"
                .into(),
        );
    }
    let hash = Mirror::agreed_hash(given, &mirrors).map_err(|error| error.to_string())?;
    let hash = hash.ok_or("it has no hash; end the URL with #blake3=HEX")?;
    let name = mirrors.first().ok_or("it has no URL")?.file_name();
    Ok(Line { path: name.map_or_else(|| hash.to_string(), str::to_owned), hash, mirrors })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HASH: &str = "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262";

    fn parsed(text: &str) -> Result<Vec<ListedFile>, String> {
        parse(text.replace('H', HASH).as_bytes(), true)
    }

    #[test]
    fn a_list_is_read_as_people_save_it() {
        let file = |path| ListedFile::new(path, parse_hash(HASH).unwrap());
        let urls = [format!("http://a/x%20y#blake3={HASH}"), "http://b/z".into()];
        let right = vec![file("x y").mirrors(urls.map(|url| url.parse().unwrap())), file("d/e f")];
        for text in [
            "http://a/x%20y#blake3=H http://b/z\nH  d/e f\n",
            "\u{feff}http://a/x%20y#blake3=H\thttp://b/z \r\n\r\n# see http://c\r\nH *./d/e f \t",
            "  http://a/x%20y#blake3=H  http://b/z # two\rBLAKE3 (d/e f) = H\rH  d/e f\r",
        ] {
            assert_eq!(parsed(text).as_ref(), Ok(&right), "{text:?}");
        }
        let right = vec![file("x").mirrors(["http://a/x".parse().unwrap()])];
        assert_eq!(parsed("http://a/x H").as_ref(), Ok(&right));
        assert_eq!(parsed("H  http://a/x"), Ok(right));
    }

    #[test]
    fn a_bad_line_is_named() {
        for (line, why) in [
            ("http://a/x", "no hash"),
            ("http://a/x y#blake3=H", "word 2"),
            ("http://a/dirs/H/x", "--include"),
            ("H  ../x", "inside a folder"),
            ("H  /etc/x", "inside a folder"),
            (&format!("{}  a", "0".repeat(64)), "line 1 has \"a\""),
            ("h\0t\0t\0p\0", "UTF-16"),
        ] {
            let error = parsed(&format!("H  a\r\n{line}\n")).unwrap_err();
            assert!(error.starts_with(", line 2: ") && error.contains(why), "{error}");
        }
        assert!(parsed("# nothing\n").is_err());
        assert!(parse(format!("{HASH}  a").as_bytes(), false).unwrap_err().contains("no URL"));
    }
}
