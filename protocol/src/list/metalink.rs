//! Metalink 4 (RFC 5854).

use super::{ListError, ListProblem, ListedFile, Row};
use crate::checksum::Algorithm;
use crate::fetch::Fault;
use crate::unproven::diagnose;
use crate::{Checksum, Mirror, Outline};
use data_encoding::HEXLOWER_PERMISSIVE;
use serde::Deserialize;

const MAX_LEN: usize = 32 << 20;
/// The most mirrors of one file that are used, the best first.
const MAX_URLS: usize = 64;
/// That of a URL which states none. Lower is better.
const LAST_PRIORITY: u32 = 999_999;

#[derive(Deserialize)]
struct Metalink {
    #[serde(default)]
    file: Vec<File>,
}

/// Its numbers are kept as text, since a malformed hint is only left out.
#[derive(Deserialize, Default)]
#[serde(default)]
struct File {
    #[serde(rename = "@name")]
    name: String,
    size: String,
    hash: Vec<Digest>,
    pieces: Vec<Pieces>,
    url: Vec<Url>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Digest {
    #[serde(rename = "@type")]
    algorithm: String,
    #[serde(rename = "$text")]
    hex: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Pieces {
    #[serde(rename = "@type")]
    algorithm: String,
    #[serde(rename = "@length")]
    len: String,
    hash: Vec<Digest>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Url {
    #[serde(rename = "@priority")]
    priority: String,
    #[serde(rename = "$text")]
    text: String,
}

pub(super) fn rows(text: &str) -> Result<Vec<Row>, ListError> {
    if diagnose(&text.as_bytes()[..text.len().min(512)]) == Fault::Page {
        return Err(ListProblem::Page.into());
    }
    if text.len() > MAX_LEN {
        return Err(ListProblem::MetalinkTooLarge.into());
    }
    // The parser expands no entities of a DTD, and does not recurse into what it skips.
    let metalink: Metalink = quick_xml::de::from_str(text)
        .map_err(|error| ListProblem::Xml(error.to_string().escape_debug().take(200).collect()))?;
    if metalink.file.is_empty() {
        return Err(ListProblem::NotMetalink.into());
    }
    Ok(metalink.file.into_iter().map(|file| (None, file.into_listed())).collect())
}

impl File {
    fn into_listed(self) -> Result<ListedFile, ListProblem> {
        if self.name.contains(char::REPLACEMENT_CHARACTER) {
            return Err(ListProblem::NotUtf8);
        }
        let mut hash = None;
        let mut checksums = Vec::new();
        for digest in &self.hash {
            let Some(bytes) = digest.bytes() else { continue };
            let Some(algorithm) = Algorithm::named(&digest.algorithm, bytes.len()) else {
                continue;
            };
            let Some(checksum) = Checksum::new(&[algorithm], bytes) else { continue };
            match checksum.certain_hash() {
                Some(certain) => hash = Some(certain),
                None => checksums.push((algorithm, checksum)),
            }
        }
        // Processors have instructions for SHA-256.
        let best =
            checksums.into_iter().min_by_key(|(algorithm, _)| *algorithm != Algorithm::Sha256);
        let listed =
            ListedFile::by_any(self.name.clone(), hash, best.map(|(_, checksum)| checksum));
        let listed = listed.ok_or_else(|| ListProblem::Forgeable(self.name.clone()))?;
        Ok(listed.with_outline(self.outline()).mirrors(self.mirrors()))
    }

    fn outline(&self) -> Option<Outline> {
        let mut outline = Outline::new(self.size.trim().parse().ok()?);
        for pieces in &self.pieces {
            let digests = pieces.hash.iter().map(Digest::bytes).collect();
            if let (Ok(len), Some(digests)) = (pieces.len.trim().parse(), digests) {
                outline = outline.with_pieces(&pieces.algorithm, len, digests);
            }
        }
        Some(outline)
    }

    /// Those of other schemes, such as FTP, are left out.
    fn mirrors(&self) -> Vec<Mirror> {
        let mut urls = Vec::new();
        for url in &self.url {
            if let Ok(mirror) = url.text.trim().parse::<Mirror>() {
                urls.push((url.priority.trim().parse().unwrap_or(LAST_PRIORITY), mirror));
            }
        }
        urls.sort_by_key(|(priority, _)| *priority);
        urls.into_iter().take(MAX_URLS).map(|(_, mirror)| mirror).collect()
    }
}

impl Digest {
    fn bytes(&self) -> Option<Vec<u8>> {
        HEXLOWER_PERMISSIVE.decode(self.hex.trim().as_bytes()).ok()
    }
}
