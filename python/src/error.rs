//! The libraries' errors as Python's exceptions.

use baostream_client::{Error as Client, Fault, Report};
use baostream_encoding::VerifyError;
use baostream_protocol::DirectoryError;
use baostream_store::Error as Store;
use pyo3::exceptions::*;
use pyo3::prelude::*;
use std::{any::Any, error::Error, io, path::Path};

// zipfile, tarfile and fsspec take an `OSError` for a bad or missing file, and would hide it.
pyo3::create_exception!(
    baostream,
    VerificationError,
    PyException,
    "Bytes did not match their hash, and no mirror had the right ones."
);

/// What `?` makes of any error on any thread. It holds no Python object until it is raised.
pub struct Failure(PyErr);

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(error.into())
    }
}

impl From<Client> for Failure {
    fn from(error: Client) -> Self {
        Self(of_client(&error, describe(&error)))
    }
}

impl From<Store> for Failure {
    fn from(error: Store) -> Self {
        Client::from(error).into()
    }
}

/// PyO3's own exception for a panic would pass through `except Exception`.
pub fn of_panic(panic: Box<dyn Any + Send>) -> PyErr {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    PyRuntimeError::new_err(format!("a bug in baostream: {text}"))
}

fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |cause| (*cause).source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn of_client(error: &Client, text: String) -> PyErr {
    match error {
        Client::Verification(_) => VerificationError::new_err(text),
        Client::Unavailable(report) | Client::NoProof(report) => of_mirrors(report, text),
        Client::NoMember(_) => PyFileNotFoundError::new_err(text),
        Client::Exists(_) => PyFileExistsError::new_err(format!("{text}; give a path to replace")),
        Client::InTheWay(_) => {
            PyFileExistsError::new_err(format!("{text}; delete=True removes it"))
        }
        Client::TooLarge { .. } => PyValueError::new_err(format!("{text}; raise max_size")),
        Client::Options(_) | Client::IsSha256(_) | Client::Range { .. } => {
            PyValueError::new_err(text)
        }
        Client::Io { path, source } => of_file(path, source),
        Client::Member { source, .. } => of_client(source, text),
        Client::Store(error) => of_store(error, text),
        _ => PyOSError::new_err(text),
    }
}

/// The file is missing only if every mirror says so. Else it is the others' faults that count.
fn of_mirrors(report: &Report, text: String) -> PyErr {
    let mut faults = report.faults.iter().map(|(_, fault)| fault);
    match faults.find(|it| !matches!(it, Fault::NoProof | Fault::Status(404 | 410))) {
        None => PyFileNotFoundError::new_err(text),
        Some(Fault::Stalled | Fault::Slow | Fault::Status(408 | 504)) => {
            PyTimeoutError::new_err(text)
        }
        Some(Fault::Status(401 | 403)) => {
            PyPermissionError::new_err(format!("{text}; check the token, login or signed link"))
        }
        Some(Fault::Connection(_)) => PyConnectionError::new_err(text),
        Some(_) => PyOSError::new_err(text),
    }
}

fn of_store(error: &Store, text: String) -> PyErr {
    match error {
        Store::Damaged { .. } | Store::Changed(_) | Store::Mismatch { .. } | Store::Slice(_) => {
            VerificationError::new_err(text)
        }
        Store::NotFound(_) | Store::UnknownName(_) | Store::NoStore(_) => {
            PyFileNotFoundError::new_err(text)
        }
        Store::Occupied(_) => PyFileExistsError::new_err(text),
        Store::Directory(DirectoryError::NotADirectory) => PyNotADirectoryError::new_err(text),
        Store::NeedsMirror(_) => PyValueError::new_err(format!("{text}; give it as `out`")),
        Store::InvalidName(_)
        | Store::Unsupported(_)
        | Store::Identity(_)
        | Store::FeedRefused(_)
        | Store::Directory(_)
        | Store::MirrorInside(_) => PyValueError::new_err(text),
        Store::Io { path, source } => of_file(path, source),
        _ => PyOSError::new_err(text),
    }
}

/// With an `errno`, Python chooses the class and sets `filename`.
fn of_file(path: &Path, error: &io::Error) -> PyErr {
    let text = error.to_string();
    match error.raw_os_error().filter(|_| cfg!(unix)) {
        Some(code) => {
            let text = text.trim_end_matches(&format!(" (os error {code})")).to_owned();
            PyOSError::new_err((code, text, path.as_os_str().to_owned()))
        }
        None if VerifyError::from_io(error).is_some() => {
            VerificationError::new_err(format!("{path:?}: {text}"))
        }
        None => io::Error::new(error.kind(), format!("{path:?}: {text}")).into(),
    }
}
