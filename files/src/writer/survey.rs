//! Walks the folder and the directory side by side, by name and kind. It reads no file,
//! and follows no link.

use super::job::{Item, Job};
use super::protected::Protected;
use super::report::failure;
use super::strays::Strays;
use crate::filesystem::marker::Marker;
use baostream_blob::Error;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType, Metadata};
use std::io::{self, ErrorKind};
use std::path::Path;

/// What stands where an entry is to go.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum PathState {
    /// Something of the same kind: a file for a file, a link for a link.
    Taken,
    /// Nothing. The number is the length of the part of the entry's path that exists as a folder.
    Free(usize),
    /// Something of another kind, which is to be removed first. The number is as for `Free`.
    Blocked(usize),
}

pub(super) struct Survey<'a> {
    job: &'a Job,
    marker: &'a Marker,
    pub found: Vec<(Item, PathState)>,
    pub strays: Strays<'a>,
    pub failures: Vec<Error>,
}

/// Entries that are sorted, and all in one folder.
type Entries<'a> = &'a [(&'a str, Item)];

impl<'a> Survey<'a> {
    pub fn new(
        job: &'a Job,
        entries: Entries<'a>,
        marker: &'a Marker,
        protected: &'a Protected,
    ) -> Result<Self, Error> {
        let found = Vec::with_capacity(entries.len());
        let strays = Strays::new(job, protected, entries.len());
        let mut survey = Self { job, marker, found, strays, failures: Vec::new() };
        let mut folders = vec![("", entries)];
        while let Some((folder, entries)) = folders.pop() {
            let path = job.folder.join(folder);
            let names = match names_in(&path) {
                Ok(names) => names,
                // Without the names, each entry is looked up by itself.
                Err(error) if error.kind() == ErrorKind::NotFound => HashMap::new(),
                Err(_) if !job.options.deletes => {
                    survey.strays.remains.is_cut_short = true;
                    HashMap::new()
                }
                Err(error) if folder.is_empty() => return Err(Error::at(&job.folder)(error)),
                Err(error) => {
                    survey.failures.push(failure(folder, Error::at(&path)(error)));
                    HashMap::new()
                }
            };
            survey.visit(folder, entries, names, &mut folders);
        }
        Ok(survey)
    }

    /// `folder` is empty or ends in a slash. The folders in it are added to `later`.
    fn visit(
        &mut self,
        folder: &str,
        mut entries: Entries<'a>,
        mut names: HashMap<OsString, FileType>,
        later: &mut Vec<(&'a str, Entries<'a>)>,
    ) {
        let mut respelled = Vec::new();
        while let Some(&(first, item)) = entries.first() {
            let slash = first[folder.len()..].find('/').map(|slash| folder.len() + slash);
            let inner = slash.map(|slash| &first[..=slash]);
            let path = &first[..slash.unwrap_or(first.len())];
            let count = inner.map_or(1, |it| entries.partition_point(|e| e.0.starts_with(it)));
            let here;
            (here, entries) = entries.split_at(count);

            let kind = match names.remove(OsStr::new(&path[folder.len()..])) {
                Some(kind) => kind,
                None => match self.job.folder.join(path).symlink_metadata() {
                    Ok(found) => {
                        respelled.push(found.clone());
                        found.file_type()
                    }
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        self.note(here, PathState::Free(folder.len()));
                        continue;
                    }
                    Err(error) => {
                        let error = Error::at(&self.job.folder.join(path))(error);
                        self.failures.push(failure(path, error));
                        continue;
                    }
                },
            };
            match (inner, item) {
                (Some(inner), _) if kind.is_dir() => later.push((inner, here)),
                (None, Item::EmptyFolder(_)) if kind.is_dir() => self.empty(path),
                (None, Item::File(_)) if kind.is_file() => self.note(here, PathState::Taken),
                (None, Item::Link(_)) if kind.is_symlink() => self.note(here, PathState::Taken),
                _ if self.strays.add(path.into(), kind) => {
                    self.note(here, PathState::Blocked(folder.len()));
                }
                _ => self.failures.push(failure(path, Error::InTheWay(describe(kind)))),
            }
        }
        for (name, kind) in names {
            let path = Path::new(folder).join(&name);
            if !self.marker.is_in_use(&name) && !self.may_be_one_of(&path, &respelled) {
                self.strays.add(path, kind);
            }
        }
    }

    fn note(&mut self, entries: Entries, path_state: PathState) {
        self.found.extend(entries.iter().map(|(_, item)| (*item, path_state)));
    }

    /// Notes everything in the folder at `path` as a stray, since that folder is to be empty.
    fn empty(&mut self, path: &str) {
        let full = self.job.folder.join(path);
        match names_in(&full) {
            Ok(names) => self.visit(&format!("{path}/"), &[], names, &mut Vec::new()),
            Err(_) if !self.job.options.deletes => self.strays.remains.is_cut_short = true,
            Err(error) => self.failures.push(failure(path, Error::at(&full)(error))),
        }
    }

    /// Where case is ignored, the entry `readme` is found though the folder lists `README`.
    /// That must not be deleted as a stray, and inode numbers do not always tell.
    fn may_be_one_of(&self, path: &Path, respelled: &[Metadata]) -> bool {
        let traits = |it: &Metadata| (it.file_type(), it.len(), it.modified().ok());
        !respelled.is_empty()
            && (self.job.folder.join(path).symlink_metadata())
                .is_ok_and(|found| respelled.iter().any(|other| traits(other) == traits(&found)))
    }
}

pub(super) fn names_in(folder: &Path) -> io::Result<HashMap<OsString, FileType>> {
    let name = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?));
    fs::read_dir(folder)?.map(|entry| name(entry?)).collect()
}

pub(super) fn describe(kind: FileType) -> &'static str {
    match (kind.is_file(), kind.is_dir(), kind.is_symlink()) {
        (true, ..) => "file",
        (_, true, _) => "folder",
        (.., true) => "symlink",
        _ => "special file",
    }
}
