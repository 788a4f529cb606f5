//! Makes the clients of a bucket: its endpoint, its keys, and how long they keep trying.

use super::pace::Pace;
use crate::Builder;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};
use std::{sync::Arc, time::Duration};

/// Either of these picks a profile in AWS's own tools.
const PROFILE_VARIABLES: [&str; 2] = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"];

/// How long a request is repeated while the bucket fails.
#[derive(Debug, Clone, Copy)]
pub(super) enum Patience {
    /// For a request that has another way to fall back on.
    None,
    /// Seconds, for a caller who waits and can ask again.
    Brief,
    /// Minutes, for a write, whose work so far would be lost.
    Long,
    /// As long, for a request with a blob's bytes, which may itself take minutes.
    Sending,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error("its endpoint must start with https:// or http://")]
    Endpoint,
    #[error(
        "{0} is set, but profiles are not read; put the profile's keys in the environment with \
         `eval \"$(aws configure export-credentials --format env)\"`, or unset {0} to use this machine's role"
    )]
    Profile(&'static str),
    #[error(transparent)]
    Setting(#[from] object_store::Error),
}

/// Where a store's clients come from.
#[derive(Clone)]
pub(super) enum Clients {
    S3(Box<AmazonS3Builder>),
    /// The caller's own, which retries as it sees fit.
    Given(Arc<dyn ObjectStore>),
}

impl Clients {
    /// Also gives a client with brief patience, which deletes one object at a time.
    pub fn new(bucket: &str, options: &Builder) -> Result<(Self, Arc<dyn ObjectStore>), Unusable> {
        if let Some(given) = &options.object_store {
            return Ok((Self::Given(given.clone()), given.clone()));
        }
        let settings = settings(bucket, options)?;
        let brief = client(settings.clone().with_disable_bulk_delete(true), Patience::Brief)?;
        let settings = settings.with_credentials(brief.credentials().clone());
        Ok((Self::S3(settings.into()), Arc::new(brief)))
    }

    /// Whether writes to one key must be spaced, as far as the endpoint shows.
    pub fn need_pacing(&self) -> bool {
        let Self::S3(settings) = self else { return false };
        let endpoints = [Key::Endpoint, Key::S3Endpoint].map(|key| settings.get_config_value(&key));
        endpoints.iter().flatten().any(|endpoint| Pace::is_needed_at(endpoint))
    }

    pub fn with_patience(&self, patience: Patience) -> Result<Arc<dyn ObjectStore>, Unusable> {
        match self {
            Self::S3(settings) => Ok(Arc::new(client((**settings).clone(), patience)?)),
            Self::Given(given) => Ok(given.clone()),
        }
    }
}

/// The settings of the environment, with those of `options` over them.
pub(super) fn settings(bucket: &str, options: &Builder) -> Result<AmazonS3Builder, Unusable> {
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    let mut profiles =
        PROFILE_VARIABLES.map(|name| (name, std::env::var_os(name).unwrap_or_default()));
    for (variable, value) in &options.bucket_options {
        match profiles.iter_mut().find(|(name, _)| name.eq_ignore_ascii_case(variable)) {
            Some((_, profile)) => *profile = value.into(),
            None => builder = builder.with_config(variable.to_ascii_lowercase().parse()?, value),
        }
    }
    // Left alone, the client would act as the machine, which may be another account.
    if let Some((variable, _)) = profiles.iter().find(|(_, profile)| !profile.is_empty())
        && !has_identity(&builder)
    {
        return Err(Unusable::Profile(variable));
    }
    for key in [Key::Endpoint, Key::S3Endpoint] {
        let Some(endpoint) = builder.get_config_value(&key) else { continue };
        match endpoint.split_once("://") {
            // Whoever writes `http://` means it.
            Some(("http", _)) => builder = builder.with_allow_http(true),
            Some(("https", _)) => {}
            _ => return Err(Unusable::Endpoint),
        }
    }
    Ok(builder)
}

/// Whether the settings themselves say who is asking.
fn has_identity(settings: &AmazonS3Builder) -> bool {
    let is_set = |key| settings.get_config_value(&key).is_some_and(|value| !value.is_empty());
    is_set(Key::AccessKeyId)
        || (is_set(Key::WebIdentityTokenFile) && is_set(Key::RoleArn))
        || settings.get_config_value(&Key::SkipSignature).is_some_and(|value| value == "true")
}

pub(super) fn client(settings: AmazonS3Builder, patience: Patience) -> Result<AmazonS3, Unusable> {
    let (max_retries, longest_pause, timeout) = match patience {
        Patience::None => (0, 1, "30s"),
        Patience::Brief => (7, 1, "30s"),
        Patience::Long => (32, 10, "30s"),
        Patience::Sending => (32, 10, "10m"),
    };
    // This counts from the start of the first try, so it must outlast a slow one.
    // S3 takes a signature for 15 minutes, and a retry does not sign again.
    let retry_timeout = match patience {
        Patience::None | Patience::Brief => Duration::from_secs(45),
        Patience::Long => Duration::from_mins(4),
        Patience::Sending => Duration::from_mins(14),
    };
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(250),
        max_backoff: Duration::from_secs(longest_pause),
        // A pause is drawn from up to this many times the last. With 2 they hardly grow.
        base: 4.0,
    };
    let settings = settings.with_config(Key::Client(ClientConfigKey::Timeout), timeout);
    Ok(settings.with_retry(RetryConfig { backoff, max_retries, retry_timeout }).build()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_a_web_identity_or_no_signature_go_before_a_profile() {
        let with = |settings: &[(Key, &str)]| {
            let set = |builder: AmazonS3Builder, (key, value): &(Key, &str)| {
                builder.with_config(*key, *value)
            };
            has_identity(&settings.iter().fold(AmazonS3Builder::new(), set))
        };
        assert!(!with(&[]) && !with(&[(Key::AccessKeyId, "")]) && !with(&[(Key::RoleArn, "r")]));
        assert!(with(&[(Key::AccessKeyId, "k")]) && with(&[(Key::SkipSignature, "true")]));
        assert!(with(&[(Key::WebIdentityTokenFile, "f"), (Key::RoleArn, "r")]));
    }
}
