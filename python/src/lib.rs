//! `baostream._native`: the Rust libraries, as the Python package calls them.
//!
//! Defaults, docstrings, pickling and the file system are in `baostream/`, where `_native.pyi`
//! has these signatures. Every call that waits does so through `wait`.

mod arguments;
mod directory;
mod download;
mod error;
mod feed;
mod gateway;
mod local;
#[cfg(target_os = "linux")]
mod mount;
mod process;
mod reader;
mod remote;
mod store;
mod wait;

#[pyo3::pymodule(name = "_native", gil_used = true)]
mod native {
    #[pymodule_export]
    use crate::{
        arguments::{hex, is_pin, trusted},
        directory::Directory,
        download::download,
        error::{UnavailableError, VerificationError},
        gateway::Gateway,
        local::{hash_bytes, hash_path, publish},
        process::{after_fork, before_fork},
        reader::Reader,
        remote::{Client, Remote},
        store::{Store, default_cache},
    };

    #[cfg(target_os = "linux")]
    #[pymodule_export]
    use crate::mount::mount;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
