//! `get`'s first argument, which may be a Metalink, and the lists that its flags name.

use super::Get;
use crate::exit::usage;
use crate::remote::habits::UrlOrPin;
use crate::remote::options::{Location, Place};
use baostream_client::{Error, GetOptions, ListPlace, Mirror, Remote};
use baostream_protocol::pin::PinLocation;
use clap::builder::{TypedValueParser, ValueParser};
use std::ffi::OsStr;
use std::path::PathBuf;

#[derive(Clone)]
pub enum Subject {
    Url(Box<Mirror>),
    Metalink(PathBuf),
}

#[derive(Clone)]
struct Parser;

impl Place for Subject {
    fn parser() -> ValueParser {
        Parser.into()
    }
}

impl TypedValueParser for Parser {
    type Value = Subject;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Subject, clap::Error> {
        match ListPlace::from_user(text.as_ref()) {
            Ok(place @ ListPlace::File(_)) if place.is_metalink() => {
                Ok(Subject::Metalink(text.into()))
            }
            _ => UrlOrPin.parse_ref(command, argument, text).map(|url| Subject::Url(url.into())),
        }
    }
}

impl Get {
    /// Makes the first argument the location or the Metalink.
    pub(super) fn sort_subject(&mut self) -> anyhow::Result<()> {
        let Some(Location { url, hash, trust, signer, follow }) = self.subject.take() else {
            return Ok(());
        };
        let has_other_digest = hash.is_some()
            || !signer.is_empty()
            || follow
            || self.checksum.is_some()
            || self.sums.is_some()
            || self.input_file.is_some();
        match url {
            Subject::Metalink(_) if has_other_digest => {
                return Err(usage(
                    "a Metalink has its own hashes; leave out --hash, --checksum, --sums, -i and the flags for feeds",
                ));
            }
            Subject::Metalink(path) => self.metalink = Some(ListPlace::File(path)),
            Subject::Url(url) => {
                let place = ListPlace::Url(url.clone());
                let is_verified =
                    has_other_digest || url.hash().is_some() || url.checksum().is_some();
                let is_blob =
                    (url.store_name().is_some() || url.hash().is_some()) && !place.is_metalink();
                if trust && PinLocation::of(&url).is_none() && !is_blob {
                    self.metalink = Some(place);
                } else if place.is_metalink() && !is_verified {
                    return Err(usage(
                        "a Metalink at a URL is not trusted by default; add --trust, or download it, check it, and give the local file",
                    ));
                } else {
                    self.location = Some(Location { url: *url, hash, trust, signer, follow });
                }
            }
        }
        Ok(())
    }

    /// Reads the Metalink, or the list of `-i` or `--sums`, into `options`.
    pub(super) async fn read_lists(
        &self,
        remote: &mut Remote,
        options: &mut GetOptions,
    ) -> Result<(), Error> {
        if let Some(place) = &self.metalink {
            options.set_metalink(&remote.read_list(place).await?)?;
        }
        if let Some(path) = &self.input_file {
            options.list = Some(remote.read_list(&ListPlace::from_user(path)?).await?.files()?);
        }
        if let (Some(path), Some(location)) = (&self.sums, &self.location) {
            let list = remote.read_list(&ListPlace::from_user(path)?).await?;
            options.file = Some(list.find(&location.url)?);
        }
        Ok(())
    }
}
