//! The libraries' errors as Python's exceptions.

use baostream_blob::{Error, Obstacle, Refusal, Report};
use baostream_client::Fault;
use baostream_encoding::VerifyError;
use baostream_protocol::{DirectoryError, PinError};
use pyo3::exceptions::*;
use pyo3::prelude::*;
use std::{any::Any, io, path::Path};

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
    pub fn of_read(error: Error, is_member: bool) -> Self {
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

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(of_library(&error, describe(&error)))
    }
}

/// PyO3's own exception for a panic would pass through `except Exception`.
pub fn of_panic(panic: Box<dyn Any + Send>) -> PyErr {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    PyRuntimeError::new_err(format!("a bug in baostream: {text}"))
}

fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |cause| (*cause).source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn of_library(error: &Error, text: String) -> PyErr {
    match error {
        Error::Verification(_) | Error::OtherChecksum(_) => VerificationError::new_err(text),
        Error::Pin { why: PinError::Damaged(_) | PinError::OtherContent(_), .. } => {
            VerificationError::new_err(text)
        }
        Error::Pin { .. } => PyValueError::new_err(text),
        Error::UntrustedPin(_) => PyValueError::new_err(format!("{text}; give the hash as hash=")),
        Error::NoPlace(_) => UnavailableError::new_err(text),
        Error::Unavailable(report) | Error::NoProof(report) => of_mirrors(report, text),
        Error::NoMember(_) => PyFileNotFoundError::new_err(text),
        Error::Exists(_) => PyFileExistsError::new_err(format!("{text}; give a path to replace")),
        Error::InTheWay(_) => PyFileExistsError::new_err(format!("{text}; delete=True removes it")),
        Error::MassDelete { .. } => PyValueError::new_err(format!(
            "{text}; if it is the right folder, pass allow_mass_delete=True"
        )),
        Error::Protected(_) => PyValueError::new_err(format!("{text}; give another path")),
        Error::TooLarge { .. } => PyValueError::new_err(format!("{text}; raise max_size")),
        Error::Options(_)
        | Error::List(_)
        | Error::Unauthenticated(_)
        | Error::IsSha256(_)
        | Error::Range { .. } => PyValueError::new_err(text),
        Error::Cleartext(_) => PyValueError::new_err(format!("{text}; {USE_HTTPS}")),
        Error::Io { path, source } => of_file(path, source),
        Error::Member { source, .. } => of_member(source, text),
        Error::Damaged { .. } | Error::Changed(_) | Error::Mismatch { .. } | Error::Slice(_) => {
            VerificationError::new_err(text)
        }
        Error::NotFound(_) | Error::UnknownName(_) | Error::NoStore(_) => {
            PyFileNotFoundError::new_err(text)
        }
        Error::Occupied(_) => PyFileExistsError::new_err(text),
        Error::Directory(DirectoryError::NotADirectory) => PyNotADirectoryError::new_err(text),
        Error::Directory(DirectoryError::BrokenLink { .. }) => UnavailableError::new_err(text),
        Error::Guarded(refusal) => of_refusal(refusal, text),
        Error::NeedsMirror(_) => {
            PyValueError::new_err(format!("{text}; give the site's folder as `out`"))
        }
        Error::InvalidName(_)
        | Error::OverQuota { .. }
        | Error::Unsupported(_)
        | Error::Identity(_)
        | Error::FeedRefused(_)
        | Error::Directory(_)
        | Error::MirrorInside(_) => PyValueError::new_err(text),
        _ => PyOSError::new_err(text),
    }
}

fn of_member(error: &Error, text: String) -> PyErr {
    match error {
        Error::Unavailable(report) | Error::NoProof(report)
            if report.faults.iter().any(|(_, it)| matches!(it, Fault::Cleartext(_))) =>
        {
            of_mirrors(report, text)
        }
        Error::Unavailable(_)
        | Error::NoProof(_)
        | Error::Stopped
        | Error::NotFound(_)
        | Error::Unreachable(_) => UnavailableError::new_err(text),
        _ => of_library(error, text),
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

/// Adds the keyword that goes on.
fn of_refusal(refusal: &Refusal, text: String) -> PyErr {
    let advice = match refusal {
        Refusal::Withheld(secret) => leave_out(std::slice::from_ref(secret)),
        Refusal::Secrets(secrets) => {
            format!("{}, or to share it pass allow_secrets=True", leave_out(secrets))
        }
        Refusal::LinkLeadsOut { link, .. } => format!(
            "dereference=True includes the targets of links, and archive=True keeps the links themselves; or {}",
            leave_out(std::slice::from_ref(link))
        ),
        Refusal::Empty(_) => "if that is meant, pass allow_empty=True".into(),
        Refusal::FeedChanged(_) | Refusal::FeedElsewhere { .. } => {
            "if that is meant, pass replace_feed=True".into()
        }
        Refusal::FeedOfOther { .. } | Refusal::SameSerial(_) => {
            "if that is meant, pass new_signer=True".into()
        }
        Refusal::Damaged { .. } => {
            return VerificationError::new_err(format!(
                "{text}; restore it from a good copy, or take it as it is with accept_changes=True"
            ));
        }
        Refusal::PinChanges { .. } => {
            return VerificationError::new_err(format!(
                "{text}; if those changes are meant, pass accept_changes=True"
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
