//! The tokens of a team, with their names and roles.

use baostream_protocol::Token;
use std::collections::HashMap;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

/// The longest name, in bytes.
const MAX_NAME: usize = 100;
/// The most tokens in a list. A signed link is tried with each one that reads.
const MAX_TOKENS: usize = 10_000;

/// What a token may do. Each role may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Role {
    /// Read, and sign links.
    Read,
    /// Upload, and release its own uploads.
    Write,
    /// Release anyone's uploads, and remove names.
    Admin,
}

/// Tokens, read from lines of `NAME ROLE TOKEN`. Clones share them, so a server that was
/// given one sees a [replacement](Tokens::replace) at its next request.
///
/// ```
/// use baostream_server::Tokens;
///
/// let tokens: Tokens = "ci write 9fK2xQ\n# For the players\nsite read 0Lm4zT".parse()?;
/// tokens.replace("ci write n3wT0k\nsite read 0Lm4zT".parse()?);
/// # Ok::<(), baostream_server::TokensError>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Tokens(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    grants: RwLock<Arc<Grants>>,
    has_had_reader: AtomicBool,
}

/// Every grant, and the highest that each token has.
#[derive(Debug, Default)]
pub(crate) struct Grants {
    pub all: Vec<Grant>,
    pub by_token: HashMap<Token, Grant>,
}

/// A token, and what it stands for.
#[derive(Debug, Clone)]
pub(crate) struct Grant {
    pub name: Option<String>,
    pub role: Role,
    pub token: Token,
}

impl Grant {
    /// Of two grants of one token, the higher counts.
    pub fn rank(&self) -> (Role, bool) {
        (self.role, self.name.is_some())
    }
}

impl Tokens {
    /// These, with `token` as the one of its role that has no name. Its uploads belong to the admins.
    #[must_use]
    pub fn with_unnamed(&self, role: Role, token: Token) -> Self {
        let mut grants = self.grants().all.clone();
        grants.retain(|grant| grant.name.is_some() || grant.role != role);
        grants.push(Grant { name: None, role, token });
        Self::new(grants)
    }

    /// Puts `others` in force in place of these. If one of them has the role [`Role::Read`], reads
    /// need a token from now on, whatever replaces them.
    pub fn replace(&self, others: Self) {
        let grants = others.grants();
        self.0.has_had_reader.fetch_or(others.closes_reads(), Ordering::Relaxed);
        *self.0.grants.write().unwrap_or_else(PoisonError::into_inner) = grants;
    }

    /// Whether any token has just this role.
    pub fn has(&self, role: Role) -> bool {
        self.grants().all.iter().any(|grant| grant.role == role)
    }

    /// Whether reads need a token, since these have or once had one with the role [`Role::Read`].
    pub fn closes_reads(&self) -> bool {
        self.0.has_had_reader.load(Ordering::Relaxed)
    }

    fn new(all: Vec<Grant>) -> Self {
        let has_had_reader = all.iter().any(|grant| grant.role == Role::Read).into();
        let mut ranked = all.clone();
        ranked.sort_by_key(Grant::rank);
        let by_token = ranked.into_iter().map(|grant| (grant.token.clone(), grant)).collect();
        let grants = RwLock::new(Arc::new(Grants { all, by_token }));
        Self(Arc::new(Shared { grants, has_had_reader }))
    }

    pub(crate) fn grants(&self) -> Arc<Grants> {
        self.0.grants.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// Blank lines, comments from a word that starts with `#`, and the heading `NAME ROLE TOKEN`
/// are passed over. One name may have several tokens.
impl FromStr for Tokens {
    type Err = TokensError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut grants = Vec::new();
        let mut lines = HashMap::new();
        for (line, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            // Files that were joined have a byte order mark in the middle too.
            let words = text.trim_start_matches('\u{feff}').split_whitespace();
            let words = Vec::from_iter(words.take_while(|word| !word.starts_with('#')));
            if words.is_empty() || words.join(" ").eq_ignore_ascii_case("name role token") {
                continue;
            }
            let grant = grant(&words).map_err(|why| TokensError::Line { line, why })?;
            if let Some(first) = lines.insert(grant.token.clone(), line) {
                return Err(TokensError::Repeated { line, first });
            }
            if grants.len() == MAX_TOKENS {
                return Err(TokensError::TooMany);
            }
            grants.push(grant);
        }
        if grants.is_empty() { Err(TokensError::Empty) } else { Ok(Self::new(grants)) }
    }
}

/// No word is repeated in a refusal, since any of them may be a secret in the wrong place.
fn grant(words: &[&str]) -> Result<Grant, &'static str> {
    let [name, role, token] = *words else {
        return Err("a line is three words, NAME ROLE TOKEN, with spaces or tabs between them");
    };
    let role = match &*role.to_ascii_lowercase() {
        "read" => Role::Read,
        "write" => Role::Write,
        "admin" => Role::Admin,
        _ => return Err("the second word is the role, which is read, write or admin"),
    };
    if name.len() > MAX_NAME || !name.chars().all(|c| c.is_alphanumeric() || "-_.@+".contains(c)) {
        return Err("a name has up to 100 bytes of letters, digits and - _ . @ +");
    }
    if token.starts_with(['"', '\'']) || token.ends_with([',', ';']) {
        return Err("write the token by itself, with no quotes around it or separator after it");
    }
    let token = token.parse().map_err(|_| "a token has only printable ASCII")?;
    Ok(Grant { name: Some(name.to_owned()), role, token })
}

/// Why text is no list of tokens. It never shows a token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TokensError {
    /// There is none.
    #[error("there is no token; write a line of NAME ROLE TOKEN for each")]
    Empty,
    /// There are more than 10,000.
    #[error("there are more than 10,000 tokens, which is the limit; give readers signed links")]
    TooMany,
    /// A line is malformed.
    #[error("line {line}: {why}")]
    Line {
        /// Its number, from 1.
        line: usize,
        /// What is wrong.
        why: &'static str,
    },
    /// Two lines have one token.
    #[error("line {line} has the token of line {first}; give each line its own")]
    Repeated {
        /// The number of the later one.
        line: usize,
        /// That of the earlier one.
        first: usize,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_people_save_it() {
        for text in [
            "zoë write a#1\nci read b=\n",
            "\u{feff}zoë write a#1\r\n\u{feff}ci read b=",
            "zoë write a#1\rci read b=\r",
            "NAME\tROLE\tTOKEN\n\n  zoë\tWrite\ta#1  \n# old\nci\u{a0}READ  b= # until May\n\n",
        ] {
            let grants = text.parse::<Tokens>().unwrap().grants();
            let read = grants.all.iter().map(|it| (it.name.as_deref(), it.role, it.token.expose()));
            let expected = [(Some("zoë"), Role::Write, "a#1"), (Some("ci"), Role::Read, "b=")];
            assert_eq!(Vec::from_iter(read), expected, "{text:?}");
        }
    }

    #[test]
    fn a_list_has_at_most_ten_thousand_tokens() {
        let list = |count| String::from_iter((0..count).map(|it| format!("u{it} read t{it}\n")));
        assert_eq!(list(10_000).parse::<Tokens>().unwrap().grants().by_token.len(), 10_000);
        assert_eq!(list(30_000).parse::<Tokens>().unwrap_err(), TokensError::TooMany);
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_shows_no_token() {
        for (text, cause) in [
            ("# none\n", "there is no token"),
            ("secret", "line 1: a line is three words"),
            ("a read x\r\n\r\nb,write,secret", "line 3: a line is three words"),
            ("a secret write", "line 1: the second word is the role"),
            ("a: read secret", "line 1: a name has"),
            ("a read \"secret\"", "no quotes"),
            ("a read “secret”", "only printable ASCII"),
            ("a read secret\n\nb admin secret", "line 3 has the token of line 1"),
        ] {
            let message = text.parse::<Tokens>().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{message}");
        }
    }
}
