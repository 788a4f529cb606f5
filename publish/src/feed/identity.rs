//! The private key that signs feeds: in this process, or in an ssh-agent.

use baostream_blob::Error;
use baostream_protocol::feed::{NAMESPACE, Statement};
use baostream_protocol::{Feed, Signer};
use ssh_key::{HashAlg, LineEnding, PrivateKey, PublicKey};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fmt, sync::Arc};

/// Far more than any key's file needs.
const MAX_FILE: u64 = 64 << 10;

/// An OpenSSH Ed25519 key to sign with. Clones share it.
#[derive(Clone)]
pub struct Identity {
    signer: Signer,
    key: Arc<Key>,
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
    pub fn load(
        key: impl AsRef<Path>,
        passphrase: impl FnOnce() -> io::Result<String>,
    ) -> Result<Self, Error> {
        let key = key.as_ref();
        if let Some(text) = key.to_str().filter(|text| text.contains("PRIVATE KEY-----")) {
            return Self::from_openssh(text, passphrase);
        }
        let mut text = Vec::new();
        File::open(key).and_then(|file| file.take(MAX_FILE).read_to_end(&mut text)).map_err(
            |error| unusable(format_args!("cannot read the key's file: {error}; check its path")),
        )?;
        Self::from_openssh(&String::from_utf8_lossy(&text), passphrase)
    }

    /// Reads the text of a key file. This blocks.
    ///
    /// A key with a passphrase is used through ssh-agent if that holds it, and otherwise
    /// `passphrase` is asked. A public key names a key in the agent.
    pub fn from_openssh(
        text: &str,
        passphrase: impl FnOnce() -> io::Result<String>,
    ) -> Result<Self, Error> {
        let secret = Some(text.as_bytes().into());
        let lines = text.trim_start_matches('\u{feff}').trim().lines().map(str::trim);
        let text = &Vec::from_iter(lines).join("\n");
        if let Ok(public) = PublicKey::from_openssh(text) {
            let identity = Self::new(Key::InAgent(public))?;
            return identity.armour(b"").map(|_| identity);
        }
        Ok(Self { secret, ..Self::from_private(text, passphrase)? })
    }

    fn from_private(
        text: &str,
        passphrase: impl FnOnce() -> io::Result<String>,
    ) -> Result<Self, Error> {
        let key = PrivateKey::from_openssh(text).map_err(|_| {
            unusable("this is no OpenSSH private key; make one with `ssh-keygen -t ed25519`")
        })?;
        if !key.is_encrypted() {
            return Self::new(Key::Here(key.into()));
        }
        let identity = Self::new(Key::InAgent(key.public_key().clone()))?;
        if identity.armour(b"").is_ok() {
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

    /// What its feeds' readers must know.
    pub fn signer(&self) -> Signer {
        self.signer
    }

    /// Makes the feed that says `statement`. This blocks.
    pub fn sign(&self, statement: &Statement) -> Result<Feed, Error> {
        let line = statement.to_line();
        let text = [&line[..], &self.armour(&line)?].concat();
        Feed::parse(&text).map_err(|error| unusable(format_args!("it made a feed that {error}")))
    }

    fn new(key: Key) -> Result<Self, Error> {
        let public = match &key {
            Key::Here(key) => key.public_key(),
            Key::InAgent(public) => public,
        };
        Ok(Self { signer: Signer::of(public).map_err(unusable)?, key: key.into(), secret: None })
    }

    fn armour(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        match &*self.key {
            Key::Here(key) => {
                let signature = key.sign(NAMESPACE, HashAlg::Sha512, message).map_err(unusable)?;
                signature.to_pem(LineEnding::LF).map(Vec::from).map_err(unusable)
            }
            Key::InAgent(public) => ask_agent(public, message).map_err(|error| {
                unusable(format_args!(
                    "ssh-agent cannot sign with the key {} ({error}); give it the key with \
                     `ssh-add`, or name the private key's file",
                    self.signer
                ))
            }),
        }
    }
}

/// As git does, this leaves the agent's protocol to `ssh-keygen`.
fn ask_agent(public: &PublicKey, message: &[u8]) -> io::Result<Vec<u8>> {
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
        true => written.map(|()| output.stdout),
        false => Err(io::Error::other("there is no agent, or it lacks the key")),
    }
}

fn unusable(why: impl fmt::Display) -> Error {
    Error::Identity(why.to_string())
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.signer).finish()
    }
}
