//! Where the files are that a download depends on, and so must leave alone.

use std::path::{Component, Path, PathBuf};

/// No system follows more links than this in one path.
const MAX_LINKS: usize = 64;

/// The real path of what `path` names or would name. Each link on the way is added to `links`.
pub fn resolve(path: &Path, links: &mut Vec<PathBuf>) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let mut real = PathBuf::new();
    for part in absolute.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        if links.len() < MAX_LINKS
            && let Ok(target) = real.read_link()
        {
            links.push(real.clone());
            real.pop();
            real = resolve(&real.join(target), links);
        }
    }
    // This also gives the spelling that is on the disk, where case is ignored.
    real.canonicalize().unwrap_or(real)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_loop_of_links_ends_at_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().canonicalize().unwrap().join("link");
        std::os::unix::fs::symlink("link", &link).unwrap();
        let mut links = Vec::new();
        resolve(&link, &mut links);
        assert_eq!(links, vec![link; MAX_LINKS]);
    }
}
