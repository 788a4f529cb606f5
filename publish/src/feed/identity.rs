//! The private key that signs feeds, in this process or in an ssh-agent, with its certificate.

use baostream_blob::Error;
use baostream_protocol::feed::{Certificate, Date, NAMESPACE, Statement};
use baostream_protocol::{Feed, Signer};
use ssh_key::{HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fmt, sync::Arc};

/// Far more than any key's file needs.
const MAX_FILE: u64 = 64 << 10;
/// What the name of a key's certificate ends with, as `ssh-keygen -s` writes it.
const CERTIFICATE_ENDING: &str = "-cert.pub";
const HOW_TO_CERTIFY: &str =
    "make one with `ssh-keygen -s ROOT -I NAME -n baostream-feed -z SERIAL -V +52w KEY.pub`";

/// An OpenSSH Ed25519 key to sign with. Clones share it.
#[derive(Clone)]
pub struct Identity {
    public: Signer,
    key: Arc<Key>,
    /// As signatures carry it, and what it says.
    certificate: Option<Arc<(ssh_key::Certificate, Certificate)>>,
    /// The private key as a file would hold it, by which a folder that has one is known.
    pub(super) secret: Option<Arc<[u8]>>,
}

enum Key {
    Here(Box<PrivateKey>),
    InAgent(PublicKey),
}

impl Identity {
    /// As [`Identity::from_openssh`] for `key`, which is the path of a key's file, or else the
    /// key's own text, as a CI job's variable holds it. No error repeats it.
    ///
    /// If `KEY-cert.pub` lies beside the file `KEY` or `KEY.pub`, that is its certificate.
    pub fn load(
        key: impl AsRef<Path>,
        passphrase: impl FnOnce() -> io::Result<String>,
    ) -> Result<Self, Error> {
        let key = key.as_ref();
        if let Some(text) = key.to_str().filter(|text| text.contains("PRIVATE KEY-----")) {
            return Self::from_openssh(text, passphrase);
        }
        let (key, certificate) = key_and_certificate(key);
        let text = read_text(&key).map_err(|error| {
            unusable(format_args!("cannot read the key's file: {error}; check its path"))
        })?;
        let identity = Self::from_openssh(&text, passphrase)?;
        let certified = match read_text(&certificate) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(identity),
            Err(error) => Err(unusable(error)),
            Ok(text) => identity.certified(&text),
        };
        certified.map_err(|why| unusable(format_args!("{certificate:?}: {why}")))
    }

    /// Reads the text of a key file, which may also have the line of the key's certificate. This
    /// blocks.
    ///
    /// A key with a passphrase is used through ssh-agent if that holds it, and otherwise
    /// `passphrase` is asked. A public key names a key in the agent.
    pub fn from_openssh(
        text: &str,
        passphrase: impl FnOnce() -> io::Result<String>,
    ) -> Result<Self, Error> {
        let is_certificate = |line: &&str| line.contains("-cert-v01@openssh.com ");
        let lines = text.trim_start_matches('\u{feff}').trim().lines().map(str::trim);
        let (certificates, key): (Vec<_>, Vec<_>) = lines.partition(is_certificate);
        let key = key.join("\n");
        let identity = if let Ok(public) = PublicKey::from_openssh(&key) {
            let identity = Self::new(Key::InAgent(public))?;
            identity.signature(b"")?;
            identity
        } else {
            let lines = text.split_inclusive('\n').filter(|line| !is_certificate(line));
            let secret = Some(String::from_iter(lines).as_bytes().into());
            Self { secret, ..Self::from_private(key.trim(), passphrase)? }
        };
        certificates.into_iter().try_fold(identity, Self::certified)
    }

    /// The same key, which signs for the root that has issued `certificate`. That is the text of a
    /// `KEY-cert.pub` file.
    pub fn certified(self, certificate: &str) -> Result<Self, Error> {
        let wrong = |why: &dyn fmt::Display| {
            unusable(format_args!("the certificate {why}; {HOW_TO_CERTIFY}"))
        };
        let text = certificate.trim_start_matches('\u{feff}').trim();
        let whole = ssh_key::Certificate::from_openssh(text).map_err(|_| wrong(&"is damaged"))?;
        let certificate = Certificate::of(&whole).map_err(|error| wrong(&error))?;
        if certificate.key != self.public {
            return Err(wrong(&"is for another key"));
        }
        Ok(Self { certificate: Some(Arc::new((whole, certificate))), ..self })
    }

    fn from_private(
        text: &str,
        passphrase: impl FnOnce() -> io::Result<String>,
    ) -> Result<Self, Error> {
        let key = PrivateKey::from_openssh(text).map_err(|_| {
            unusable("this is not an OpenSSH private key; make one with `ssh-keygen -t ed25519`")
        })?;
        if !key.is_encrypted() {
            return Self::new(Key::Here(key.into()));
        }
        let identity = Self::new(Key::InAgent(key.public_key().clone()))?;
        if identity.signature(b"").is_ok() {
            return Ok(identity);
        }
        let passphrase = passphrase().map_err(|error| {
            unusable(format_args!(
                "the key has a passphrase, which cannot be asked for ({error}); give the key to \
                 an agent with `ssh-add`"
            ))
        })?;
        let key = key.decrypt(passphrase).map_err(|_| unusable("the passphrase is wrong"))?;
        Self::new(Key::Here(key.into()))
    }

    /// What its feeds' readers must know: the root of its certificate, or else the key itself.
    pub fn signer(&self) -> Signer {
        self.certificate().map_or(self.public, |certificate| certificate.root)
    }

    /// Its certificate, if it has one.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.certificate.as_ref().map(|both| &both.1)
    }

    /// The serial of that certificate.
    pub(super) fn serial(&self) -> Option<u64> {
        self.certificate().map(|certificate| certificate.serial)
    }

    /// Fails unless its certificate is valid at the time `now`.
    pub(super) fn check_time(&self, now: u64) -> Result<(), Error> {
        let why = match self.certificate() {
            Some(&Certificate { starts, .. }) if now < starts => {
                format!("is not valid before {}", Date(starts))
            }
            Some(&Certificate { ends: Some(ends), .. }) if now >= ends => {
                format!("expired at {}", Date(ends))
            }
            _ => return Ok(()),
        };
        Err(unusable(format_args!(
            "the key's certificate {why}, and this machine's clock says {}; check the clock, or \
             {HOW_TO_CERTIFY}",
            Date(now)
        )))
    }

    /// Makes the feed that says `statement`, with the serial of its own certificate. This blocks.
    pub fn sign(&self, statement: &Statement) -> Result<Feed, Error> {
        let line = Statement { serial: self.serial(), ..statement.clone() }.to_line();
        let mut signature = self.signature(&line)?;
        if let Some((certificate, _)) = self.certificate.as_deref() {
            let bytes = signature.signature().clone();
            signature =
                SshSig::new(certificate.clone().into(), NAMESPACE, signature.hash_alg(), bytes)
                    .map_err(unusable)?;
        }
        let armour = signature.to_pem(LineEnding::LF).map_err(unusable)?;
        Feed::parse(&[&line, armour.as_bytes()].concat())
            .map_err(|error| unusable(format_args!("it made a feed that {error}")))
    }

    fn new(key: Key) -> Result<Self, Error> {
        let public = match &key {
            Key::Here(key) => key.public_key(),
            Key::InAgent(public) => public,
        };
        let public = Signer::of(public).map_err(unusable)?;
        Ok(Self { public, key: key.into(), certificate: None, secret: None })
    }

    fn signature(&self, message: &[u8]) -> Result<SshSig, Error> {
        match &*self.key {
            Key::Here(key) => key.sign(NAMESPACE, HashAlg::Sha512, message).map_err(unusable),
            Key::InAgent(public) => ask_agent(public, message).map_err(|error| {
                unusable(format_args!(
                    "ssh-agent cannot sign with the key {} ({error}); give it the key with \
                     `ssh-add`, or name the private key's file",
                    self.public
                ))
            }),
        }
    }
}

/// The paths of the key and of its certificate, given that of either.
fn key_and_certificate(given: &Path) -> (PathBuf, PathBuf) {
    let name = given.file_name().unwrap_or_default().to_string_lossy();
    if let Some(stem) = name.strip_suffix(CERTIFICATE_ENDING) {
        return (given.with_file_name(stem), given.to_owned());
    }
    let stem = name.strip_suffix(".pub").unwrap_or(&name);
    (given.to_owned(), given.with_file_name(format!("{stem}{CERTIFICATE_ENDING}")))
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut text = Vec::new();
    File::open(path)?.take(MAX_FILE).read_to_end(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// As git does, this leaves the agent's protocol to `ssh-keygen`.
fn ask_agent(public: &PublicKey, message: &[u8]) -> io::Result<SshSig> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(public.to_openssh().map_err(io::Error::other)?.as_bytes())?;
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"]).arg(file.path());
    // Ctrl-C asks for one more signature, and must not end the program that makes it.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|it| io::Error::other(format!("ssh-keygen: {it}")))?;
    let written = child.stdin.take().map_or(Ok(()), |mut input| input.write_all(message));
    let output = child.wait_with_output()?;
    match output.status.success() {
        true => written.and_then(|()| SshSig::from_pem(output.stdout).map_err(io::Error::other)),
        false => Err(io::Error::other("there is no agent, or it lacks the key")),
    }
}

fn unusable(why: impl fmt::Display) -> Error {
    Error::Identity(why.to_string())
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.public).finish()
    }
}
