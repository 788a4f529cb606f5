//! The one check that all which is shared must pass: that it holds no secret.
//!
//! What the caller has withheld is found by its content, so a copy or a link is too. Other secrets
//! are guessed at, by their names, and for a private key by its mode and its first line. The
//! guesses are kept narrow, since software often comes with sample keys that anyone may read.

use crate::folder::{Links, real_path};
use crate::local::in_place::open_regular;
use crate::{Filter, Pattern, ScannedFile};
use baostream_blob::{Error, Obstacle, Refusal};
use rayon::prelude::*;
use std::collections::HashSet;
use std::fs::Metadata;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{fmt, sync::Arc};

/// `.env` is not here, since a folder of that name is a Python environment.
const FOLDERS: [&str; 8] = [".aws", ".azure", ".git", ".gnupg", ".hg", ".kube", ".ssh", ".svn"];
const FILES: [&str; 8] =
    [".env", ".envrc", ".git-credentials", ".htpasswd", ".netrc", ".pgpass", ".pypirc", "_netrc"];
/// `.env.local` is as secret as `.env`, and these are not.
const SAMPLES: [&str; 6] = ["defaults", "dist", "example", "sample", "schema", "template"];
/// The file by which a store's folder is known.
pub const CATALOGUE: &str = "baostream.db";
/// The folders in a store's folder that are its own.
const STORE_PARTS: [&str; 5] = ["blobs", "feeds", "served", "tmp", "uploads"];

const KEY_SIZES: RangeInclusive<u64> = 64..=64 << 10;
const MAX_WITHHELD: u64 = 4 << 20;
/// A copy of a secret may have this much more around it: a byte order mark, or line ends.
const PADDING: u64 = 8;

/// Something that is never shared.
#[derive(Clone)]
pub(crate) enum Withheld {
    /// A file or a folder.
    Path(PathBuf),
    /// What a file would hold.
    Text(Arc<[u8]>),
}

impl fmt::Debug for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.fmt(f),
            Self::Text(_) => f.write_str("a secret"),
        }
    }
}

/// Refuses to share the `files` of `folder` if there are secrets among them.
pub(super) fn check_folder(
    folder: &Path,
    files: &[ScannedFile],
    filter: &Filter,
) -> Result<(), Error> {
    let top = real_path(folder).map_err(Error::at(folder))?;
    let check = Check::new(filter);
    let named = || Obstacle { path: folder.to_owned(), exclude: None };
    if check.withheld_folder(&top).is_some() {
        return Err(Refusal::Withheld(named()).into());
    }
    check.withheld_in(folder, &top, files)?;
    if filter.allows_secrets {
        return Ok(());
    }
    if is_within_secrets(&top) {
        return Err(Refusal::Secrets(vec![named()]).into());
    }
    let mut secrets: Vec<Obstacle> =
        files.par_iter().filter_map(|file| check.guess(folder, file)).collect();
    // A store may have another inside it, which goes with it.
    let paths: HashSet<PathBuf> = secrets.iter().map(|secret| secret.path.clone()).collect();
    secrets.retain(|secret| !secret.path.ancestors().skip(1).any(|above| paths.contains(above)));
    let mut seen = HashSet::new();
    secrets.retain(|secret| seen.insert(secret.exclude.clone()));
    if secrets.is_empty() { Ok(()) } else { Err(Refusal::Secrets(secrets).into()) }
}

/// The same for one file that the caller has named, as a shell does for `*`.
pub(super) fn check_file(path: &Path, metadata: &Metadata, filter: &Filter) -> Result<(), Error> {
    let real = real_path(path).map_err(Error::at(path))?;
    let check = Check::new(filter);
    let named = Obstacle { path: path.to_owned(), exclude: None };
    if check.withheld_folder(&real).is_some() || check.has_withheld_text(path, metadata.len()) {
        return Err(Refusal::Withheld(named).into());
    }
    let is_secret = has_secret_name(path)
        || has_secret_name(&real)
        || (is_private(path, metadata) && is_key(path, metadata.len()));
    if is_secret && !filter.allows_secrets {
        return Err(Refusal::Secrets(vec![named]).into());
    }
    Ok(())
}

/// The same for the first bytes of a stream, which has neither a name nor a mode.
pub(super) fn check_start(path: &Path, bytes: &[u8], filter: &Filter) -> Result<(), Error> {
    let named = Obstacle { path: path.to_owned(), exclude: None };
    let bytes = unpadded(bytes);
    let is_start = |text: &Vec<u8>| match bytes.strip_prefix(&text[..]) {
        Some(rest) => rest.first().is_none_or(|next| matches!(next, b'\r' | b'\n')),
        None => false,
    };
    if Check::new(filter).texts.iter().any(is_start) {
        return Err(Refusal::Withheld(named).into());
    }
    if !filter.allows_secrets && str::from_utf8(bytes).is_ok_and(has_key) {
        return Err(Refusal::Secrets(vec![named]).into());
    }
    Ok(())
}

/// Whether the file at this path inside a folder holds keys, a repository's history or a store's
/// catalogue, which nothing else could bring back.
pub(crate) fn is_precious(path: &Path) -> bool {
    let mut folders = path.parent().into_iter().flatten();
    folders.any(|name| FOLDERS.iter().any(|it| name == *it)) || path.ends_with(CATALOGUE)
}

struct Check {
    folders: Vec<PathBuf>,
    texts: Vec<Vec<u8>>,
    follows_links: bool,
}

impl Check {
    fn new(filter: &Filter) -> Self {
        let follows_links = filter.links == Links::Followed;
        let mut check = Self { folders: Vec::new(), texts: Vec::new(), follows_links };
        for withheld in &filter.withheld {
            match withheld {
                Withheld::Path(path) if path.is_dir() => check.folders.extend(real_path(path)),
                // A pipe, as from a shell's `<(command)`, lies in no folder.
                Withheld::Path(path) => check.texts.extend(content(path, MAX_WITHHELD)),
                Withheld::Text(text) => check.texts.push(unpadded(text).to_vec()),
            }
        }
        check.texts.retain(|text| !text.is_empty());
        check
    }

    fn withheld_in(&self, folder: &Path, top: &Path, files: &[ScannedFile]) -> Result<(), Error> {
        for file in files {
            if !self.folders.is_empty() {
                let real = self.real_path_of(file).unwrap_or_else(|| top.join(&file.member));
                if let Some(withheld) = self.withheld_folder(&real) {
                    let inside = withheld.strip_prefix(top).unwrap_or(file.member.as_ref());
                    return Err(Refusal::Withheld(obstacle(folder, inside)).into());
                }
            }
            if self.has_withheld_text(&file.path, file.size) {
                let found = obstacle(folder, file.member.as_ref());
                return Err(Refusal::Withheld(found).into());
            }
        }
        Ok(())
    }

    /// Where a file really is, if links may have led to it.
    fn real_path_of(&self, file: &ScannedFile) -> Option<PathBuf> {
        if self.follows_links { file.path.canonicalize().ok() } else { None }
    }

    fn withheld_folder(&self, real: &Path) -> Option<&PathBuf> {
        self.folders.iter().find(|folder| real.starts_with(folder))
    }

    fn has_withheld_text(&self, path: &Path, size: u64) -> bool {
        self.texts.iter().any(|text| {
            let len = text.len() as u64;
            (len..=len + PADDING).contains(&size) && content(path, size).as_ref() == Some(text)
        })
    }

    /// What to leave out, if `file` seems secret.
    fn guess(&self, folder: &Path, file: &ScannedFile) -> Option<Obstacle> {
        let member = Path::new(&file.member);
        let (above, name) = file.member.rsplit_once('/').unwrap_or(("", &file.member));
        // One pattern for a name gets past all that have it.
        let by_name = |inside: &str, name: &str| {
            Some(Obstacle { path: folder.join(inside), exclude: Some(name.to_owned()) })
        };
        let mut end = 0;
        for name in above.split('/') {
            end += name.len();
            if FOLDERS.contains(&name) {
                return by_name(&above[..end], name);
            }
            end += 1;
        }
        if FILES.contains(&name) {
            return by_name(&file.member, name);
        }
        if name == CATALOGUE && !above.is_empty() {
            return Some(obstacle(folder, above.as_ref()));
        }
        let is_secret = is_secret_file(name)
            || self.real_path_of(file).is_some_and(|real| has_secret_name(&real))
            || (file.is_private && is_key(&file.path, file.size));
        is_secret.then(|| obstacle(folder, member))
    }
}

/// What lies at `inside` in `folder`.
pub(super) fn obstacle(folder: &Path, inside: &Path) -> Obstacle {
    let exclude = Pattern::for_only(folder, inside).map(|pattern| pattern.to_string());
    Obstacle { path: folder.join(inside), exclude }
}

/// Whether the folder at this real path is a folder of secrets or a store, or lies in one.
pub(crate) fn is_within_secrets(folder: &Path) -> bool {
    let is_store = |folder: &Path| folder.join(CATALOGUE).exists();
    let is_part_of_store = |folder: &Path| {
        STORE_PARTS.iter().any(|name| folder.ends_with(name))
            && folder.parent().is_some_and(is_store)
    };
    folder.iter().any(|name| FOLDERS.iter().any(|it| name == *it))
        || is_store(folder)
        || folder.ancestors().any(is_part_of_store)
}

fn is_secret_file(name: &str) -> bool {
    // Editors leave their backups under such a name.
    let name = name.trim_end_matches('~');
    match name.strip_prefix(".env.") {
        Some(rest) => !rest.split('.').any(|word| SAMPLES.contains(&word)),
        None => FILES.contains(&name) || name == CATALOGUE,
    }
}

fn has_secret_name(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    is_secret_file(&name) || file.parent().is_some_and(is_within_secrets)
}

/// Whether the other users of this machine are kept from reading it.
#[cfg(unix)]
pub(super) fn is_private(_: &Path, metadata: &Metadata) -> bool {
    std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()) & 0o004 == 0
}

/// Without modes, only the name hints at that.
#[cfg(not(unix))]
pub(super) fn is_private(path: &Path, _: &Metadata) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("id_") || name.ends_with(".key") || name.ends_with(".ppk")
}

/// Whether it holds a private key as OpenSSH, OpenSSL, GnuPG, PuTTY, age or a cloud saves one.
fn is_key(path: &Path, size: u64) -> bool {
    if !KEY_SIZES.contains(&size) {
        return false;
    }
    let Some(Ok(text)) = content(path, size).map(String::from_utf8) else { return false };
    has_key(&text)
}

fn has_key(text: &str) -> bool {
    text.lines().any(|line| {
        (line.starts_with("-----BEGIN ") && line.contains("PRIVATE KEY"))
            || line.starts_with("PuTTY-User-Key-File-")
            || line.starts_with("AGE-SECRET-KEY-")
            || line.trim_start().starts_with(r#""private_key": "-----BEGIN "#)
    })
}

/// What a regular file holds, without padding. One that cannot be read cannot be shared either.
fn content(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let (file, stamp) = open_regular(path).ok()?;
    let mut bytes = Vec::with_capacity(stamp.len.min(limit) as usize);
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(unpadded(&bytes).to_vec())
}

fn unpadded(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    fn is_refused(path: &Path, filter: &Filter) -> bool {
        check_file(path, &path.metadata().unwrap(), filter).is_err()
    }

    #[test]
    fn a_key_is_known_in_each_programs_form_and_a_stream_may_not_start_with_one() {
        for (text, is_key) in [
            ("-----BEGIN EC PRIVATE KEY-----\nAAAA", true),
            ("PuTTY-User-Key-File-3: ssh-ed25519\n", true),
            ("# created today\nAGE-SECRET-KEY-1QQQQ", true),
            ("{\n  \"private_key\": \"-----BEGIN PRIVATE KEY-----\\n\"\n}", true),
            ("-----BEGIN CERTIFICATE-----\nAAAA", false),
            ("Keep your PRIVATE KEY to yourself.", false),
        ] {
            let check = |filter| check_start("-".as_ref(), text.as_bytes(), &filter);
            assert_eq!(check(Filter::default()).is_err(), is_key, "{text}");
            assert!(check(Filter::default().allow_secrets(true)).is_ok());
        }
    }

    #[test]
    fn a_copy_of_a_withheld_text_is_refused_unless_it_is_padded_beyond_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("copy");
        let filter = Filter::default().withhold_text(b"the token"[..].into()).allow_secrets(true);
        for (padding, is_copy) in [(0, true), (PADDING, true), (PADDING + 1, false)] {
            fs::write(&path, format!("the token{}", "\n".repeat(padding as usize))).unwrap();
            assert_eq!(is_refused(&path, &filter), is_copy, "{padding}");
        }
    }

    #[test]
    fn a_filter_does_not_show_the_text_that_it_withholds() {
        let shown = format!("{:?}", Withheld::Text(b"the token"[..].into()));
        assert!(!shown.is_empty() && !shown.contains("token") && !shown.contains("116"), "{shown}");
    }

    #[test]
    fn a_folder_that_is_only_named_like_a_stores_part_is_not_secret() {
        let folder = tempfile::tempdir().unwrap();
        let part = folder.path().join(STORE_PARTS[0]);
        assert!(!is_within_secrets(&part));
        fs::write(folder.path().join(CATALOGUE), "").unwrap();
        assert!(is_within_secrets(&part) && !is_within_secrets(&folder.path().join("other")));
    }

    #[cfg(unix)]
    #[test]
    fn a_named_file_is_judged_by_its_name_its_links_target_and_its_mode() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n", "A".repeat(64));
        for (name, text, mode) in [
            (".netrc", "login", 0o644),
            ("notes", &*"A".repeat(100), 0o600),
            ("sample", &key, 0o644),
            ("key", &key, 0o600),
        ] {
            fs::write(path(name), text).unwrap();
            fs::set_permissions(path(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        symlink(".netrc", path("settings")).unwrap();
        symlink("notes", path(".env")).unwrap();
        for (name, is_secret) in
            [("settings", true), (".env", true), ("key", true), ("notes", false), ("sample", false)]
        {
            assert_eq!(is_refused(&path(name), &Filter::default()), is_secret, "{name}");
        }
    }
}
