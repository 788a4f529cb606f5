//! Chooses where a download goes, as `curl -o` and `curl -O` do.

use crate::{Error, Hash, Mirror};
use baostream_files::folder::inputs::resolve;
use std::path::{Path, PathBuf};

/// The path of a download, and who chose its name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Output {
    /// The user did, and so means to replace what is there.
    Given(PathBuf),
    /// The URL did, so a file with other content is best [kept](crate::Download::keep_existing).
    Derived(PathBuf),
}

impl Output {
    /// For a file: `given`, unless that is missing or a folder. Then it is the name in
    /// `url`, or `hash` if that has no safe one. A path that ends in a slash is a folder, and
    /// is made if need be.
    pub fn for_file(given: Option<&Path>, url: &Mirror, hash: Option<Hash>) -> Result<Self, Error> {
        let name = url.file_name().map(str::to_owned).or(hash.map(|hash| hash.to_string()));
        Self::for_name(given, name.as_deref())
    }

    /// The same with a `name` that is safe in any folder.
    pub(crate) fn for_name(given: Option<&Path>, name: Option<&str>) -> Result<Self, Error> {
        let folder = given.unwrap_or("".as_ref());
        if ends_in_slash(folder) {
            baostream_files::create_folder(folder).map_err(Error::at(folder))?;
        }
        if given.is_some() && !folder.is_dir() {
            return Ok(Self::Given(folder.into()));
        }
        let no_name = || {
            Error::Options(
                "the URL has no file name; give the file's own URL, or name the output".into(),
            )
        };
        Ok(Self::Derived(folder.join(name.ok_or_else(no_name)?)))
    }

    /// For a directory: `given`, or else as for a file. A feed's directory gets the feed's name,
    /// which the user has typed and which stays the same from release to release.
    pub fn for_folder(
        given: Option<&Path>,
        url: &Mirror,
        hash: Option<Hash>,
    ) -> Result<Self, Error> {
        if let Some(path) = given {
            return Ok(Self::Given(path.into()));
        }
        if let (Some(feed), None) = (url.feed(), url.member()) {
            return Ok(Self::Derived(feed.as_str().into()));
        }
        let name = url.folder_name().map(str::to_owned).or(hash.map(|hash| hash.to_string()));
        Self::for_name(None, name.as_deref())
    }

    /// Fails with [`Error::Protected`] if it is a file that is one of `paths`, or lies in one of
    /// them, under whatever name. Give it the files that the download depends on, such as its token.
    pub fn protect(self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        if !self.path().is_file() {
            return Ok(self);
        }
        let real = resolve(self.path(), &mut Vec::new());
        if paths.into_iter().any(|path| real.starts_with(resolve(path.as_ref(), &mut Vec::new()))) {
            return Err(Error::Protected(self.path().to_owned()));
        }
        Ok(self)
    }

    /// The path.
    pub fn path(&self) -> &Path {
        let (Self::Given(path) | Self::Derived(path)) = self;
        path
    }
}

pub(crate) fn ends_in_slash(path: &Path) -> bool {
    path.to_string_lossy().ends_with(std::path::is_separator)
}
