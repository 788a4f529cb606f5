//! The files with a server's secrets, which SIGHUP has it read again.

use crate::exit::usage;
use crate::input;
use anyhow::Context;
use baostream_server::{Role, Tls, Tokens};
use std::path::PathBuf;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Access (SIGHUP reads these files again)")]
pub struct Access {
    /// Accept the tokens in this file. Each line is NAME ROLE TOKEN, and ROLE is read, write or
    /// admin
    #[arg(long, env = "BAOSTREAM_TOKENS", value_name = "FILE")]
    pub tokens: Option<PathBuf>,
    /// Accept the token in this file as an admin's token, which may upload and delete
    #[arg(long, env = "BAOSTREAM_WRITE_TOKEN_FILE", value_name = "FILE")]
    pub write_token_file: Option<PathBuf>,
    /// Accept the token in this file for reading. Reads then need a token or a signed link
    /// [default: anyone may read, unless the tokens file has a read token]
    #[arg(long, env = "BAOSTREAM_READ_TOKEN_FILE", value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// Serve HTTPS, with the certificate chain in this PEM file [default: plain HTTP]
    #[arg(long, env = "BAOSTREAM_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with the certificate's private key
    #[arg(long, env = "BAOSTREAM_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

/// What those files hold.
#[derive(Clone)]
pub struct Secrets {
    pub tokens: Option<Tokens>,
    pub tls: Option<Tls>,
}

impl Access {
    /// Reads the files, now and at each SIGHUP.
    pub fn secrets(&self) -> anyhow::Result<Secrets> {
        let secrets = Secrets { tokens: self.tokens()?, tls: self.tls()? };
        // With nothing to read again, closing its terminal still ends the server.
        #[cfg(unix)]
        if secrets.tokens.is_some() || secrets.tls.is_some() {
            use tokio::signal::unix::{SignalKind, signal};
            let mut hangups = signal(SignalKind::hangup())?;
            let files = self.clone();
            let in_force = secrets.clone();
            tokio::spawn(async move {
                while hangups.recv().await.is_some() {
                    tokio::task::block_in_place(|| files.reload(&in_force));
                }
            });
        }
        Ok(secrets)
    }

    #[cfg(unix)]
    fn reload(&self, in_force: &Secrets) {
        match (self.tokens(), &in_force.tokens) {
            (Ok(Some(new)), Some(tokens)) => {
                match (tokens.closes_reads(), new.has(Role::Read)) {
                    (true, false) => tracing::warn!("reads stay private until a restart"),
                    (false, true) => tracing::info!("reads need a token from now on"),
                    _ => {}
                }
                tokens.replace(new);
                tracing::info!("reloaded the tokens");
            }
            (Err(error), _) => tracing::error!("the old tokens stay in force: {error:#}"),
            _ => {}
        }
        match (self.tls(), &in_force.tls) {
            (Ok(Some(new)), Some(tls)) => {
                tls.replace(new);
                tracing::info!("reloaded the certificate");
            }
            (Err(error), _) => tracing::error!("the old certificate stays in force: {error:#}"),
            _ => {}
        }
    }

    fn tokens(&self) -> anyhow::Result<Option<Tokens>> {
        let mut tokens = None::<Tokens>;
        if let Some(path) = &self.tokens {
            let text = String::from_utf8(input::secret("--tokens", path)?)
                .map_err(|_| usage(format!("{path:?} is not UTF-8; save the file as UTF-8")))?;
            tokens = Some(text.parse().map_err(|error| usage(format!("{path:?}: {error}")))?);
        }
        for (role, flag, path) in [
            (Role::Admin, "--write-token-file", &self.write_token_file),
            (Role::Read, "--read-token-file", &self.read_token_file),
        ] {
            if let Some(path) = path {
                tokens =
                    Some(tokens.unwrap_or_default().with_unnamed(role, input::token(flag, path)?));
            }
        }
        Ok(tokens)
    }

    fn tls(&self) -> anyhow::Result<Option<Tls>> {
        let Some((certificates, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else {
            return Ok(None);
        };
        let tls = Tls::from_pem(&input::file(certificates)?, &input::secret("--tls-key", key)?);
        Ok(Some(tls.with_context(|| format!("{certificates:?} and {key:?}"))?))
    }
}
