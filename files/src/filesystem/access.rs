//! Who may read a file, and how a new file comes to have no other readers than that.
//!
//! Such a file is made for its owner alone, and is opened up only once it has its group and its
//! ACL. A step that the system refuses leaves it more private, never less.

use super::{attribute, forgive, is_refused, set_permissions};
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

/// Where Linux keeps a file's ACL: a version of 4 bytes, then entries of a tag, permissions and
/// an ID.
const ACL: &str = "system.posix_acl_access";

/// A file's owner, group, mode and ACL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Access {
    /// None leaves the file to the user who writes it.
    owner: Option<u32>,
    group: u32,
    mode: u32,
    acl: Option<Vec<u8>>,
}

impl Access {
    /// That of the file at `path`, which has `metadata`.
    pub fn of(path: &Path, metadata: &Metadata) -> io::Result<Self> {
        Ok(Self {
            owner: Some(metadata.uid()),
            group: metadata.gid(),
            mode: metadata.mode() & 0o777,
            acl: attribute::get(path, ACL)?,
        })
    }

    /// For a new file in `folder` that is derived from a file with this access.
    pub fn for_derived(mut self, folder: &Path) -> Self {
        self.mode = self.mode & 0o666 & !umask() | 0o600;
        // Only the owner of the folder is given a file that somebody else makes in it.
        if folder.metadata().ok().map(|folder| folder.uid()) != self.owner {
            self.owner = None;
        }
        self
    }

    /// Whether every user may read.
    pub fn is_public(&self) -> bool {
        let entries = self.acl.as_deref().and_then(|acl| acl.get(4..)).unwrap_or_default();
        self.mode & 0o044 == 0o044 && entries.chunks_exact(8).all(|entry| entry[2] & 4 != 0)
    }

    /// Whether all who may read with this access may also read with `other`.
    pub fn is_within(&self, other: &Self) -> bool {
        let mut narrowed = self.clone();
        narrowed.narrow(other);
        narrowed.mode & 0o044 == self.mode & 0o044 && narrowed.acl == self.acl
    }

    /// Takes away the readers that `limit` does not have.
    pub fn narrow(&mut self, limit: &Self) {
        if limit.is_public() {
            return;
        }
        if self.owner != limit.owner {
            self.owner = None;
        }
        if self.is_public() {
            self.group = limit.group;
            self.acl.clone_from(&limit.acl);
        }
        if self.group != limit.group || self.acl != limit.acl {
            self.acl = None;
            self.mode &= 0o700;
        }
        self.mode &= limit.mode | 0o711;
        // Who may not read it may not run it.
        self.mode &= !((!self.mode & 0o044) >> 2);
    }

    /// Gives it to `file`, which nobody but its owner can read yet. The owner may still write.
    pub fn grant(&self, file: &File) -> io::Result<()> {
        if file.metadata()?.gid() != self.group {
            forgive(fchown(file, None, Some(self.group)), is_refused)?;
        }
        let has_group = file.metadata()?.gid() == self.group;
        let has_acl = match &self.acl {
            Some(acl) if has_group => attribute::set(file, ACL, acl).is_ok(),
            Some(_) => false,
            // The folder may have passed on its default ACL.
            None => attribute::remove(file, ACL).is_ok(),
        };
        let mut mode = self.mode | 0o600;
        if !has_acl {
            mode &= 0o700;
        } else if !has_group {
            // Any user may be in just one of the two groups.
            let of_both = mode >> 3 & mode & 0o7;
            mode = mode & 0o700 | of_both << 3 | of_both;
        }
        set_permissions(file, Permissions::from_mode(mode))
    }

    /// Gives `file` the read-only flag and the owner, as far as this user may. Done earlier, that
    /// could have blocked the writing.
    pub fn seal(&self, file: &File) -> io::Result<()> {
        let now = file.metadata()?;
        if self.mode & 0o200 == 0 {
            set_permissions(file, Permissions::from_mode(now.mode() & 0o577))?;
        }
        if self.owner.is_some_and(|owner| owner != now.uid()) {
            forgive(fchown(file, self.owner, None), is_refused)?;
        }
        Ok(())
    }

    /// Leaves `file` to its owner alone.
    pub fn revoke(file: &File) -> io::Result<()> {
        set_permissions(file, Permissions::from_mode(file.metadata()?.mode() & 0o700))
    }
}

/// The call that tells it also changes it, for all threads. Linux shows it without that.
fn umask() -> u32 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let shown = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    shown.and_then(|text| u32::from_str_radix(text.trim(), 8).ok()).unwrap_or(0o022)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(group: u32, mode: u32) -> Access {
        Access { owner: Some(1), group, mode, acl: None }
    }

    /// With an ACL whose one entry gives a user these permissions.
    fn with_acl(access: Access, permissions: u8) -> Access {
        Access { acl: Some(vec![2, 0, 0, 0, 2, 0, permissions, 0, 9, 0, 0, 0]), ..access }
    }

    fn narrowed(mut access: Access, limit: Access) -> Access {
        access.narrow(&limit);
        access
    }

    #[test]
    fn a_file_is_public_only_if_no_group_or_user_is_kept_out() {
        assert!(access(1, 0o644).is_public() && with_acl(access(1, 0o644), 6).is_public());
        assert!(!access(1, 0o640).is_public() && !access(1, 0o604).is_public());
        assert!(!with_acl(access(1, 0o644), 2).is_public());
    }

    #[test]
    fn narrowing_leaves_only_the_readers_that_both_have() {
        for (before, limit, after) in [
            (access(1, 0o775), access(2, 0o644), access(1, 0o775)),
            (access(1, 0o755), access(2, 0o640), access(2, 0o750)),
            (access(1, 0o755), access(2, 0o400), access(2, 0o700)),
            (access(1, 0o770), access(1, 0o750), access(1, 0o750)),
            (access(1, 0o750), access(2, 0o640), access(1, 0o700)),
            (access(1, 0o640), with_acl(access(1, 0o640), 0), access(1, 0o600)),
            (with_acl(access(1, 0o640), 4), access(1, 0o640), access(1, 0o600)),
            (access(1, 0o644), with_acl(access(2, 0o640), 4), with_acl(access(2, 0o640), 4)),
        ] {
            assert_eq!(narrowed(before.clone(), limit.clone()), after, "{before:?}, {limit:?}");
        }
        let of_another = Access { owner: Some(2), ..access(1, 0o600) };
        assert_eq!(narrowed(access(1, 0o644), of_another).owner, None);
    }

    #[test]
    fn an_access_is_within_another_only_if_it_adds_no_reader() {
        assert!(access(1, 0o600).is_within(&access(2, 0o640)));
        assert!(!access(1, 0o640).is_within(&access(1, 0o600)));
        assert!(!access(1, 0o644).is_within(&with_acl(access(1, 0o644), 0)));
    }

    #[test]
    fn a_derived_file_heeds_the_umask_and_goes_only_to_the_folders_owner() {
        let folder = tempfile::tempdir().unwrap();
        let usual = File::create(folder.path().join("usual")).unwrap().metadata().unwrap();
        let source = |owner, mode| Access { owner: Some(owner), ..access(1, mode) };

        let derived = source(usual.uid(), 0o777).for_derived(folder.path());
        assert_eq!((derived.owner, derived.mode), (Some(usual.uid()), usual.mode() & 0o777));
        let derived = source(usual.uid() + 1, 0o400).for_derived(folder.path());
        assert_eq!((derived.owner, derived.mode), (None, 0o600));
    }

    #[test]
    fn a_revoked_file_and_one_whose_acl_is_refused_are_for_their_owner_alone() {
        let file = tempfile::tempfile().unwrap();
        let mode = || file.metadata().unwrap().mode() & 0o777;
        file.set_permissions(Permissions::from_mode(0o764)).unwrap();
        Access::revoke(&file).unwrap();
        assert_eq!(mode(), 0o700);

        // No system takes an ACL that has no entry for the owner.
        with_acl(access(file.metadata().unwrap().gid(), 0o644), 0).grant(&file).unwrap();
        assert_eq!(mode(), 0o600);
    }
}
