//! The folder that is mounted on. All of this blocks.

use baostream_blob::Error;
use fuser::{Config, Filesystem, MountOption, Session, SessionACL};
use rustix::io::Errno;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Threads that take the kernel's requests. They wait for the disk, but never for a host.
const THREADS: usize = 4;

/// Clears away a mount whose process has died. Fails unless `folder` is then empty or absent.
pub(crate) fn check(folder: &Path) -> Result<(), Error> {
    let refuse = |kind, why: &str| Err(Error::at(folder)(io::Error::new(kind, why)));
    // Anything else may be answered from what the kernel remembers.
    let found = loop {
        match rustix::fs::statfs(folder) {
            Err(Errno::NOTCONN) => detach(folder).map_err(Error::at(folder))?,
            Err(Errno::NOENT) => return Ok(()),
            result => break result.map_err(|errno| Error::at(folder)(errno.into()))?,
        }
    };
    let device = |path: &Path| path.metadata().map(|it| it.dev()).map_err(Error::at(folder));
    let is_fuse = found.f_type == /* FUSE_SUPER_MAGIC */ 0x6573_5546;
    if !folder.is_dir() {
        refuse(ErrorKind::NotADirectory, "it is a file; name an empty or new folder")
    } else if is_fuse && device(folder)? != device(&folder.join(".."))? {
        refuse(
            ErrorKind::ResourceBusy,
            "something is mounted here; stop that, or name another folder",
        )
    } else if fs::read_dir(folder).map_err(Error::at(folder))?.next().is_some() {
        refuse(
            ErrorKind::DirectoryNotEmpty,
            "a mount would hide the files in this folder; name an empty or new folder",
        )
    } else {
        Ok(())
    }
}

/// Makes `folder` if need be, and gives its real path.
pub(crate) fn make(folder: &Path) -> Result<PathBuf, Error> {
    fs::create_dir_all(folder).and_then(|()| folder.canonicalize()).map_err(Error::at(folder))
}

pub(crate) fn mount<T: Filesystem>(
    answers: T,
    folder: &Path,
    is_public: bool,
) -> Result<Session<T>, Error> {
    let mut config = Config::default();
    config.mount_options = vec![
        MountOption::FSName("baostream".into()),
        MountOption::Subtype("baostream".into()),
        MountOption::RO,
        MountOption::NoDev,
        MountOption::NoSuid,
        MountOption::NoAtime,
        MountOption::DefaultPermissions,
    ];
    config.acl = if is_public { SessionACL::All } else { SessionACL::Owner };
    config.n_threads = Some(THREADS);
    // Of two runs at once, the second finds the first one's mount.
    let turn = File::open(folder).map_err(Error::at(folder))?;
    turn.lock().ok();
    check(folder)?;
    Session::new(answers, folder, &config).map_err(|error| {
        let why = format!(
            "cannot mount here: {}; mounting needs /dev/fuse, and users other than root also need fusermount3, from the package fuse3",
            error.to_string().trim()
        );
        Error::at(folder)(io::Error::new(error.kind(), why))
    })
}

fn detach(folder: &Path) -> io::Result<()> {
    if rustix::mount::unmount(folder, rustix::mount::UnmountFlags::DETACH).is_ok() {
        return Ok(());
    }
    let output = Command::new("fusermount3").args(["-u", "-z", "--"]).arg(folder).output();
    if output.is_ok_and(|output| output.status.success()) {
        return Ok(());
    }
    let why = "a mount whose process has died is in the way; remove it with `umount -l`";
    Err(io::Error::new(ErrorKind::NotConnected, why))
}
