//! What users of curl, wget and aria2 type: flags that work as they do there, and for the
//! others what to use instead.

use crate::exit::usage;
use anyhow::Context;
use baostream_client::{ByteRange, Error, Mirror, read_location};
use clap::builder::TypedValueParser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(next_help_heading = "As in curl (-S, -L and -C - are accepted, and always on)")]
pub struct Habits {
    /// Name the output as in the URL, and replace any file of that name
    #[arg(short = 'O', long, conflicts_with = "output")]
    remote_name: bool,
    /// Put the output in this folder
    #[arg(short = 'd', long, aliases = ["dir", "directory-prefix"], value_name = "FOLDER")]
    output_dir: Option<PathBuf>,
    /// Create the output's folder if it is missing
    #[arg(long)]
    create_dirs: bool,
    /// The same as -q
    #[arg(short, long, alias = "no-progress-meter")]
    silent: bool,
    #[arg(short = 'C', long, hide = true, value_parser = resume, allow_hyphen_values = true)]
    continue_at: Option<()>,
    /// Flags for what is always so.
    #[arg(short = 'L', long = "location", hide = true, action = clap::ArgAction::Count)]
    #[arg(short_aliases = ['S', 'c', 'g', '#'])]
    #[arg(aliases = ["show-error", "fail", "continue", "globoff", "progress-bar", "compressed", "retry-all-errors", "retry-connrefused"])]
    always_so: u8,
}

impl Habits {
    /// Whether the output is to lie in a folder.
    pub fn has_output_dir(&self) -> bool {
        self.output_dir.is_some()
    }

    /// Puts these flags in terms of `get`'s own.
    pub fn apply(
        &self,
        output: &mut Option<PathBuf>,
        force: &mut bool,
        quiet: &mut bool,
    ) -> anyhow::Result<()> {
        let is_curls = self.silent || self.always_so > 0;
        if *force && is_curls && output.is_none() && !self.remote_name {
            return Err(usage(
                "unlike curl, get writes to a file, and -f lets it replace an existing file; for standard output add -o -, and for a file add -O",
            ));
        }
        *force |= self.remote_name;
        *quiet |= self.silent;
        if output.as_deref() == Some("-".as_ref()) {
            return Ok(());
        }
        if let Some(folder) = &self.output_dir {
            *output = Some(folder.join(output.as_deref().unwrap_or("".as_ref())));
        }
        let makes_folder = self.create_dirs || self.output_dir.is_some();
        match output.as_deref().and_then(Path::parent).filter(|_| makes_folder) {
            Some(folder) => baostream_files::create_folder(folder)
                .with_context(|| format!("cannot make {folder:?}")),
            None => Ok(()),
        }
    }
}

fn resume(text: &str) -> Result<(), &'static str> {
    (text == "-")
        .then_some(())
        .ok_or("get finds by itself where to resume; for the bytes from N on, use --range N-")
}

/// Reads a mirror's URL. Unlike clap's own parsers it does not repeat one that it refuses,
/// which may hold a password.
#[derive(Clone)]
pub struct Url;

/// The same for what may also be a pin on the disk.
#[derive(Clone)]
pub struct UrlOrPin;

impl TypedValueParser for UrlOrPin {
    type Value = Mirror;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Mirror, clap::Error> {
        match read_location(text.as_ref()) {
            Ok(location) => Ok(location),
            Err(Error::Options(_))
                if command.get_name() == "mount" && !text.to_string_lossy().contains("://") =>
            {
                let why = "the URL or the pin comes first, and the folder to mount it on second\n";
                Err(clap::Error::raw(ErrorKind::ValueValidation, why).with_cmd(command))
            }
            Err(Error::Options(_)) => Url.parse_ref(command, argument, text),
            Err(error) => {
                let why = format!("{:#}\n", anyhow::Error::from(error));
                Err(clap::Error::raw(ErrorKind::ValueValidation, why).with_cmd(command))
            }
        }
    }
}

/// The same for a server, which no bucket is.
#[derive(Clone)]
pub struct ServerUrl;

impl TypedValueParser for ServerUrl {
    type Value = Mirror;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Mirror, clap::Error> {
        let url = Url.parse_ref(command, argument, text)?;
        if url.is_bucket() {
            let why = "a server's URL starts with http:// or https://; `publish --out s3://…` writes to a bucket\n";
            return Err(clap::Error::raw(ErrorKind::ValueValidation, why).with_cmd(command));
        }
        Ok(url)
    }
}

impl TypedValueParser for Url {
    type Value = Mirror;

    fn parse_ref(
        &self,
        command: &clap::Command,
        _: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Mirror, clap::Error> {
        let text = text.to_string_lossy();
        Mirror::from_user(&text).map_err(|error| {
            let why = if text.parse::<ByteRange>().is_ok() {
                format!("-r fetches a directory; for a range of bytes, use --range {text}")
            } else if baostream_protocol::parse_hash(&text).is_ok() {
                "give a URL here; put --checksum before a SHA-256, or --hash before a BLAKE3 hash".into()
            } else if baostream_protocol::Pin::is_name(&text) && !text.contains("://") {
                format!("{text:?} is a pin, and a pin can only be the first argument of a command that reads data")
            } else if Path::new(&*text).exists() {
                format!("{text:?} is a local path, but this argument must be a URL that starts with http:// or https://")
            } else if command.get_name() == "get" && !text.contains("://") {
                format!("{error}; to name the output, use -o")
            } else {
                format!("{error}")
            };
            clap::Error::raw(ErrorKind::ValueValidation, why + "\n").with_cmd(command)
        })
    }
}

/// Adds what to use in place of another downloader's flag, and keeps a misplaced URL's password
/// and signature out of the message.
pub fn explain(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand]
    {
        let text = error.get(kind).map(ToString::to_string).unwrap_or_default();
        if let Some((scheme, _)) = text.split_once("://") {
            let shown =
                text.parse::<Mirror>().map_or(format!("{scheme}://…"), |url| url.to_string());
            error.insert(kind, ContextValue::String(shown));
        }
    }
    let is_get = std::env::args_os().nth(1).is_some_and(|command| command == "get");
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let tip = match flag.as_str() {
        _ if !is_get || error.kind() != ErrorKind::UnknownArgument => return error,
        "-J" | "--remote-header-name" | "--content-disposition" => {
            "a host does not get to choose the name; give it with -o"
        }
        "-m" | "--max-time" => {
            "--timeout gives up a stalled request; to limit the whole run, use timeout(1)"
        }
        "-b" | "--cookie" | "--load-cookies" => "send a cookie with -H 'Cookie: NAME=VALUE'",
        "-I" | "--head" | "--spider" => "`baostream audit URL` checks that a host has the file",
        "-T" | "--upload-file" => "`baostream push FILE SERVER` uploads",
        "-P" => "-d FOLDER puts the output in a folder",
        "--oauth2-bearer" => "put the token in a file, and use --token-file",
        "--noproxy" | "--no-proxy" => "use -x '' for no proxy, or set NO_PROXY",
        "--tries" | "--max-tries" | "--retry-delay" => {
            "--retries N sets the number of retries; the wait between them grows automatically"
        }
        "-V" | "--check-integrity" | "-N" | "--timestamping" => {
            "an existing file is always checked, and only what differs is fetched; leave this out"
        }
        "-Z" | "--parallel" | "-j" | "--split" | "-1" | "-2" | "-3" | "-4" | "-5" | "-6" | "-8" => {
            "the number of connections is chosen automatically; leave this out, or set a maximum with --connections N"
        }
        _ => return error,
    };
    error.remove(ContextKind::SuggestedArg);
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    error
}
