//! A folder's files, as a page gets them.

use baostream_protocol::{Directory, MediaType};
use serde::Serialize;

#[derive(Serialize)]
pub struct File<'a> {
    path: &'a str,
    hash: String,
    size: u64,
    r#type: &'static str,
}

/// The files at any depth under `folder`, if that is a folder's path: empty, or ending in `/`.
pub fn files<'a>(directory: &'a Directory, folder: &str) -> Option<Vec<File<'a>>> {
    let is_folder =
        folder.is_empty() || folder.strip_suffix('/').is_some_and(|it| directory.has_folder(it));
    let files = directory.members().iter().filter_map(|member| {
        let hash = member.hash.to_string();
        let size = member.size.unverified();
        let r#type = MediaType::of_file(&member.path).as_str();
        Some(File { path: member.path.strip_prefix(folder)?, hash, size, r#type })
    });
    is_folder.then(|| files.collect())
}
