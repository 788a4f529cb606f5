//! Turns the entries of a directory into rows. A directory lists only the paths of its files,
//! so the folders between are worked out on the way, with their sizes.

use super::row::{Added, Row, Target};
use super::rows::Rows;
use super::tree::Tree;
use crate::directories::OpenDirectory;
use baostream_blob::unblock;
use baostream_protocol::Entry;
use std::sync::Arc;
use std::time::Instant;

/// A walk through one folder: for a search at any depth, and otherwise through its own files and
/// folders.
pub(super) struct Walk {
    tree: Arc<Tree>,
    /// It is empty or ends in `/`.
    folder: String,
    /// What the name of each row starts with.
    above: String,
    added: Added,
    /// The inner folders around the last entry, the outermost first. Entries are sorted by path,
    /// so those of a folder come together.
    open: Vec<OpenFolder>,
}

struct OpenFolder {
    path: String,
    size: u64,
}

impl Walk {
    pub fn new(tree: Arc<Tree>, folder: &str) -> Self {
        Self {
            tree,
            folder: folder.into(),
            above: String::new(),
            added: Added::default(),
            open: Vec::new(),
        }
    }

    /// A walk through the whole directory that `top` stands for on `/`.
    pub fn below(top: &Row, tree: Arc<Tree>) -> Self {
        Self { above: format!("{}/", top.title()), added: top.added.clone(), ..Self::new(tree, "") }
    }

    /// Adds to `rows` what it finds by the `deadline`.
    pub async fn run(
        mut self,
        directory: &OpenDirectory,
        mut rows: Rows,
        deadline: Instant,
    ) -> Rows {
        for number in directory.pages_under(&self.folder) {
            let page = match directory.page(number).await {
                Ok(page) if Instant::now() < deadline => page,
                _ => {
                    rows.is_partial = true;
                    break;
                }
            };
            (self, rows) = unblock(move || {
                for entry in page.entries() {
                    self.visit(entry, &mut rows);
                }
                (self, rows)
            })
            .await;
        }
        self.close_folders_outside("", &mut rows);
        rows
    }

    fn visit(&mut self, entry: Entry, rows: &mut Rows) {
        if !entry.path().starts_with(&self.folder) {
            return;
        }
        let path = match entry {
            Entry::EmptyFolder(path) => format!("{path}/"),
            _ => entry.path().to_owned(),
        };
        self.close_folders_outside(&path, rows);
        self.open_folders_around(&path, if rows.is_search() { usize::MAX } else { 1 });
        if let Entry::File(member) = entry {
            for folder in &mut self.open {
                folder.size = folder.size.saturating_add(member.size.unverified());
            }
        }
        if !self.open.is_empty() && !rows.is_search() {
            return;
        }
        let name = self.name_of(&path);
        let tree = self.tree.clone();
        let (target, size) = match entry {
            Entry::File(member) => {
                (Target::Member { tree, path, hash: member.hash }, Some(member.size.unverified()))
            }
            Entry::Symlink(link) => {
                (Target::Symlink { tree, path, leads_to: link.target.clone() }, None)
            }
            _ => return,
        };
        rows.add(Row { name, target, size, added: self.added.clone() });
    }

    fn open_folders_around(&mut self, path: &str, depth: usize) {
        let start = self.open.last().map_or(self.folder.len(), |folder| folder.path.len());
        for (slash, _) in path[start..].match_indices('/').take(depth - self.open.len()) {
            self.open.push(OpenFolder { path: path[..=start + slash].into(), size: 0 });
        }
    }

    fn close_folders_outside(&mut self, path: &str, rows: &mut Rows) {
        while let Some(folder) = self.open.pop_if(|folder| !path.starts_with(&folder.path)) {
            rows.add(Row {
                name: self.name_of(&folder.path),
                target: Target::Folder { tree: self.tree.clone(), path: folder.path },
                size: Some(folder.size),
                added: self.added.clone(),
            });
        }
    }

    fn name_of(&self, path: &str) -> String {
        format!("{}{}", self.above, path[self.folder.len()..].trim_end_matches('/'))
    }
}
