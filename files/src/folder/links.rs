//! Which links stay inside a folder.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// No system follows more links than this in one path.
const MAX_HOPS: usize = 64;

/// The folder as it will be after a download or an export. Paths are relative to it.
#[derive(Debug)]
pub struct PlannedFolder<'a> {
    /// The folder, unless nothing but `links` is in it.
    pub top: Option<&'a Path>,
    /// The links that will be made, with their targets.
    pub links: HashMap<&'a Path, &'a Path>,
    /// What will be deleted.
    pub removed: HashSet<&'a Path>,
}

impl PlannedFolder<'_> {
    /// Whether the link at `path`, and each that it passes through, has a relative target
    /// with `..` only at its start, and no more of those than it has folders above it.
    pub fn stays_inside(&self, path: &Path) -> bool {
        let mut ahead = Vec::from_iter(path.iter().rev().map(OsString::from));
        let mut at = PathBuf::new();
        let mut hops = 0;
        while let Some(name) = ahead.pop() {
            at.push(name);
            let Some(target) = self.target_of(&at) else { continue };
            at.pop();
            let mut parts = target.components().filter(|it| *it != Component::CurDir).peekable();
            while parts.next_if_eq(&Component::ParentDir).is_some() {
                if !at.pop() {
                    return false;
                }
            }
            for part in parts.rev() {
                let Component::Normal(name) = part else { return false };
                ahead.push(name.into());
            }
            hops += 1;
            if hops > MAX_HOPS {
                // It is a loop, which leads nowhere.
                break;
            }
        }
        true
    }

    fn target_of(&self, path: &Path) -> Option<PathBuf> {
        if let Some(target) = self.links.get(path) {
            return Some(target.into());
        }
        let target = fs::read_link(self.top?.join(path)).ok()?;
        (!path.ancestors().any(|above| self.removed.contains(above))).then_some(target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_chain_of_links_is_followed_to_its_end() {
        let names = Vec::from_iter((0..=MAX_HOPS).map(|number| PathBuf::from(number.to_string())));
        for (end, stays_inside) in [("../outside", false), ("inside", true), ("0", true)] {
            let mut links = HashMap::from_iter(names.windows(2).map(|pair| (&*pair[0], &*pair[1])));
            links.insert(&names[MAX_HOPS], Path::new(end));
            let folder = PlannedFolder { top: None, links, removed: HashSet::new() };
            assert_eq!(folder.stays_inside(&names[0]), stays_inside, "{end}");
        }
    }
}
