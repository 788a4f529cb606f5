//! What a folder has and its directory lacks: files that may have moved, and what to delete.

use super::job::Job;
use super::protected::Protected;
use super::report::failure;
use super::survey::names_in;
use baostream_blob::Error;
use std::fs::FileType;
use std::path::{Path, PathBuf};

/// The target may be a home folder. With nothing to delete, the search for moved files
/// ends after so many names, and ten more for each entry.
const SEARCH: usize = 10_000;

pub(super) struct Strays<'a> {
    job: &'a Job,
    protected: &'a Protected,
    /// How many more names to look at, if that is limited.
    budget: usize,
    /// Their full paths.
    pub files: Vec<PathBuf>,
    /// Each comes before the folder that it is in.
    pub removals: Vec<Removal>,
    pub failures: Vec<Error>,
    pub remains: Remains,
}

/// The strays that a run leaves.
#[derive(Default)]
pub(super) struct Remains {
    /// The files, links and empty folders that deleting would remove, relative to the target.
    pub left: Vec<PathBuf>,
    /// Whether there is any that deleting would not remove.
    pub has_spared: bool,
    /// Whether the search ended early.
    pub is_cut_short: bool,
}

pub(super) struct Removal {
    /// Relative to the target.
    pub path: PathBuf,
    pub is_folder: bool,
}

struct Node {
    path: PathBuf,
    kind: FileType,
    parent: usize,
    stays: bool,
    is_leaf: bool,
}

impl<'a> Strays<'a> {
    pub fn new(job: &'a Job, protected: &'a Protected, entries: usize) -> Self {
        let budget = match (job.options.deletes, job.is_list()) {
            (true, _) => usize::MAX,
            // Without sizes, there is no telling which files are worth hashing.
            (false, true) => 0,
            (false, false) => SEARCH + 10 * entries,
        };
        Self {
            job,
            protected,
            budget,
            files: Vec::new(),
            removals: Vec::new(),
            failures: Vec::new(),
            remains: Remains::default(),
        }
    }

    /// Notes what is at `path` and all in it, and says whether all of that will be removed.
    pub fn add(&mut self, path: PathBuf, kind: FileType) -> bool {
        let top = &self.job.folder;
        let options = &self.job.options;
        let mut nodes = vec![Node { path, kind, parent: 0, stays: false, is_leaf: true }];
        let mut next = 0;
        while next < nodes.len() && self.budget > 0 {
            let path = nodes[next].path.clone();
            let kind = nodes[next].kind;
            let full = top.join(&path);
            nodes[next].stays = if self.protected.covers(&path) {
                true
            } else if !kind.is_dir() {
                self.files.extend(kind.is_file().then_some(full));
                !options.filter.allows(&path)
            } else if options.filter.excludes_folder(&path) {
                true
            } else {
                match names_in(&full) {
                    // A folder goes with the last of its files, whatever its own name.
                    Ok(names) if !names.is_empty() => {
                        nodes.extend(names.into_iter().map(|(name, kind)| Node {
                            path: path.join(name),
                            kind,
                            parent: next,
                            stays: false,
                            is_leaf: true,
                        }));
                        nodes[next].is_leaf = false;
                        self.protected.is_above_input(&path)
                    }
                    Ok(_) => {
                        self.protected.is_above_input(&path)
                            || !options.filter.allows(path.join(""))
                    }
                    Err(_) if !options.deletes => true,
                    Err(error) => {
                        let name = path.to_string_lossy();
                        self.failures.push(failure(&name, Error::at(&full)(error)));
                        true
                    }
                }
            };
            (next, self.budget) = (next + 1, self.budget - 1);
        }
        self.remains.has_spared |= nodes.iter().any(|node| node.stays);
        if options.deletes {
            return self.remove(nodes);
        }
        self.remains.is_cut_short |= next < nodes.len();
        let left = nodes.into_iter().take(next).filter(|node| node.is_leaf && !node.stays);
        self.remains.left.extend(left.map(|node| node.path));
        false
    }

    fn remove(&mut self, mut nodes: Vec<Node>) -> bool {
        let mut is_gone = false;
        while let Some(Node { path, kind, parent, stays, .. }) = nodes.pop() {
            is_gone = !stays;
            if is_gone {
                self.removals.push(Removal { path, is_folder: kind.is_dir() });
            } else if let Some(parent) = nodes.get_mut(parent) {
                parent.stays = true;
            }
        }
        is_gone
    }
}

/// The full paths of the files under `folder`, as far as it can be read.
pub(super) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        for (name, kind) in names_in(&folder).unwrap_or_default() {
            if kind.is_dir() {
                folders.push(folder.join(name));
            } else if kind.is_file() {
                files.push(folder.join(name));
            }
        }
    }
    files
}
