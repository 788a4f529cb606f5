//! Reads a `.netrc` file as curl does.

use crate::Error;
use url::Url;

/// The entries of a `.netrc` file, in their order.
#[derive(Default)]
pub(crate) struct Netrc(Vec<Login>);

/// One entry. Its words are bytes, since a password need not be UTF-8.
#[derive(Default)]
pub(crate) struct Login {
    /// `None` for the `default` entry.
    machine: Option<Vec<u8>>,
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

/// What the next word is.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Keyword,
    Machine,
    User,
    Password,
    Account,
    /// A macro's text, which goes on until an empty line.
    Macro,
}

impl Netrc {
    /// The error has the number of the line, and none of its text.
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let mut netrc = Self::default();
        let mut next = Next::Keyword;
        for (line, number) in text.split(|byte| *byte == b'\n').zip(1..) {
            next = netrc.read_line(line, next).map_err(|why| {
                Error::Options(format!(
                    "line {number} of the netrc file {why}; write each entry as `machine HOST login NAME password WORD`"
                ))
            })?;
        }
        Ok(netrc)
    }

    /// The first entry that applies to `url`: one for its host or, if `takes_default`, the
    /// default one. If `user` is not empty, the entry must be for that user or for none.
    pub fn find(&self, url: &Url, user: &[u8], takes_default: bool) -> Option<&Login> {
        let host = url.host_str()?.trim_matches(['[', ']']);
        self.0.iter().find(|login| {
            let is_for_host = match &login.machine {
                Some(machine) => machine.eq_ignore_ascii_case(host.as_bytes()),
                None => takes_default,
            };
            let is_for_user = user.is_empty() || login.user.is_empty() || login.user == user;
            let is_blank = login.user.is_empty() && login.password.is_empty();
            is_for_host && is_for_user && !is_blank
        })
    }

    fn read_line(&mut self, line: &[u8], mut next: Next) -> Result<Next, &'static str> {
        if line.contains(&0) {
            return Err("is not plain text; save the file as UTF-8");
        }
        let mut rest = line.trim_ascii_start();
        if next == Next::Macro && rest.is_empty() {
            return Ok(Next::Keyword);
        }
        if rest.starts_with(b"#") {
            return Ok(next);
        }
        // A password may start with `#`.
        while !rest.is_empty()
            && next != Next::Macro
            && (next == Next::Password || !rest.starts_with(b"#"))
        {
            let (word, after) = first_word(rest).ok_or("has a quote that is not closed")?;
            next = self.take(word, next);
            rest = after.trim_ascii_start();
        }
        Ok(next)
    }

    fn take(&mut self, word: Vec<u8>, next: Next) -> Next {
        match (next, self.0.last_mut()) {
            (Next::Keyword, _) => match &word.to_ascii_lowercase()[..] {
                b"machine" => return Next::Machine,
                b"login" => return Next::User,
                b"password" => return Next::Password,
                b"account" => return Next::Account,
                b"macdef" => return Next::Macro,
                b"default" => self.0.push(Login::default()),
                _ => {}
            },
            (Next::Machine, _) => self.0.push(Login { machine: Some(word), ..Login::default() }),
            (Next::User, Some(login)) => login.user = word,
            (Next::Password, Some(login)) => login.password = word,
            _ => {}
        }
        Next::Keyword
    }
}

/// The word that `text` starts with, and what follows it. A backslash escapes only within quotes.
fn first_word(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let Some(quoted) = text.strip_prefix(b"\"") else {
        let end = text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len());
        return Some((text[..end].to_vec(), &text[end..]));
    };
    let mut bytes = quoted.iter();
    let mut word = Vec::new();
    loop {
        word.push(match *bytes.next()? {
            b'"' => return Some((word, bytes.as_slice())),
            b'\\' => match *bytes.next()? {
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                other => other,
            },
            other => other,
        });
    }
}
