//! The arguments that name a remote blob, and say how to reach it.

use super::habits::UrlOrPin;
use crate::exit::{self, Exit, usage};
use crate::input;
use baostream_client::{Client, ClientBuilder, Error, Fault, Hash, Mirror, Remote};
use baostream_protocol::{ParseHashError, parse_hash};
use baostream_store::BucketKeys;
use clap::builder::ValueParser;
use std::num::{NonZeroU64, NonZeroUsize};
use std::{path::PathBuf, time::Duration};

const USE_HTTPS: &str = "use https://, or on a network that you trust add --allow-http";

#[derive(clap::Args)]
pub struct Location<P: Place = Mirror> {
    /// Where the data is: a baostream URL, a file on a static host, or a pin (NAME.pin, or
    /// NAME.pin/PATH for a part of it)
    #[arg(value_name = "URL", value_parser = P::parser())]
    pub url: P,
    /// The BLAKE3 hash to verify against [default: from /blobs/HASH or #blake3=HASH in the URL]
    #[arg(long, value_parser = hash)]
    pub hash: Option<Hash>,
    /// Trust the host to state the hash, for a pin at a URL or for SERVER/names/NAME
    #[arg(long, conflicts_with_all = ["hash", "signer"])]
    pub trust: bool,
    /// Read the URL as a feed (PREFIX/feeds/NAME), a signed file that names the latest version.
    /// Give the signer's public key: a .pub file, or a SHA256:… fingerprint; may be repeated
    #[arg(long, value_name = "KEY.pub", conflicts_with = "hash", help_heading = "Feeds")]
    pub signer: Vec<PathBuf>,
    /// Keep reading each new version that the feed names, until the feed ends
    #[arg(long, help_heading = "Feeds")]
    pub follow: bool,
}

/// What a command's first argument may be.
pub trait Place: Clone + Send + Sync + 'static {
    fn parser() -> ValueParser;
}

impl Place for Mirror {
    fn parser() -> ValueParser {
        UrlOrPin.into()
    }
}

impl Location {
    /// This URL and `others`, with the hash that they name, if they name one.
    pub fn with(&self, others: &[Mirror]) -> anyhow::Result<(Vec<Mirror>, Option<Hash>)> {
        let mirrors = [std::slice::from_ref(&self.url), others].concat();
        let hash =
            Mirror::agreed_hash(self.hash, &mirrors).map_err(|error| usage(error.to_string()))?;
        Ok((mirrors, hash))
    }
}

pub fn hash(text: &str) -> Result<Hash, String> {
    parse_hash(text).map_err(|error| match error {
        ParseHashError::OtherKind | ParseHashError::Length(128) => {
            format!("{error}; use get --checksum")
        }
        _ => error.to_string(),
    })
}

pub fn no_hash() -> anyhow::Error {
    usage(
        "nothing can be verified without a hash; give the file's BLAKE3 hash, from someone you trust, \
         with --hash HEX or as URL#blake3=HEX",
    )
}

/// What else there is to do about that.
pub const PIN_IT: &str = "if nobody can give you a hash, `baostream pin URL` trusts the host once, and makes a pin that verifies later reads";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Send the bearer token in this file. Only the first URL's origin gets it
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Log in with this name and password. Only the first URL's origin gets them
    #[arg(short, long, value_name = "NAME:PASSWORD", conflicts_with = "token_file")]
    user: Option<String>,
    /// Log in to the hosts that are listed in $NETRC or ~/.netrc (also -n)
    #[arg(long, alias = "netrc-optional")]
    netrc: bool,
    /// curl's spelling of that, which in rsync is a dry run.
    #[arg(short = 'n', hide = true)]
    pub short_netrc: bool,
    /// Log in to the hosts that are listed in this netrc file
    #[arg(long, value_name = "FILE")]
    netrc_file: Option<PathBuf>,
    /// Send this header; may be repeated. Only the first URL's origin gets it
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Allow a token or password to be sent unencrypted, over http://, to another machine
    #[arg(long)]
    allow_http: bool,
    /// Send this User-Agent [default: baostream/VERSION]
    #[arg(short = 'A', long, value_name = "NAME")]
    user_agent: Option<String>,
    /// Send this Referer. Only the first URL's origin gets it
    #[arg(short = 'e', long, value_name = "URL")]
    referer: Option<String>,
    /// Use this HTTP or SOCKS proxy, or '' for none
    /// [default: from http_proxy, https_proxy or all_proxy]
    #[arg(short = 'x', long, alias = "all-proxy", value_name = "URL")]
    proxy: Option<String>,
    /// Also trust the certificates in this PEM file
    #[arg(long, alias = "ca-certificate", value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Accept any TLS certificate. The data is still verified, but credentials are exposed
    #[arg(short = 'k', long, alias = "no-check-certificate")]
    insecure: bool,
    /// Download the plain bytes, even if the host has a pack (a compressed copy)
    #[arg(long)]
    no_pack: bool,
    /// Show each request and its status
    #[arg(short, long)]
    pub verbose: bool,
    /// Transfer at most this many bytes a second, such as 500k or 2M [default: no limit]
    #[arg(long, alias = "max-download-limit", value_name = "RATE", value_parser = input::rate)]
    limit_rate: Option<NonZeroU64>,
    /// Use at most this many connections to each host [default: 32, or 128 for small files]
    #[arg(long, alias = "max-connection-per-server", value_name = "N")]
    connections: Option<NonZeroUsize>,
    /// Abandon a request that transfers less than 16 KiB in this time
    #[arg(long, alias = "connect-timeout", value_name = "DURATION", default_value = "30s", value_parser = input::duration)]
    timeout: Duration,
    /// Retry a failing mirror this many times. The count starts again when the mirror makes
    /// progress
    #[arg(long, alias = "retry", value_name = "N", default_value_t = 5)]
    retries: u32,
}

impl Connection {
    /// The mirrors, unless reaching one would expose credentials.
    pub fn remote(&self, mirrors: &[Mirror]) -> anyhow::Result<Remote> {
        self.remote_unless_offline(mirrors, false)
    }

    /// The same with a client that asks none of them, if it `is_offline`.
    pub fn remote_unless_offline(
        &self,
        mirrors: &[Mirror],
        is_offline: bool,
    ) -> anyhow::Result<Remote> {
        let builder = if is_offline { self.builder()?.offline() } else { self.builder()? };
        let remote = builder.build()?.remote(mirrors.to_vec());
        remote.check_credentials().map_err(|error| usage(format!("{error}; {USE_HTTPS}")))?;
        Ok(remote)
    }

    fn builder(&self) -> anyhow::Result<ClientBuilder> {
        let mut builder = Client::builder().timeout(self.timeout).retries(self.retries);
        builder = builder.buckets(BucketKeys::default());
        for header in &self.header {
            // The header may be a secret, so the message does not repeat it.
            let (name, value) = header
                .split_once(':')
                .ok_or_else(|| usage("--header is written \"Name: value\""))?;
            builder = builder.header(name.trim(), value.trim());
        }
        if let Some(path) = &self.token_file {
            builder = builder.token(&input::token("--token-file", path)?);
        }
        if let Some(login) = &self.user {
            let no_password =
                || usage("-u is written NAME:PASSWORD; --netrc keeps them off the command line");
            let (user, password) = login.split_once(':').ok_or_else(no_password)?;
            builder = builder.login(user, password);
        }
        if let Some(path) = self.netrc_path() {
            builder = builder.netrc(input::secret("--netrc-file", &path)?);
        }
        if let Some(name) = &self.user_agent {
            builder = builder.user_agent(name);
        }
        if let Some(url) = &self.referer {
            builder = builder.header("referer", url);
        }
        if let Some(url) = &self.proxy {
            if url.parse::<u32>().is_ok() {
                return Err(usage(
                    "-x names a proxy, as in curl; the number of connections is chosen automatically, up to --connections",
                ));
            }
            builder = builder.proxy(url);
        }
        if self.allow_http {
            builder = builder.allow_http();
        }
        if self.no_pack {
            builder = builder.without_packs();
        }
        if self.insecure {
            builder = builder.trust_anyone();
        }
        if self.verbose {
            let log = tracing_subscriber::fmt().with_env_filter("info,baostream_client=debug");
            log.with_writer(std::io::stderr)
                .with_ansi(false)
                .with_target(false)
                .with_level(false)
                .init();
        }
        if let Some(path) = &self.cacert {
            builder = builder.trust(input::file(path)?);
        }
        if let Some(most) = self.connections {
            builder = builder.connections(most);
        }
        if let Some(rate) = self.limit_rate {
            builder = builder.limit_rate(rate);
        }
        Ok(builder)
    }

    fn netrc_path(&self) -> Option<PathBuf> {
        let usual = || {
            std::env::var_os("NETRC")
                .map(PathBuf::from)
                .or(Some(std::env::home_dir()?.join(".netrc")))
        };
        let is_wanted = self.netrc || self.short_netrc;
        self.netrc_file.clone().or_else(|| usual().filter(|path| is_wanted && path.exists()))
    }

    /// Adds what to try, if `error` is one that these flags can mend.
    pub fn advise(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(cause) = error.chain().find_map(|cause| cause.downcast_ref::<Error>()) else {
            return error;
        };
        let faults = cause.report().map_or(&[][..], |report| &report.faults);
        let has = |is_it: fn(&Fault) -> bool| faults.iter().any(|(_, fault)| is_it(fault));
        let is_refused = matches!(cause, Error::Refused { status: 401 | 403, .. })
            || has(|fault| matches!(fault, Fault::Status(401 | 403)));
        let has_credentials =
            self.token_file.is_some() || self.user.is_some() || self.netrc_path().is_some();
        let is_exposed = matches!(cause, Error::Cleartext(_))
            || has(|fault| matches!(fault, Fault::Cleartext(_)));
        let is_bucket_refusal = |(mirror, fault): &(Mirror, Fault)| {
            mirror.is_bucket() && matches!(fault, Fault::Status(301 | 400 | 403))
        };
        let is_unknown_hash =
            |(mirror, fault): &(Mirror, Fault)| mirror.is_by_hash() && *fault == Fault::Status(404);
        let is_anonymous_refusal = |(mirror, fault): &(Mirror, Fault)| {
            mirror.is_anonymous() && matches!(fault, Fault::Status(401 | 403))
        };
        let advice = if is_exposed {
            USE_HTTPS
        } else if has(|fault| *fault == Fault::Offline) {
            "to fill the cache, run the command once without --offline"
        } else if matches!(cause, Error::UntrustedPin(_)) {
            "give the hash that `pin` printed with --hash, or trust the host with --trust"
        } else if faults.iter().any(is_anonymous_refusal) {
            "no credentials are sent to the URLs in a remote pin; download the pin first, or give the data's URL after the pin"
        } else if has(|fault| *fault == Fault::Unsteady) {
            "run it again when nothing is writing to that file"
        } else if faults.iter().any(is_bucket_refusal) {
            "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, and the object's name, since a bucket may also refuse access to an object that does not exist"
        } else if matches!(cause, Error::Refused { status: 403, .. }) && has_credentials {
            // The token is known, and the server has said what it may not do.
            return error;
        } else if is_refused && has_credentials {
            "the token or password was not accepted; check that it is the one for this server, and that it has the right to do this"
        } else if is_refused {
            "the URL is a folder that the host does not list, or the host needs a token (--token-file) or a login (-u, --netrc); if this is a signed link, it has expired, was not made with a read token, or needed `sign -r`"
        } else if cause.report().is_some_and(|report| report.lacks_authority()) {
            "give the host's certificate, or that of its authority, with --cacert"
        } else if has(|fault| *fault == Fault::Status(404))
            && cause.report().is_some_and(|report| report.is_of_feed())
        {
            "check the feed's name; --follow waits for a feed that is not there yet"
        } else if has(|fault| *fault == Fault::Stalled) {
            "on a very slow link, raise --timeout"
        } else if has(|fault| matches!(fault, Fault::Feed(_))) {
            return error;
        } else if faults.iter().any(is_unknown_hash) {
            "check the URL, and that the hash is the file's BLAKE3 hash; a SHA-256 goes in --checksum sha256:HEX, with the file's own URL"
        } else if matches!(cause, Error::Verification(_)) {
            return error;
        } else if faults
            .iter()
            .any(|(mirror, fault)| mirror.is_place() && *fault == Fault::Status(404))
        {
            "the data is not at the place that the pin names; after the pin, give the URL of a mirror that has the data"
        } else if faults.iter().any(|(url, fault)| url.is_bucket() && *fault == Fault::Status(404))
        {
            "check the bucket and the object's name; a prefix ends in /"
        } else if has(|fault| matches!(fault, Fault::Status(404 | 410))) {
            "check the URL"
        } else if has(|fault| matches!(fault, Fault::Connection(_) | Fault::Status(429 | 500..)))
            && cause.report().is_some_and(|report| report.is_of_download())
        {
            "run it again when the host can be reached, or add another mirror"
        } else {
            return error;
        };
        Exit(exit::code(&error), format!("{error:#}; {advice}")).into()
    }
}
