//! The flags that say what to take of a folder, and advice in terms of them.

use crate::exit::{Code, Exit, usage};
use crate::input;
use baostream_blob::{Error, Obstacle, Refusal};
use baostream_files::{Filter, Pattern};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

#[derive(clap::Args, Clone)]
pub struct Exclude {
    /// Leave out files that match GLOB; may be repeated. A pattern without a slash matches a name
    /// at any depth. A pattern with a slash matches a path in the folder
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<Pattern>,
    /// Keep all symlinks as links. By default, a symlink that points outside the folder stops the
    /// command
    #[arg(long)]
    archive: bool,
    /// Follow symlinks, and take the files that they point at
    #[arg(long, conflicts_with = "archive")]
    dereference: bool,
    /// Leave out all symlinks and empty folders
    #[arg(long, conflicts_with_all = ["archive", "dereference"])]
    files_only: bool,
    /// Share files that are usually secret, such as .env, .git and private keys. By default, such a
    /// file stops a command that would share it
    #[arg(long)]
    allow_secrets: bool,
}

impl Exclude {
    /// The filter for a command that shares nothing.
    pub fn filter(&self) -> Filter {
        Filter::default()
            .exclude(self.exclude.iter().cloned())
            .archive(self.archive)
            .dereference(self.dereference)
            .files_only(self.files_only)
            .allow_secrets(self.allow_secrets)
    }

    /// The filter for a command that shares. It withholds the secrets that have been read so far.
    pub fn sharing(&self) -> Filter {
        self.filter().for_sharing().withhold(input::handed_secrets())
    }

    /// Adds the patterns of an environment variable. A flag does not replace them, since that
    /// would share what they leave out.
    pub fn add_variable(&mut self, name: &str) -> anyhow::Result<()> {
        let text = std::env::var_os(name).unwrap_or_default();
        let patterns = Pattern::parse_list(&text.to_string_lossy());
        self.exclude.extend(patterns.map_err(|error| usage(format!("{name}: {error}")))?);
        Ok(())
    }

    /// A shell turns `--exclude *.log` into `--exclude a.log b.log`, which would take `b.log`.
    pub fn check_unexpanded(&self, paths: &[PathBuf]) -> anyhow::Result<()> {
        let is_a_path = |pattern: &Pattern| Path::new(&pattern.to_string()).exists();
        if !self.exclude.iter().any(is_a_path) {
            return Ok(());
        }
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folders: std::collections::HashSet<PathBuf> =
            paths.iter().filter(|path| path.is_dir()).map(|path| real(path)).collect();
        for path in paths {
            if real(path).ancestors().skip(1).any(|above| folders.contains(above)) {
                return Err(usage(format!(
                    "{path:?} is inside a folder that was also given; if it was meant for \
                     --exclude, put that pattern in quotes, or repeat the flag for each pattern"
                )));
            }
        }
        Ok(())
    }
}

/// Adds the flags that would get past an error from reading `folder`.
pub fn advise(error: Error, folder: &Path) -> anyhow::Error {
    if let Error::Guarded(refusal) = &error {
        return advise_refusal(refusal);
    }
    let Some(pattern) = obstacle(&error, folder) else { return error.into() };
    anyhow::anyhow!(
        "{:#}; to go on without it, add {}",
        anyhow::Error::from(error),
        flag(&pattern.to_string())
    )
}

/// Adds the flags that would get past a guard.
pub fn advise_refusal(refusal: &Refusal) -> anyhow::Error {
    let (code, advice) = match refusal {
        Refusal::Withheld(secret) => (Code::Other, leave_out(std::slice::from_ref(secret))),
        Refusal::Secrets(secrets) => {
            (Code::Other, format!("{}, or to share it add --allow-secrets", leave_out(secrets)))
        }
        Refusal::LinkLeadsOut { link, .. } => {
            let keep = "--dereference includes the targets of links, and --archive keeps the links themselves";
            (Code::Other, format!("{keep}; or {}", leave_out(std::slice::from_ref(link))))
        }
        Refusal::Empty(_) => (Code::Other, "if that is meant, add --allow-empty".into()),
        Refusal::FeedChanged(_) => {
            (Code::Other, "see `baostream feed show`; to publish this in its place, add --replace-feed".into())
        }
        Refusal::FeedElsewhere { .. } => (
            Code::Other,
            "if this is another product, give it a feed name of its own; if the feed has moved, add --replace-feed".into(),
        ),
        Refusal::FeedOfOther { .. } => (
            Code::Other,
            "use that key, one that it has certified (with its KEY-cert.pub beside it), or another name; if readers hold this key too, add --new-signer".into(),
        ),
        Refusal::SameSerial(_) => (
            Code::Other,
            "certify this key with a higher serial (ssh-keygen -z), or to keep both keys valid add --new-signer".into(),
        ),
        Refusal::Damaged { .. } => (
            Code::Verification,
            "restore it from a good copy, or take it as it is with --accept-changes".into(),
        ),
        Refusal::OtherChanges { .. } => {
            (Code::Verification, "if that is meant, list those bytes too, or leave out --changed".into())
        }
        Refusal::PinChanges { changes, .. } => {
            crate::pinned::say_changes(changes);
            let advice = "the pin was not changed; if those changes are meant, add --accept-changes";
            (Code::Verification, advice.into())
        }
        _ => return usage(refusal.to_string()),
    };
    Exit(code, format!("{refusal}; {advice}")).into()
}

fn leave_out(obstacles: &[Obstacle]) -> String {
    let patterns = obstacles.iter().filter_map(|obstacle| obstacle.exclude.as_deref());
    let flags = Vec::from_iter(patterns.take(32).map(flag));
    if flags.is_empty() {
        return "take it off the command line".into();
    }
    format!("to leave it out add {}", flags.join(" "))
}

fn flag(pattern: &str) -> String {
    let text = pattern.replace(crate::exit::steers_terminal, "?");
    format!("--exclude {}", shell_words::quote(&text))
}

fn obstacle(error: &Error, folder: &Path) -> Option<Pattern> {
    let Error::Io { path, source } = error else { return None };
    if !matches!(source.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) {
        return None;
    }
    let real = folder.canonicalize().ok()?;
    let inside = path.strip_prefix(folder).or(path.strip_prefix(real)).ok()?;
    Pattern::for_only(folder, inside)
}
