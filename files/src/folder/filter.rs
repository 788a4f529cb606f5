//! Chooses among the files of a folder, or the members of a directory, by their paths.

use crate::Pattern;
use crate::folder::secrets::Withheld;
use baostream_blob::Error;
use baostream_protocol::Directory;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What to take of a folder. With any pattern to include, it takes only paths that match one.
/// A pattern to exclude wins, and order does not matter.
///
/// The default takes all files, empty folders, and the symlinks that stay inside the folder.
/// Another link is [refused](baostream_blob::Refusal), and so are secrets if the folder is to be shared.
///
/// ```
/// let filter = baostream_files::Filter::default()
///     .include(["*.json".parse()?])
///     .exclude(["cache".parse()?]);
/// assert!(filter.allows("model/config.json"));
/// assert!(!filter.allows("model/cache/old.json") && !filter.allows("README"));
/// # Ok::<(), baostream_files::PatternError>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Filter {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
    pub(crate) links: Links,
    pub(crate) is_shared: bool,
    pub(crate) allows_secrets: bool,
    pub(crate) withheld: Vec<Withheld>,
    /// Whether it is an error if there is not a byte to take.
    pub(crate) needs_content: bool,
    /// The real path of the store that takes the folder.
    pub(crate) store: Option<PathBuf>,
}

/// What becomes of a folder's symlinks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Links {
    /// They are kept, and must stay inside the folder.
    #[default]
    Inside,
    /// They are kept wherever they lead.
    All,
    /// What they lead to takes their place.
    Followed,
    /// They are left out, and so are empty folders.
    Skipped,
}

impl Filter {
    /// Adds patterns to include.
    pub fn include(mut self, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.include.extend(patterns);
        self
    }

    /// Adds patterns to exclude.
    pub fn exclude(mut self, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.exclude.extend(patterns);
        self
    }

    /// Whether to keep even the symlinks that lead out of the folder, as their targets' text.
    /// Of this and the next two, the last that is switched on counts.
    pub fn archive(self, archive: bool) -> Self {
        self.switch(Links::All, archive)
    }

    /// Whether to follow every symlink, and take the file or folder that it leads to.
    pub fn dereference(self, dereference: bool) -> Self {
        self.switch(Links::Followed, dereference)
    }

    /// Whether to leave out all symlinks and empty folders.
    pub fn files_only(self, files_only: bool) -> Self {
        self.switch(Links::Skipped, files_only)
    }

    fn switch(mut self, links: Links, is_on: bool) -> Self {
        if is_on {
            self.links = links;
        } else if self.links == links {
            self.links = Links::default();
        }
        self
    }

    /// Says that others will read what it takes, so that secrets are refused. A publisher,
    /// [`Files`](crate::Files) and a push say so themselves.
    pub fn for_sharing(self) -> Self {
        Self { is_shared: true, ..self }
    }

    /// Whether to share even what is usually secret, such as `.env`, `.git` or a private key.
    pub fn allow_secrets(self, allows_secrets: bool) -> Self {
        Self { allows_secrets, ..self }
    }

    /// Adds secret files and private folders that the caller uses, such as a token's file or a
    /// store. Sharing one, or a copy of such a file, is refused whatever else is allowed.
    pub fn withhold(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        for path in paths {
            self.withheld.push(Withheld::Path(path.into()));
        }
        self
    }

    /// As [`Filter::withhold`] for a secret that need be in no file.
    pub fn withhold_text(mut self, text: Arc<[u8]>) -> Self {
        self.withheld.push(Withheld::Text(text));
        self
    }

    /// Whether to refuse a file or a folder of which it takes not a byte.
    pub fn need_content(self, needs_content: bool) -> Self {
        Self { needs_content, ..self }
    }

    /// Says that the store at the real path `folder` takes the files. If that lies among them it is
    /// left out, or withheld if they are to be shared.
    pub fn for_store(self, folder: &Path) -> Self {
        Self { store: Some(folder.to_owned()), ..self.withhold([folder]) }
    }

    /// The same for a folder that is only read to compare with, of which nothing is refused.
    pub fn for_comparing(&self) -> Self {
        let links = if self.links == Links::Inside { Links::All } else { self.links };
        Self { links, is_shared: false, needs_content: false, ..self.clone() }
    }

    /// The filter as it is meant for `folder`. A pattern that was typed as a path, such as
    /// `app/notes.txt` or `/srv/app/notes.txt` for the folder `app`, then matches what it names.
    pub fn for_folder(&self, folder: &Path) -> Result<Self, Error> {
        self.for_download(folder, &Directory::default())
    }

    /// As [`Filter::for_folder`], for a folder that is yet to get the entries of `directory`.
    pub fn for_download(&self, folder: &Path, directory: &Directory) -> Result<Self, Error> {
        let exists = |path: &str| {
            let is_listed = directory.entry(path).is_some() || directory.has_folder(path);
            is_listed || folder.join(path).symlink_metadata().is_ok()
        };
        let mut filter = self.clone();
        for pattern in filter.include.iter_mut().chain(&mut filter.exclude) {
            *pattern = pattern.as_meant(folder, exists)?;
        }
        Ok(filter)
    }

    /// Whether it takes the file at `path`, which is relative to the top folder.
    pub fn allows(&self, path: impl AsRef<Path>) -> bool {
        let matches = |pattern: &Pattern| pattern.matches(path.as_ref());
        (self.include.is_empty() || self.include.iter().any(matches))
            && !self.exclude.iter().any(matches)
    }

    /// Whether the folder at `path` is excluded with all that is in it.
    pub fn excludes_folder(&self, path: impl AsRef<Path>) -> bool {
        // Joining nothing puts a slash at the end.
        self.exclude.iter().any(|pattern| pattern.matches(&path.as_ref().join("")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excluding(pattern: &str) -> Filter {
        Filter::default().exclude([pattern.parse().unwrap()])
    }

    #[test]
    fn a_pattern_matches_names_at_any_depth_and_paths_from_the_top() {
        for (pattern, matching, others) in [
            ("*.log", "a.log x/y/.log x.log/a", "a.logs a.log.gz"),
            ("lost+found", "lost+found a/lost+found/b", "lostfound x-lost+found"),
            ("build/", "build/a x/build/y/z", "build x/build"),
            ("/README", "README README/a", "docs/README"),
            ("./README", "README", "docs/README"),
            ("docs/*.md", "docs/a.md", "docs/x/a.md x/docs/a.md"),
            ("docs/**/*.md", "docs/a.md docs/x/y/a.md", "a.md"),
            ("docs/**", "docs/a docs/x/a", "docs x/docs/a"),
            ("**", "a a/b", ""),
            ("*.{jpg,png}", "a.jpg x/b.png", "a.JPG a.gif"),
            ("[id].js", "[id].js x/[id].js i.js", "id.js"),
            (" b\r", "b x/b", "ab"),
            (r"*\,v", "a,v", "a v"),
            #[cfg(unix)]
            (r"\*[0-9]?", "*1x", "a1x *1/x"),
            #[cfg(windows)]
            (r"docs\*.md", "docs/a.md", "docs/x/a.md a.md"),
        ] {
            let filter = excluding(pattern);
            for (paths, allowed) in [(matching, false), (others, true)] {
                for path in paths.split_whitespace() {
                    assert_eq!(filter.allows(path), allowed, "{pattern} {path}");
                }
            }
        }
        assert!(!excluding("a").allows("two\nlines/a/b\nc"));
    }

    #[test]
    fn a_folder_is_excluded_only_if_all_in_it_is() {
        for pattern in ["b", "b/", "/a", "a/b", "a/b/**", "a/*"] {
            assert!(excluding(pattern).excludes_folder("a/b"), "{pattern}");
        }
        for pattern in ["/b", "a/b/c", "a/b/*.log", "*.log"] {
            assert!(!excluding(pattern).excludes_folder("a/b"), "{pattern}");
        }
        assert!(!Filter::default().include(["x".parse().unwrap()]).excludes_folder("a"));
    }

    #[test]
    fn the_pattern_for_a_path_matches_that_alone() {
        let filter = Filter::default().exclude([Pattern::for_path("{a}/[b]*,".as_ref()).unwrap()]);
        assert!(!filter.allows("{a}/[b]*,"));
        assert!(["a/b,", "{a}/[b]x,", "x/{a}/[b]*,"].iter().all(|path| filter.allows(path)));
    }

    #[test]
    fn text_that_can_match_nothing_is_refused() {
        for text in ["", "/", ".", "../a", "[a", "{a,b", "a,b"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
        assert_eq!("a\\".parse::<Pattern>().is_err(), cfg!(unix));
    }
}
