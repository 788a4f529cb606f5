//! Python's arguments as the libraries' types. Text that is wrong is a `ValueError`.

use crate::error::Failure;
use baostream_client::read_location;
use baostream_encoding::Hash;
use baostream_files::{Filter, Pattern};
use baostream_protocol::pin::PinLocation;
use baostream_protocol::{Mirror, parse_hash};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::{fmt::Display, path::PathBuf, str::FromStr};

pub fn invalid(why: impl Display) -> PyErr {
    PyValueError::new_err(why.to_string())
}

/// The message does not repeat the text, which may be a secret.
pub fn parse<T: FromStr<Err: Display>>(text: &str) -> PyResult<T> {
    text.parse().map_err(invalid)
}

pub fn parse_all<T: FromStr<Err: Display>>(texts: &[String]) -> PyResult<Vec<T>> {
    texts.iter().map(|text| parse(text)).collect()
}

pub fn hash(text: &str) -> PyResult<Hash> {
    parse_hash(text).map_err(invalid)
}

/// A hash in any spelling, as hex.
#[pyfunction]
pub fn hex(text: &str) -> PyResult<String> {
    Ok(hash(text)?.to_string())
}

/// URLs that the caller gave, which may be those of buckets, or the paths of pins.
pub fn mirrors(urls: &[String]) -> PyResult<Vec<Mirror>> {
    urls.iter().map(|url| Ok(read_location(url.as_ref()).map_err(Failure::from)?)).collect()
}

/// The one hash, or else the signers' fingerprints, that the arguments and `urls` name.
#[pyfunction]
pub fn trusted(
    hash: Option<&str>,
    signer: Option<&str>,
    urls: Vec<String>,
) -> PyResult<(Option<String>, Option<String>)> {
    let urls = mirrors(&urls)?;
    let signer = signer.map(parse).transpose()?;
    let hash = Mirror::agreed_hash(hash.map(self::hash).transpose()?, &urls).map_err(invalid)?;
    let signer = Mirror::agreed_signers(signer, hash, &urls).map_err(invalid)?;
    Ok((hash.map(|it| it.to_string()), signer.map(|it| it.to_string())))
}

/// Whether `url` has the name of a pin, on the disk or at a URL.
#[pyfunction]
pub fn is_pin(url: &str) -> bool {
    read_location(url.as_ref()).is_ok_and(|url| PinLocation::of(&url).is_some())
}

/// Which of a folder's entries to take.
#[derive(Clone, FromPyObject)]
pub struct Selection {
    include: Vec<String>,
    exclude: Vec<String>,
    archive: bool,
    dereference: bool,
    files_only: bool,
    allow_secrets: bool,
    withheld: Vec<PathBuf>,
}

impl Selection {
    pub fn is_all(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub fn filter(&self) -> PyResult<Filter> {
        let include: Vec<Pattern> = parse_all(&self.include)?;
        let exclude: Vec<Pattern> = parse_all(&self.exclude)?;
        Ok(Filter::default()
            .include(include)
            .exclude(exclude)
            .archive(self.archive)
            .dereference(self.dereference)
            .files_only(self.files_only)
            .allow_secrets(self.allow_secrets)
            .withhold(&self.withheld))
    }
}
