//! Turns a failure into a message and an exit code.

use baostream_encoding::{LayoutError, VerifyError};
use baostream_protocol::{DirectoryError, PinError};
use std::error::Error;
use std::io::{self, Write};
use std::{fmt, process::ExitCode};

/// An exit code other than success.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Other = 1,
    Usage = 2,
    Verification = 3,
    NoSource = 4,
    /// What a shell reports for Ctrl-C.
    Interrupted = 130,
}

impl Code {
    /// The code for a command with these failures: tampering counts most, then a missing source.
    pub fn gravest(codes: &[Self]) -> Option<Self> {
        let grave = [Self::Verification, Self::NoSource].into_iter().find(|it| codes.contains(it));
        grave.or(codes.first().copied())
    }
}

/// A failure that states its own exit code. An empty message prints nothing.
#[derive(Debug)]
pub struct Exit(pub Code, pub String);

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl Error for Exit {}

/// A mistake in the arguments.
pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Exit(Code::Usage, message.into()).into()
}

/// Ends a command whose failures, with these codes, have been told of.
pub fn conclude(codes: &[Code]) -> anyhow::Result<()> {
    match Code::gravest(codes) {
        Some(code) => Err(Exit(code, String::new()).into()),
        None => Ok(()),
    }
}

/// Writes a line to standard error, which may be closed.
pub fn say(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "baostream: {message}");
}

/// Prints `error` and gives its code. A closed pipe is no failure if it has left nothing undone.
pub fn report(error: anyhow::Error) -> ExitCode {
    let code = error.chain().find_map(code_of);
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    let is_closed_pipe = causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe);
    if code.is_none() && is_closed_pipe && crate::output::is_whole_job() {
        return ExitCode::SUCCESS;
    }
    let message = format!("{error:#}");
    if !message.is_empty() {
        say(message);
    }
    ExitCode::from(code.unwrap_or(Code::Other) as u8)
}

/// The code that `error` ends a command with.
pub fn code(error: &anyhow::Error) -> Code {
    error.chain().find_map(code_of).unwrap_or(Code::Other)
}

fn code_of(cause: &(dyn Error + 'static)) -> Option<Code> {
    if let Some(error) = cause.downcast_ref::<io::Error>() {
        return code_of(error.get_ref()?);
    }
    if let Some(Exit(code, _)) = cause.downcast_ref() {
        return Some(*code);
    }
    match cause.downcast_ref() {
        Some(error) => code_of_library(error),
        None => {
            (cause.is::<VerifyError>() || cause.is::<LayoutError>()).then_some(Code::Verification)
        }
    }
}

fn code_of_library(error: &baostream_blob::Error) -> Option<Code> {
    use baostream_blob::Error::*;
    match error {
        Damaged { .. }
        | Changed(_)
        | Mismatch { .. }
        | Verification(_)
        | OtherChecksum(_)
        | Differs(_)
        | BadFeed(_)
        | Pin { why: PinError::Damaged(_) | PinError::OtherContent(_), .. }
        | PlaylistLeadsOut(_)
        | BadPlaylist(_) => Some(Code::Verification),
        NotFound(_)
        | UnknownName(_)
        | Unreachable(_)
        | Unavailable(_)
        | NoProof(_)
        | NoMember(_)
        | NoPlace(_)
        | Directory(DirectoryError::BrokenLink { .. }) => Some(Code::NoSource),
        Options(_)
        | List(_)
        | Pin { .. }
        | UntrustedPin(_)
        | Unauthenticated(_)
        | NoHash
        | Cleartext(_)
        | IsSha256(_) => Some(Code::Usage),
        Member { source, .. } => code_of_library(source),
        _ => None,
    }
}

/// Whether a terminal would act on `c`, or reorder the text around it.
pub fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
