//! One state of what is mounted, as nodes with numbers.

use baostream_blob::Error;
use baostream_client::OpenFolder;
use baostream_encoding::Mode;
use baostream_files::folder::PlannedFolder;
use baostream_protocol::Entry;
use fuser::{FileAttr, FileType, INodeNo};
use std::collections::HashSet;
use std::time::SystemTime;

/// The longest name and the longest link that FUSE passes on.
const MAX_NAME: usize = 1024;
const MAX_TARGET: usize = 4095;
pub(crate) const BLOCK: u64 = 512;

pub(crate) struct Tree {
    pub folder: OpenFolder,
    /// The links that may lead out of it, and are not followed.
    refused_links: HashSet<String>,
    /// A directory has no times. A fixed one would hide a new version from programs that go by
    /// size and time, so all has the time at which it was mounted.
    since: SystemTime,
    owner: (u32, u32),
}

impl Tree {
    /// This takes time in proportion to the listing.
    pub fn new(folder: OpenFolder, allows_any_link: bool) -> Result<Self, Error> {
        let directory = folder.directory();
        let is_impossible =
            |path: &&str| path.contains('\0') || path.split('/').any(|it| it.len() > MAX_NAME);
        if let Some(path) = directory.entries().map(Entry::path).find(is_impossible) {
            let why = Error::Unsupported("no mounted file can have this name");
            return Err(why.of_member(path));
        }
        // The kernel would ask for nothing of an empty file, so this is the time to check it.
        for empty in directory.members().iter().filter(|member| member.size.unverified() == 0) {
            folder.open(&empty.path)?;
        }
        let links = directory.symlinks();
        let planned = PlannedFolder {
            top: None,
            links: links.iter().map(|link| (link.path.as_ref(), link.target.as_ref())).collect(),
            removed: HashSet::new(),
        };
        let mut refused_links = HashSet::new();
        for link in links {
            let is_allowed = allows_any_link || planned.stays_inside(link.path.as_ref());
            if !is_allowed || link.target.len() > MAX_TARGET {
                refused_links.insert(link.path.clone());
            }
        }
        let owner = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        Ok(Self { folder, refused_links, since: SystemTime::now(), owner })
    }

    /// What is at `path`, if anything is. The top has the empty path.
    pub fn find(&self, path: &str) -> Option<FileAttr> {
        let directory = self.folder.directory();
        let entry = directory.entry(path);
        let exists = entry.is_some() || path.is_empty() || directory.has_folder(path);
        exists.then(|| self.describe(path, entry))
    }

    /// The same for an entry that is known, or with none for a folder.
    ///
    /// A node's number comes from its path and content. So it stays the same in each state that has
    /// the same file there, and the kernel never takes one file's pages for another's.
    pub fn describe(&self, path: &str, entry: Option<Entry>) -> FileAttr {
        let mut identity = Mode::PLAIN.hasher();
        identity.update(path.as_bytes());
        let (kind, perm, size) = match entry {
            Some(Entry::File(member)) => {
                let size = member.size.unverified();
                identity.update(&[0, member.executable.into()]).update(&size.to_le_bytes());
                identity.update(member.hash.as_bytes());
                (FileType::RegularFile, if member.executable { 0o755 } else { 0o644 }, size)
            }
            Some(Entry::Symlink(link)) => {
                let is_refused = self.refused_links.contains(path);
                identity.update(&[0, 2 + u8::from(is_refused)]).update(link.target.as_bytes());
                (FileType::Symlink, 0o777, link.target.len() as u64)
            }
            _ => (FileType::Directory, 0o755, 0),
        };
        let number = u64::from_le_bytes(identity.finalize().as_bytes().as_chunks().0[0]);
        FileAttr {
            // 0 and 1 have a meaning of their own, and some programs cannot take the top bit.
            ino: if path.is_empty() { INodeNo::ROOT } else { INodeNo((number >> 1).max(2)) },
            size,
            blocks: size.div_ceil(BLOCK),
            atime: self.since,
            mtime: self.since,
            ctime: self.since,
            crtime: self.since,
            kind,
            perm,
            nlink: 1,
            uid: self.owner.0,
            gid: self.owner.1,
            rdev: 0,
            blksize: 128 << 10,
            flags: 0,
        }
    }

    /// What the link at `path` points to, unless that is refused.
    pub fn target(&self, path: &str) -> Result<&str, Error> {
        match self.folder.directory().entry(path) {
            Some(Entry::Symlink(link)) if self.refused_links.contains(path) => {
                Err(Error::UnsafeLink(link.target.clone()).of_member(path))
            }
            Some(Entry::Symlink(link)) => Ok(&link.target),
            _ => Err(Error::NoMember(path.into())),
        }
    }
}

/// The path of `name` in the folder `path`.
pub(crate) fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}/{name}") }
}
