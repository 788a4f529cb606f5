//! Access where files have no Unix modes. A new file has the ACL that its folder passes on, and
//! takes only the read-only flag from the file that it replaces.

use super::set_permissions;
use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Access {
    is_read_only: bool,
}

impl Access {
    pub fn of(_: &Path, metadata: &Metadata) -> io::Result<Self> {
        Ok(Self { is_read_only: metadata.permissions().readonly() })
    }

    pub fn for_derived(self, _: &Path) -> Self {
        Self { is_read_only: false }
    }

    pub fn is_public(&self) -> bool {
        true
    }

    pub fn is_within(&self, _: &Self) -> bool {
        true
    }

    pub fn narrow(&mut self, _: &Self) {}

    pub fn grant(&self, _: &File) -> io::Result<()> {
        Ok(())
    }

    pub fn seal(&self, file: &File) -> io::Result<()> {
        if !self.is_read_only {
            return Ok(());
        }
        let mut permissions = file.metadata()?.permissions();
        permissions.set_readonly(true);
        set_permissions(file, permissions)
    }

    pub fn revoke(_: &File) -> io::Result<()> {
        Ok(())
    }
}
