//! The libraries' errors as Python's exceptions.

use baostream_client::{Error as Client, Fault, Report};
use baostream_encoding::VerifyError;
use baostream_protocol::DirectoryError;
use baostream_store::{Error as Store, Obstacle, Refusal};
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

// zarr takes `FileNotFoundError` and `KeyError` for a chunk of zeros, and others skip any `OSError`.
pyo3::create_exception!(
    baostream,
    UnavailableError,
    PyException,
    "What a directory lists cannot be had: the mirrors lack or refuse it, or it is a broken link."
);

const USE_HTTPS: &str = "use https://, or on a network that you trust pass allow_http=True";

/// What `?` makes of any error on any thread. It holds no Python object until it is raised.
pub struct Failure(PyErr);

impl Failure {
    /// The failure to read a blob, which may be a member of a directory and so known to exist.
    pub fn of_read(error: impl Into<Client>, is_member: bool) -> Self {
        let error = error.into();
        if is_member { Self(of_member(&error, describe(&error))) } else { error.into() }
    }
}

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
        Client::MassDelete { .. } => PyValueError::new_err(format!(
            "{text}; if it is the right folder, pass allow_mass_delete=True"
        )),
        Client::Protected(_) => PyValueError::new_err(format!("{text}; give another path")),
        Client::TooLarge { .. } => PyValueError::new_err(format!("{text}; raise max_size")),
        Client::Options(_) | Client::IsSha256(_) | Client::Range { .. } => {
            PyValueError::new_err(text)
        }
        Client::Cleartext(_) => PyValueError::new_err(format!("{text}; {USE_HTTPS}")),
        Client::Io { path, source } => of_file(path, source),
        Client::Member { source, .. } => of_member(source, text),
        Client::Store(error) => of_store(error, text),
        _ => PyOSError::new_err(text),
    }
}

fn of_member(error: &Client, text: String) -> PyErr {
    match error {
        Client::Unavailable(report) | Client::NoProof(report)
            if report.faults.iter().any(|(_, it)| matches!(it, Fault::Cleartext(_))) =>
        {
            of_mirrors(report, text)
        }
        Client::Unavailable(_)
        | Client::NoProof(_)
        | Client::Stopped
        | Client::Store(Store::NotFound(_) | Store::Unavailable(_)) => {
            UnavailableError::new_err(text)
        }
        _ => of_client(error, text),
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
        Some(Fault::Cleartext(_)) => PyValueError::new_err(format!("{text}; {USE_HTTPS}")),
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
        Store::Directory(DirectoryError::BrokenLink { .. }) => UnavailableError::new_err(text),
        Store::Refused(refusal) => of_refusal(refusal, text),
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

/// Adds the keyword that goes on.
fn of_refusal(refusal: &Refusal, text: String) -> PyErr {
    let advice = match refusal {
        Refusal::Withheld(secret) => leave_out(std::slice::from_ref(secret)),
        Refusal::Secrets(secrets) => {
            format!("{}, or to share it pass allow_secrets=True", leave_out(secrets))
        }
        Refusal::LinkLeadsOut { link, .. } => format!(
            "dereference=True takes what links lead to, and archive=True keeps them as links; or {}",
            leave_out(std::slice::from_ref(link))
        ),
        Refusal::Empty(_) => "if that is meant, pass allow_empty=True".into(),
        Refusal::Damaged { .. } => {
            return VerificationError::new_err(format!(
                "{text}; restore it from a good copy, or take it as it is with accept_changes=True"
            ));
        }
        _ => return PyValueError::new_err(text),
    };
    PyValueError::new_err(format!("{text}; {advice}"))
}

fn leave_out(obstacles: &[Obstacle]) -> String {
    let patterns = obstacles.iter().filter_map(|obstacle| obstacle.exclude.as_ref());
    let patterns = Vec::from_iter(patterns.take(32).map(ToString::to_string));
    if patterns.is_empty() {
        return "give another path".into();
    }
    format!("to leave it out pass exclude={patterns:?}")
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
