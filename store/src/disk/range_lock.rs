//! Locks on ranges of a file that belong to the open file, and not to the process. None waits.

use std::{fs::File, io, ops::Range};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Shared,
    Exclusive,
    Unlocked,
}

pub(super) use system::{conflict, set};

#[cfg(any(all(target_os = "linux", target_pointer_width = "64"), target_os = "macos"))]
mod system {
    use super::*;
    use std::os::fd::AsRawFd;

    /// Takes or drops a lock.
    pub fn set(file: &File, bytes: Range<i64>, kind: Kind) -> io::Result<()> {
        ask(file, libc::F_OFD_SETLK, bytes, kind).map(drop)
    }

    /// Some lock that another open file has on any of `bytes`.
    pub fn conflict(file: &File, bytes: Range<i64>) -> io::Result<Option<Range<i64>>> {
        let found = ask(file, libc::F_OFD_GETLK, bytes, Kind::Exclusive)?;
        let end = if found.l_len == 0 { i64::MAX } else { found.l_start + found.l_len };
        Ok((found.l_type != libc::F_UNLCK as libc::c_short).then_some(found.l_start..end))
    }

    #[expect(unsafe_code, reason = "neither std nor rustix has such a lock on a range")]
    fn ask(file: &File, command: i32, bytes: Range<i64>, kind: Kind) -> io::Result<libc::flock> {
        let kind = match kind {
            Kind::Shared => libc::F_RDLCK,
            Kind::Exclusive => libc::F_WRLCK,
            Kind::Unlocked => libc::F_UNLCK,
        };
        let mut request = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: bytes.start,
            l_len: bytes.end - bytes.start,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and the call touches only `request`, which outlives it.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut request) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(request),
        }
    }
}

#[cfg(not(any(all(target_os = "linux", target_pointer_width = "64"), target_os = "macos")))]
mod system {
    use super::*;

    pub fn set(_: &File, _: Range<i64>, _: Kind) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn conflict(_: &File, _: Range<i64>) -> io::Result<Option<Range<i64>>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
