//! A list of files, taken as a directory whose members each have their own URLs.

use super::job::{Job, Listing, Options};
use crate::mirrors::Mirrors;
use crate::{Error, Hash, Mirror, Remote};
use baostream_encoding::ClaimedLen;
use baostream_protocol::{Directory, Member};
use std::path::PathBuf;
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

/// Where the files of a list are.
pub(super) struct Origins {
    /// By member, its own mirrors, if it has any.
    own: Vec<Arc<[Mirror]>>,
    /// The one origin that gets the credentials. If each file's first mirror got them, any line of
    /// a list could have them sent to its host.
    trusted: Origin,
}

impl Job {
    pub fn for_list(
        remote: Remote,
        mut files: Vec<ListedFile>,
        folder: PathBuf,
        options: Options,
    ) -> Result<Self, Error> {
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
        files.sort_by(|a, b| a.path.cmp(&b.path));
        let (members, own) = (files.into_iter())
            .map(|file| {
                (Member::new(file.path, file.hash, ClaimedLen::new(0), false), file.mirrors.into())
            })
            .unzip();
        let directory = Directory::new(members).map_err(baostream_store::Error::from)?;
        let listing = Listing::List(Origins { own, trusted });
        Ok(Self { remote, directory, listing, folder, options })
    }
}

impl Origins {
    pub fn mirrors(&self, bases: &Mirrors, index: usize, member: &Member) -> Mirrors {
        let mut mirrors = bases.clone();
        if self.own[index].is_empty() {
            mirrors.urls = bases.urls.iter().map(|base| below(base, &member.path)).collect();
        } else {
            mirrors = Mirrors::new(mirrors.client, self.own[index].clone());
            mirrors.listener.clone_from(&bases.listener);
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
