//! Downloads a file or a folder.

use crate::arguments::{self, Selection, parse};
use crate::error::Failure;
use crate::process::Process;
use crate::remote::{self, watched};
use crate::wait::run;
use baostream_client::{Checksum, Error, GetOptions, ListPlace, Mirror};
use pyo3::prelude::*;
use std::path::PathBuf;

const NO_HASH: &str = "nothing can be verified without a hash; give hash=, checksum=\"sha256:HEX\", sums=, for a feed signer=, or for a pin or a Metalink at a URL trust=True";

#[derive(Clone, FromPyObject)]
pub struct Options {
    path: Option<PathBuf>,
    hash: Option<String>,
    checksum: Option<String>,
    selection: Selection,
    delete: bool,
    allow_mass_delete: bool,
    atomic: bool,
    /// The files that the call was handed, which it must not delete or replace.
    protected: Vec<PathBuf>,
    base: Option<PathBuf>,
    max_size: Option<u64>,
    /// The signers, if it is a feed.
    signers: Option<String>,
    follow: bool,
    /// Where a list is, and whether it is `"sums"` to look the URL up in, a `"metalink"`, or the
    /// `"files"` to fetch.
    listed: Option<(PathBuf, String)>,
}

/// Gives the path that was written.
#[pyfunction]
pub fn download(
    py: Python<'_>,
    mirrors: &remote::Remote,
    options: Options,
    progress: Option<&Bound<'_, PyAny>>,
) -> PyResult<PathBuf> {
    let process = Process::current(py)?;
    let remote = mirrors.named()?.clone();
    let urls: Vec<Mirror> = remote.standings().into_iter().map(|(url, _)| url).collect();
    let checksum = options.checksum.as_deref().map(parse).transpose()?;
    let hash = options.hash.as_deref().map(arguments::hash).transpose()?;
    let signers: Option<baostream_client::Signers> =
        options.signers.as_deref().map(parse).transpose()?;
    let member = mirrors.member.clone();

    let mut get = GetOptions::default();
    get.output = options.path;
    get.accepts_folder = true;
    get.checksum = Checksum::agreed(checksum, &urls).map_err(Error::from).map_err(Failure::from)?;
    get.expects_folder =
        !options.follow && (options.delete || options.atomic || !options.selection.is_all());
    get.write.filter = options.selection.filter()?;
    get.write.deletes = options.delete;
    get.write.allows_mass_delete = options.allow_mass_delete;
    get.write.is_atomic = options.atomic;
    get.write.protected = options.protected;
    get.write.base = options.base;
    get.write.max_size = options.max_size;

    run(py, progress, |meter| async move {
        let mut remote = watched(remote, process, meter);
        let download = async {
            if let Some((place, purpose)) = &options.listed {
                let list = remote.read_list(&ListPlace::from_user(place)?).await?;
                match (purpose.as_str(), urls.first()) {
                    ("sums", Some(url)) => get.file = Some(list.find(url)?),
                    ("metalink", _) => get.set_metalink(&list)?,
                    _ => get.list = Some(list.files()?),
                }
            }
            let versions = match signers {
                Some(signers) => remote.versions(signers, options.follow)?,
                None => remote.version(hash),
            };
            let mut get = versions.get(get);
            let mut path = None;
            while let Some(got) = get.next().await? {
                path = got.into_result()?.path;
            }
            Ok(path.unwrap_or_default())
        };
        download.await.map_err(|error| {
            Failure::from(match (error, member) {
                (Error::NoHash | Error::UntrustedPin(_), _) => Error::Options(NO_HASH.into()),
                (error @ (Error::Member { .. } | Error::NoMember(_)), _) | (error, None) => error,
                (error, Some(path)) => error.of_member(path),
            })
        })
    })
}
