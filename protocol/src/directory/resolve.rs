//! Follows the links that stay inside a directory.

use super::{Directory, DirectoryError, Entry, Member, Symlink};

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// What a path leads to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resolved<'a> {
    /// A file.
    File(&'a Member),
    /// The folder at this path, which has no link in it. The top has the empty path.
    Folder(String),
}

impl Directory {
    /// What `path` leads to, through any links, or `None` if the directory has nothing there.
    ///
    /// A link that leads out of the directory, to nothing or in a circle is an error, so that
    /// no reader takes what it stood for to be absent.
    pub fn resolve(&self, path: &str) -> Result<Option<Resolved<'_>>, DirectoryError> {
        Self::resolve_in_parts(path, |_| self)
    }

    /// As [`Directory::resolve`] for a directory that is held in [parts](Directory::parse_part).
    /// For a path, `part_at` gives the part with the first entry that does not sort before it.
    pub fn resolve_in_parts<'a>(
        path: &str,
        mut part_at: impl FnMut(&str) -> &'a Self,
    ) -> Result<Option<Resolved<'a>>, DirectoryError> {
        if let Some(member) = part_at(path).get(path) {
            return Ok(Some(Resolved::File(member)));
        }
        // The names still to be taken, last first, each with the link whose target it is from.
        let mut ahead = Vec::from_iter(path.split_terminator('/').rev().map(|name| (name, None)));
        let mut at = String::new();
        let mut links = 0;
        while let Some((name, source)) = ahead.pop() {
            match (name, source) {
                ("" | ".", Some(_)) => continue,
                ("..", Some(link)) if at.is_empty() => return Err(broken(link)),
                ("..", Some(_)) => {
                    leave(&mut at);
                    continue;
                }
                ("", None) => return Ok(None),
                _ if at.is_empty() => at.push_str(name),
                _ => at.extend(["/", name]),
            }
            match part_at(&at).entry(&at) {
                Some(Entry::File(member)) => {
                    return match ahead.last() {
                        None if !path.ends_with('/') => Ok(Some(Resolved::File(member))),
                        None => Ok(None),
                        Some((_, source)) => absent(*source),
                    };
                }
                Some(Entry::Symlink(link)) => {
                    links += 1;
                    if links > MAX_LINKS || link.target.starts_with('/') {
                        return Err(broken(link));
                    }
                    leave(&mut at);
                    ahead.extend(link.target.rsplit('/').map(|name| (name, Some(link))));
                }
                None if !part_at(&format!("{at}/")).has_folder(&at) => return absent(source),
                Some(Entry::EmptyFolder(_)) | None => {}
            }
        }
        Ok(Some(Resolved::Folder(at)))
    }

    /// The file that `path` [leads to](Directory::resolve), if it leads to a file.
    pub fn resolve_file(&self, path: &str) -> Result<Option<&Member>, DirectoryError> {
        Ok(match self.resolve(path)? {
            Some(Resolved::File(member)) => Some(member),
            _ => None,
        })
    }
}

/// Takes the last name off `path`.
fn leave(path: &mut String) {
    path.truncate(path.rfind('/').unwrap_or(0));
}

/// A name is not there. If a link's target has that name, the link is broken.
fn absent<T>(source: Option<&Symlink>) -> Result<Option<T>, DirectoryError> {
    match source {
        Some(link) => Err(broken(link)),
        None => Ok(None),
    }
}

fn broken(link: &Symlink) -> DirectoryError {
    DirectoryError::BrokenLink { path: link.path.clone(), target: link.target.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use baostream_encoding::ClaimedLen;

    #[test]
    fn links_that_stay_inside_are_followed_and_others_are_errors() {
        let file = Member::new("v2/deep/a", [1; 32].into(), ClaimedLen::new(1), false);
        let links = [
            ("latest", "./v2/"),
            ("v2/b", "deep/a"),
            ("inner", "latest/deep"),
            ("beside", "inner/../b"),
            ("v2/top", ".."),
            ("up", "../v2"),
            ("absolute", "/v2"),
            ("dangling", "v2/none"),
            ("circle", "circle"),
            ("through", "v2/b/c"),
        ];
        let links = links.map(|(path, target)| Symlink::new(path, target)).into();
        let directory = Directory::archive(vec![file.clone()], links, vec!["void".into()]).unwrap();
        for path in ["v2/deep/a", "latest/b", "inner/a", "beside", "v2/top/latest/deep/a"] {
            assert_eq!(directory.resolve_file(path), Ok(Some(&file)), "{path}");
        }
        for (path, folder) in [("", ""), ("v2/top", ""), ("inner/", "v2/deep"), ("void", "void")] {
            assert_eq!(directory.resolve(path), Ok(Some(Resolved::Folder(folder.into()))));
        }
        for path in ["none", "latest/none", "v2/b/c", "v2/b/", "v2/../void", "/v2", "void/a"] {
            assert_eq!(directory.resolve(path), Ok(None), "{path}");
        }
        for path in ["up", "up/b", "absolute", "dangling", "dangling/a", "circle", "through"] {
            assert!(directory.resolve(path).is_err(), "{path}");
        }
    }
}
