//! What a download must match.

use super::compare::Local;
use super::trail::{Overlay, Trail};
use crate::{Checksum, Error, Hash};
use baostream_protocol::Check;
use std::sync::Arc;

/// One of these, or both.
#[derive(Debug, Clone)]
pub(crate) struct Expected {
    pub hash: Option<Hash>,
    pub checksum: Option<Checksum>,
}

impl Expected {
    pub fn check(&self) -> Check {
        Check::new(self.checksum.as_ref())
    }

    /// The hash in hex, or else the checksum.
    pub fn digest(&self) -> String {
        let checksum = || self.checksum.as_ref().map(Checksum::to_hex);
        self.hash.map(|hash| hash.to_string()).or_else(checksum).unwrap_or_default()
    }

    /// The hash of the file that `check` was given, if that is the right one.
    pub fn judge(&self, check: Check) -> Result<Option<Hash>, Error> {
        match (self.hash, check.finish()) {
            (Some(expected), (hash, _)) if hash != expected => Ok(None),
            (_, (hash, true)) => Ok(Some(hash)),
            (Some(hash), _) => Err(Error::OtherChecksum(hash)),
            (None, _) => Ok(None),
        }
    }

    pub async fn is_met_by(&self, local: &Arc<Local>) -> Result<bool, Error> {
        let present = local.root.hash();
        if self.hash.is_some_and(|hash| hash != present) {
            return Ok(false);
        }
        if self.checksum.as_ref().is_none_or(|it| it.possible_hash() == Some(present)) {
            return Ok(true);
        }
        let file = local.file.try_clone().map_err(Error::at(&local.path))?;
        let trail = Trail::start(Overlay::of(file.into()), self.check());
        let check = trail.finish(local.root.verified_len().get()).await;
        Ok(self.judge(check.map_err(Error::at(&local.path))?)? == Some(present))
    }
}
