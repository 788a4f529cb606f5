//! Extended attributes, as Linux has them. On other systems no file has any.

pub(crate) use system::{get, is_supported, names, remove, set};

#[cfg(target_os = "linux")]
mod system {
    use crate::filesystem::is_unsupported;
    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr, listxattr};
    use rustix::io::Errno;
    use std::{fs::File, io, path::Path};

    /// No attribute has a longer value.
    const LONGEST: usize = 64 << 10;

    fn is_absent(errno: Errno) -> bool {
        errno == Errno::NODATA || is_unsupported(&errno.into())
    }

    /// Whether the file system of `path` has attributes of the kind of `name`.
    pub fn is_supported(path: &Path, name: &str) -> bool {
        matches!(getxattr(path, name, &mut [0; 0]), Ok(_) | Err(Errno::NODATA))
    }

    pub fn get(path: &Path, name: &str) -> io::Result<Option<Vec<u8>>> {
        let mut value = vec![0; 256];
        let mut result = getxattr(path, name, &mut value[..]);
        if result == Err(Errno::RANGE) {
            value.resize(LONGEST, 0);
            result = getxattr(path, name, &mut value[..]);
        }
        match result {
            Ok(len) => Ok(Some(value[..len].to_vec())),
            Err(errno) if is_absent(errno) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// The names of the attributes of `path`.
    pub fn names(path: &Path) -> io::Result<Vec<String>> {
        let mut list = vec![0; LONGEST];
        let len = match listxattr(path, &mut list[..]) {
            Err(errno) if is_absent(errno) => 0,
            result => result?,
        };
        let list = String::from_utf8_lossy(&list[..len]);
        Ok(list.split_terminator('\0').map(str::to_owned).collect())
    }

    pub fn set(file: &File, name: &str, value: &[u8]) -> io::Result<()> {
        Ok(fsetxattr(file, name, value, XattrFlags::empty())?)
    }

    /// Succeeds also if `file` did not have it.
    pub fn remove(file: &File, name: &str) -> io::Result<()> {
        match fremovexattr(file, name) {
            Err(errno) if !is_absent(errno) => Err(errno.into()),
            _ => Ok(()),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::{fs::File, io, path::Path};

    pub fn is_supported(_: &Path, _: &str) -> bool {
        false
    }

    pub fn get(_: &Path, _: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    pub fn names(_: &Path) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    pub fn set(_: &File, _: &str, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn remove(_: &File, _: &str) -> io::Result<()> {
        Ok(())
    }
}
