//! A verified directory, for the file system to list and to find paths in.

use crate::error::Failure;
use baostream_blob::Error;
use baostream_protocol::{self as protocol, Entry, Resolved};
use pyo3::prelude::*;

/// An entry's path and fsspec's name for its kind, with a file's hash and size or a link's target.
type Listed = (String, &'static str, String, u64);

#[pyclass(frozen, module = "baostream._native")]
pub struct Directory(pub protocol::Directory);

#[pymethods]
impl Directory {
    fn entries(&self) -> Vec<Listed> {
        self.0.entries().filter_map(listed).collect()
    }

    /// The path of the file or folder that `path` leads to through any links, if there is one.
    fn resolve(&self, path: &str) -> PyResult<Option<String>> {
        let resolved = self.0.resolve(path).map_err(|error| Failure::from(Error::from(error)))?;
        Ok(resolved.map(|resolved| match resolved {
            Resolved::File(member) => member.path.clone(),
            Resolved::Folder(path) => path,
        }))
    }
}

fn listed(entry: Entry<'_>) -> Option<Listed> {
    let (kind, detail, size) = match entry {
        Entry::File(member) => ("file", member.hash.to_string(), member.size.unverified()),
        Entry::Symlink(link) => ("link", link.target.clone(), 0),
        Entry::EmptyFolder(_) => ("directory", String::new(), 0),
        _ => return None,
    };
    Some((entry.path().into(), kind, detail, size))
}
