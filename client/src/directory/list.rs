//! A list of files, taken as a directory whose members each have their own URLs.

use crate::mirrors::Mirrors;
use crate::{Error, Hash, Mirror, Remote};
use baostream_encoding::ClaimedLen;
use baostream_protocol::{Directory, Member};
use std::collections::HashMap;
use std::sync::Arc;
use url::Origin;

/// A file for [`Remote::download_list`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedFile {
    path: String,
    hash: Hash,
    mirrors: Vec<Mirror>,
}

impl ListedFile {
    /// The file that goes to `path`, which has `/` between its segments.
    pub fn new(path: impl Into<String>, hash: Hash) -> Self {
        Self { path: path.into(), hash, mirrors: Vec::new() }
    }

    /// Adds URLs that have this file.
    #[must_use]
    pub fn mirrors(mut self, mirrors: impl IntoIterator<Item = Mirror>) -> Self {
        self.mirrors.extend(mirrors);
        self
    }
}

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
pub(super) fn as_directory(
    remote: &Remote,
    files: Vec<ListedFile>,
) -> Result<(Directory, Origins), Error> {
    let bases = &remote.mirrors.urls;
    if let Some(file) = files.iter().find(|file| file.mirrors.is_empty() && bases.is_empty()) {
        return Err(Error::Options(format!("there is no URL for {:?}", file.path)));
    }
    let first = bases.first().or(files.first().and_then(|file| file.mirrors.first()));
    let trusted = first.map_or_else(Origin::new_opaque, |first| first.url().origin());
    let urls = files.iter().flat_map(|file| file.mirrors.iter().cloned());
    let mut listed = Mirrors::new(remote.mirrors.client.clone(), urls.collect());
    listed.trusted = Some(trusted.clone());
    Remote::new(listed).check_credentials()?;

    let mut members = Vec::with_capacity(files.len());
    let mut lines: HashMap<Hash, Vec<ListedFile>> = HashMap::new();
    for file in files {
        members.push(Member::new(&*file.path, file.hash, ClaimedLen::new(0), false));
        let alike = lines.entry(file.hash).or_default();
        if alike.len() < LINES_TRIED {
            alike.push(file);
        }
    }
    Ok((Directory::new(members)?, Origins { bases: remote.mirrors.clone(), lines, trusted }))
}

impl Origins {
    /// The mirrors of each line that has `hash`.
    pub fn mirrors(&self, hash: Hash) -> impl Iterator<Item = Mirrors> {
        self.lines.get(&hash).into_iter().flatten().map(|file| self.mirrors_of(file))
    }

    fn mirrors_of(&self, file: &ListedFile) -> Mirrors {
        let mut mirrors = self.bases.clone();
        if file.mirrors.is_empty() {
            mirrors.urls = self.bases.urls.iter().map(|base| below(base, &file.path)).collect();
        } else {
            mirrors = Mirrors::new(mirrors.client, Arc::from(&file.mirrors[..]));
            mirrors.listener.clone_from(&self.bases.listener);
        }
        mirrors.trusted = Some(self.trusted.clone());
        mirrors
    }
}

/// The file at `path` in the folder that `base` names, with or without a final slash.
fn below(base: &Mirror, path: &str) -> Mirror {
    let mut url = base.url().clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/'));
    }
    // Only a scheme or a fragment can be refused, and neither has changed.
    url.as_str().parse().unwrap_or_else(|_| base.clone())
}
