//! Which of a folder's files a download wrote or verified there.
//!
//! Such a file has a stamp: a digest of its path in the folder and of its content. So a file that
//! the user has put in its place, or changed, is not taken for it.
//!
//! The stamp is an extended attribute of the file. That needs no home folder, is there from the
//! moment that the file has its name, moves with the folder, and goes with the file. Links, and
//! files that cannot have the attribute, are on a list in the user's state folder instead.
//!
//! A record only spares the user a flag. So a failure to keep it is no error.

use crate::StagedFile;
use crate::filesystem::{attribute, create_folder, folder_of, state_folder};
use baostream_encoding::{Hash, Mode, Params};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

const ATTRIBUTE: &str = "user.baostream.stamp";
/// While runs fail, a path keeps the stamp of its first version and those of the latest.
const MAX_VERSIONS: usize = 4;
/// So many lists are kept of folders that are gone, since they may only have moved.
const MAX_ORPHANS: usize = 32;

/// What downloads have put in one folder. Its calls block.
#[derive(Debug)]
pub(super) struct Record {
    folder: PathBuf,
    /// The list's file: a line of JSON with the folder's path, and one with `listed`.
    list: Option<PathBuf>,
    listed: BTreeMap<String, Vec<String>>,
    /// Whether the file has the folder's present path.
    is_current: bool,
}

impl Record {
    /// The record of `folder`.
    pub fn open(folder: &Path) -> Self {
        let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        let list = list_of(&folder);
        let text = list.as_ref().and_then(|list| fs::read_to_string(list).ok()).unwrap_or_default();
        let (head, rest) = text.split_once('\n').unwrap_or_default();
        Self {
            is_current: serde_json::from_str::<PathBuf>(head).is_ok_and(|path| path == folder),
            listed: serde_json::from_str(rest).unwrap_or_default(),
            folder,
            list,
        }
    }

    /// What stands for the content of a link to `target`.
    pub fn hash_of_link(target: impl AsRef<Path>) -> Hash {
        let target = target.as_ref().as_os_str().as_encoded_bytes();
        Mode::PLAIN.hasher().update(b"link\0").update(target).finalize()
    }

    /// Stamps `file`, which has `hash` and is to be at `path`. Says whether it could.
    pub fn stamp(file: &File, path: &str, hash: Hash) -> bool {
        attribute::set(file, ATTRIBUTE, stamp(path, hash).as_bytes()).is_ok()
    }

    /// Whether new files in the folder can be stamped.
    pub fn can_stamp(&self) -> bool {
        attribute::is_supported(&self.folder, ATTRIBUTE)
    }

    /// Whether the file at `path` is stamped as having `hash`.
    pub fn is_stamped(&self, path: &str, hash: Hash) -> bool {
        self.stamp_at(path).is_some_and(|found| found == stamp(path, hash).as_bytes())
    }

    /// Whether the list has `path` with `hash`.
    pub fn is_listed(&self, path: &str, hash: Hash) -> bool {
        self.listed.get(path).is_some_and(|stamps| stamps.contains(&stamp(path, hash)))
    }

    /// Whether what is at `path` now is what a download left there. This may hash it.
    pub fn knows(&self, path: &str) -> bool {
        let full = self.folder.join(path);
        if let Ok(target) = full.read_link() {
            return self.is_listed(path, Self::hash_of_link(target));
        }
        if !full.is_file() || !(self.listed.contains_key(path) || self.stamp_at(path).is_some()) {
            return false;
        }
        match File::open(full).and_then(|file| Params::default().hash_file(&file)) {
            Ok(root) => self.is_stamped(path, root.hash()) || self.is_listed(path, root.hash()),
            Err(_) => false,
        }
    }

    /// Lists `entries` before they are written, beside what their paths may still hold.
    pub fn expect(&mut self, entries: &[(String, Hash)]) {
        let mut listed = self.listed.clone();
        for (path, hash) in entries {
            let stamps = listed.entry(path.clone()).or_default();
            let new = stamp(path, *hash);
            if !stamps.contains(&new) {
                stamps.push(new);
            }
            if stamps.len() > MAX_VERSIONS {
                stamps.remove(1);
            }
        }
        self.replace(listed);
    }

    /// Forgets the paths that are gone, and the earlier versions of the entries that are `written`.
    pub fn settle(&mut self, written: &[(String, Hash)]) {
        let mut listed = self.listed.clone();
        listed.retain(|path, _| self.folder.join(path).symlink_metadata().is_ok());
        for (path, hash) in written {
            listed.insert(path.clone(), vec![stamp(path, *hash)]);
        }
        self.replace(listed);
    }

    fn stamp_at(&self, path: &str) -> Option<Vec<u8>> {
        attribute::get(&self.folder.join(path), ATTRIBUTE).ok().flatten()
    }

    fn replace(&mut self, listed: BTreeMap<String, Vec<String>>) {
        if listed == self.listed && (self.is_current || listed.is_empty()) {
            return;
        }
        self.listed = listed;
        self.is_current = true;
        if let Err(error) = self.save() {
            tracing::debug!(%error, "going on without a list of what was downloaded");
        }
    }

    fn save(&self) -> io::Result<()> {
        let Some(list) = &self.list else { return Ok(()) };
        if self.listed.is_empty() {
            return fs::remove_file(list);
        }
        if !list.exists() {
            let lists = folder_of(list);
            create_folder(lists)?;
            // The lists have the names of files that may be private.
            #[cfg(unix)]
            fs::set_permissions(lists, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
            remove_orphans(lists)?;
        }
        let head = serde_json::to_string(&self.folder.to_string_lossy())?;
        let text = format!("{head}\n{}\n", serde_json::to_string(&self.listed)?);
        let mut staged = StagedFile::create_clearing(list)?;
        staged.file().write_all(text.as_bytes())?;
        staged.commit()
    }
}

fn stamp(path: &str, hash: Hash) -> String {
    let digest = Mode::PLAIN.hasher().update(hash.as_bytes()).update(path.as_bytes()).finalize();
    digest.to_hex()[..16].to_owned()
}

/// Where the list of `folder` is kept. That is never in the folder itself.
fn list_of(folder: &Path) -> Option<PathBuf> {
    let lists = state_folder()?.join("folders");
    let nearest = lists.ancestors().find_map(|above| above.canonicalize().ok())?;
    if nearest.starts_with(folder) {
        return None;
    }
    Some(lists.join(identity(folder)?))
}

/// A name for `folder` that stays when it is moved, and that a new one in its place does not have.
/// Where folders have no time of birth, its path has to do.
#[cfg(unix)]
fn identity(folder: &Path) -> Option<String> {
    let metadata = folder.metadata().ok()?;
    let mut hasher = Mode::PLAIN.hasher();
    match crate::filesystem::birth(folder) {
        Some(birth) if !birth.is_zero() => {
            hasher.update(&birth.as_nanos().to_le_bytes());
            hasher.update(&std::os::unix::fs::MetadataExt::ino(&metadata).to_le_bytes());
        }
        _ => {
            hasher.update(folder.as_os_str().as_encoded_bytes());
        }
    }
    Some(hasher.finalize().to_hex()[..32].to_owned())
}

/// The time of birth is of no use here: Windows gives a new folder that of one that just had its name.
#[cfg(windows)]
fn identity(folder: &Path) -> Option<String> {
    let handle = winapi_util::Handle::from_path_any(folder).ok()?;
    let found = winapi_util::file::information(handle).ok()?;
    Some(format!("{:016x}{:016x}", found.volume_serial_number(), found.file_index()))
}

/// Removes the oldest lists of folders that are no longer where they were.
fn remove_orphans(lists: &Path) -> io::Result<()> {
    let mut orphans = Vec::new();
    for entry in lists.read_dir()? {
        let entry = entry?;
        let mut head = String::new();
        let read = File::open(entry.path()).map(|file| BufReader::new(file).read_line(&mut head));
        let (Ok(Ok(_)), Ok(folder)) = (read, serde_json::from_str::<PathBuf>(&head)) else {
            continue;
        };
        if identity(&folder).is_none_or(|name| *name != entry.file_name()) {
            orphans.push((entry.metadata()?.modified()?, entry.path()));
        }
    }
    orphans.sort();
    for (_, path) in orphans.iter().rev().skip(MAX_ORPHANS) {
        // Another run may be doing the same.
        let _ = fs::remove_file(path);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' folders keep their stamps from one release to the next.
    #[test]
    fn a_stamp_is_the_start_of_the_hash_of_the_contents_hash_and_the_path() {
        assert_eq!(stamp("bin/tool", Hash::from([7; 32])), "0ab9b361195c33a5");
    }

    #[test]
    fn runs_that_fail_keep_a_paths_first_version_and_its_latest_until_one_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("file"), "").unwrap();
        let mut record = Record {
            folder: folder.path().to_owned(),
            list: None,
            listed: BTreeMap::new(),
            is_current: false,
        };
        let hash = |version: u8| Hash::from([version; 32]);
        let versions = |record: &Record, path: &str| {
            Vec::from_iter((0..9).filter(|version| record.is_listed(path, hash(*version))))
        };
        for version in [0, 1, 2, 3, 4, 5, 5] {
            record.expect(&[("file".into(), hash(version)), ("gone".into(), hash(0))]);
        }
        assert_eq!(versions(&record, "file"), [0, 3, 4, 5]);

        record.settle(&[("file".into(), hash(5))]);
        assert_eq!(versions(&record, "file"), [5]);
        assert!(versions(&record, "gone").is_empty());
    }
}
