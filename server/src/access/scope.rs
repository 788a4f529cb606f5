//! Which blobs a request may read, when it may carry a signed link to a directory.

use crate::App;
use crate::directories::OpenDirectory;
use crate::mount::Signed;
use crate::problem::Refusal;
use axum::http::{StatusCode, request::Parts};
use baostream_encoding::Hash;
use baostream_protocol::{DirectoryLink, LinkError};

pub(crate) enum Scope {
    /// Whatever it asked for.
    Unlimited,
    /// This directory and its members.
    Directory(Hash, OpenDirectory),
}

impl App {
    /// Checks that the sender may read, and says how much. A signature in the query opens only
    /// `blob`, and one in the path opens a directory and its members.
    pub(crate) async fn scope(
        &self,
        request: &Parts,
        blob: Option<Hash>,
    ) -> Result<Scope, Refusal> {
        let signed = request.extensions.get::<Signed>().filter(|_| self.options.is_private());
        match (self.options.check_read(request, blob), signed) {
            (Err(_), Some(Signed(segment))) => {
                let link = segment.parse::<DirectoryLink>();
                let hash = self.options.check_link(|token, now| link?.check(token, now));
                let hash = hash.map_err(|error| Refusal::new(StatusCode::FORBIDDEN, error))?;
                Ok(Scope::Directory(hash, self.directory(hash).await?))
            }
            (result, _) => result.map(|()| Scope::Unlimited),
        }
    }
}

impl Scope {
    pub async fn check_blob(&self, hash: Hash) -> Result<(), Refusal> {
        if let Self::Directory(_, directory) = self
            && directory.has_member(hash).await?
        {
            return Ok(());
        }
        self.check_directory(hash)
    }

    /// Only the signed directory may be browsed, not another that is a member of it.
    pub fn check_directory(&self, hash: Hash) -> Result<(), Refusal> {
        match self {
            Self::Directory(signed, _) if *signed != hash => {
                Err(Refusal::new(StatusCode::FORBIDDEN, LinkError::Invalid))
            }
            _ => Ok(()),
        }
    }
}
