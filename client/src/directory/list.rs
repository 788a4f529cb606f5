//! A list of files, taken as a directory whose members each have their own URLs.

use crate::mirrors::Mirrors;
use crate::{Checksum, Error, Hash, ListedFile, Remote};
use baostream_encoding::{ClaimedLen, Mode};
use baostream_protocol::{Directory, Member};
use std::collections::HashMap;
use std::sync::Arc;
use url::Origin;

/// Of the lines that have one hash, so many are tried before that content is given up.
const LINES_TRIED: usize = 4;

/// Where the files of a list are.
pub(crate) struct Origins {
    /// The list's base URLs.
    bases: Mirrors,
    lines: HashMap<Hash, Vec<ListedFile>>,
    /// The one origin that gets the credentials. If each file's first mirror got them, any line of
    /// a list could have them sent to its host.
    trusted: Origin,
}

/// The files as the members of a directory, with no sizes.
pub(crate) fn as_directory(
    remote: &Remote,
    files: Vec<ListedFile>,
) -> Result<(Directory, Origins), Error> {
    let bases = &remote.mirrors.urls;
    if let Some(file) = files.iter().find(|file| file.urls().is_empty() && bases.is_empty()) {
        return Err(Error::Options(format!(
            "the list has no URL for {:?}; give its folder's URL too",
            file.path()
        )));
    }
    let first = bases.first().or(files.first().and_then(|file| file.urls().first()));
    let first = first.map_or_else(Origin::new_opaque, |first| first.url().origin());
    let trusted = remote.mirrors.trusted.clone().unwrap_or(first);
    let urls = files.iter().flat_map(|file| file.urls().iter().cloned());
    let mut listed = Mirrors::new(remote.mirrors.client.clone(), urls.collect());
    listed.trusted = Some(trusted.clone());
    Remote::new(listed).check_credentials()?;

    let mut members = Vec::with_capacity(files.len());
    let mut lines: HashMap<Hash, Vec<ListedFile>> = HashMap::new();
    for file in files {
        let key = key_of(&file);
        members.push(Member::new(file.path(), key, ClaimedLen::new(0), false));
        let alike = lines.entry(key).or_default();
        if alike.len() < LINES_TRIED {
            alike.push(file);
        }
    }
    Ok((Directory::new(members)?, Origins { bases: remote.mirrors.clone(), lines, trusted }))
}

/// What stands for a file's content in the directory: its hash, if that is all there is to check
/// or may be what its checksum is, and otherwise a digest of what is known.
fn key_of(file: &ListedFile) -> Hash {
    let possible = file.checksum().and_then(Checksum::possible_hash);
    match (file.hash(), file.checksum(), possible) {
        (Some(hash), None, _) | (None, _, Some(hash)) => hash,
        (hash, checksum, _) => {
            let mut hasher = Mode::derive_key("baostream listed file").hasher();
            hasher.update(&hash.map_or([0; 32], <[u8; 32]>::from));
            if let Some(checksum) = checksum {
                hasher.update(checksum.name().as_bytes()).update(checksum.to_hex().as_bytes());
            }
            hasher.finalize()
        }
    }
}

impl Origins {
    /// The first line for which `hash` stands.
    pub fn file(&self, hash: Hash) -> Option<&ListedFile> {
        self.lines.get(&hash)?.first()
    }

    /// The checksums of the files that have one, by what stands for each.
    pub fn checksums(&self) -> HashMap<Hash, Checksum> {
        let checksum_of = |key: &Hash| Some((*key, self.file(*key)?.checksum()?.clone()));
        self.lines.keys().filter_map(checksum_of).collect()
    }

    /// The mirrors of each line that has `hash`.
    pub fn mirrors(&self, hash: Hash) -> impl Iterator<Item = Mirrors> {
        self.lines.get(&hash).into_iter().flatten().map(|file| self.mirrors_of(file))
    }

    /// The mirrors of one line.
    pub fn mirrors_of(&self, file: &ListedFile) -> Mirrors {
        let mut mirrors = self.bases.clone();
        if file.urls().is_empty() {
            mirrors.urls = self.bases.urls.iter().map(|base| base.below(file.path())).collect();
        } else {
            mirrors = Mirrors::new(mirrors.client, Arc::from(file.urls()));
            mirrors.listener.clone_from(&self.bases.listener);
        }
        mirrors.trusted = Some(self.trusted.clone());
        mirrors
    }
}
