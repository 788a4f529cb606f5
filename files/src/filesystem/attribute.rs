//! Extended attributes, as Linux has them. On other systems no file has any.

pub(crate) use system::{get, is_supported, remove, set};

#[cfg(target_os = "linux")]
mod system {
    use crate::filesystem::is_unsupported;
    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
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

    pub fn set(_: &File, _: &str, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn remove(_: &File, _: &str) -> io::Result<()> {
        Ok(())
    }
}
