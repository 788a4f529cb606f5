//! Links and executable bits, for test trees that are also built on Windows.

use std::fs::Metadata;
use std::io;
use std::path::Path;

#[cfg(unix)]
pub use std::os::unix::fs::symlink;
#[cfg(windows)]
pub use std::os::windows::fs::symlink_file as symlink;

/// Whether its owner may run it.
#[cfg(unix)]
pub fn is_executable(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0
}

/// Lets anybody run it.
#[cfg(unix)]
pub fn make_executable(path: &Path) -> io::Result<()> {
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
}

/// Windows has no executable bit.
#[cfg(windows)]
pub fn is_executable(_: &Metadata) -> bool {
    false
}

/// Fails, since Windows has no executable bit.
#[cfg(windows)]
pub fn make_executable(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
