//! Signs a feed.

use crate::arguments::{invalid, parse};
use crate::error::Failure;
use baostream_publish::{FeedWriter, Identity, Publisher};
use pyo3::prelude::*;
use std::{io, path::PathBuf, time::Duration};

/// The feed that a publisher is to write.
#[derive(FromPyObject)]
pub struct Signing {
    name: String,
    /// The path of the key's file, or the key's text.
    key: PathBuf,
    passphrase: Option<String>,
    expires: Option<f64>,
    allow_empty: bool,
    replace_feed: bool,
    new_signer: bool,
}

impl Signing {
    /// This blocks.
    pub fn writer(self, publisher: Publisher) -> Result<FeedWriter, Failure> {
        let lifetime = |seconds| {
            let valid = Duration::try_from_secs_f64(seconds).ok().filter(|it| it.as_secs() > 0);
            valid.ok_or_else(|| invalid("expires must be a number of seconds, from 1 up"))
        };
        let name = parse(&self.name)?;
        let is_unlimited = self.expires == Some(f64::INFINITY);
        let expires = if is_unlimited { None } else { self.expires.map(lifetime).transpose()? };
        let passphrase = || self.passphrase.ok_or(io::Error::other("passphrase= is missing"));
        let identity = Identity::load(&self.key, passphrase)?;
        let writer = FeedWriter::new(publisher, name, identity).allow_empty(self.allow_empty);
        let writer = writer.replace_feed(self.replace_feed).new_signer(self.new_signer);
        Ok(match expires {
            Some(period) => writer.expires_after(period),
            None if is_unlimited => writer.never_expires(),
            None => writer,
        })
    }
}
