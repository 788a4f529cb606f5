//! What `audit` prints.

use crate::exit::{self, Code, say};
use crate::output;
use baostream_client::{Audit, Error, FolderAudit, FullAudit, Hash, Mirror};
use indicatif::HumanBytes;
use serde_json::{Value, json};
use std::io::Write;

/// The loss that the stated confidence is about.
const SHARE: f64 = 0.01;

/// The result for one host.
pub enum Findings {
    File(Hash, Audit),
    Folder(FolderAudit),
    /// A list has no hash.
    Full(Option<Hash>, FullAudit),
}

pub struct Manner {
    pub quiet: bool,
    pub json: bool,
    /// The host, if it is to be named.
    pub mirror: Option<Mirror>,
}

/// Samples that were all right.
struct Sampled {
    hash: Hash,
    size: u64,
    files: Option<u64>,
    groups: u64,
    samples: u64,
    confidence: f64,
}

impl Findings {
    /// Gives the code of each failure that it has named.
    pub fn print(self, manner: Manner) -> anyhow::Result<Vec<Code>> {
        let sampled = match self {
            Self::Full(hash, audit) => return print_full(hash, audit, &manner),
            Self::File(hash, audit) => Sampled {
                hash,
                size: audit.len.get(),
                files: None,
                groups: audit.groups,
                samples: audit.samples,
                confidence: audit.confidence(SHARE),
            },
            Self::Folder(audit) => Sampled {
                hash: audit.hash,
                size: audit.size.unverified(),
                files: Some(audit.files),
                groups: audit.groups,
                samples: audit.samples,
                confidence: audit.confidence(SHARE),
            },
        };
        manner.print(Some(sampled.line()), sampled.as_json())?;
        Ok(Vec::new())
    }
}

impl Manner {
    fn print(&self, line: Option<String>, mut result: Value) -> std::io::Result<()> {
        if self.json {
            if let Some(mirror) = &self.mirror {
                result["mirror"] = mirror.to_string().into();
            }
            return writeln!(output::report(), "{result}");
        }
        if self.quiet {
            return Ok(());
        }
        match (line, &self.mirror) {
            (Some(line), Some(mirror)) => writeln!(output::report(), "{line} ({mirror})"),
            (Some(line), None) => writeln!(output::report(), "{line}"),
            (None, _) => Ok(()),
        }
    }
}

impl Sampled {
    fn line(&self) -> String {
        let Self { files, groups, samples, confidence, .. } = self;
        let what = files.map_or("blob".into(), |files| format!("directory of {files} files"));
        if samples == groups {
            return format!(
                "ok: all {groups} groups verified; 100% confidence that the host holds the whole {what}"
            );
        }
        // Rounded down, so that it never claims more than was reached.
        let percent = (confidence * 1e4).floor().min(9999.0) / 100.0;
        format!(
            "ok: {samples} of {groups} groups verified; {percent}% confidence that the host holds more than 99% of the {what}"
        )
    }

    fn as_json(&self) -> Value {
        let mut result = json!({
            "hash": self.hash.to_string(),
            "size": self.size,
            "groups": self.groups,
            "samples": self.samples,
            "loss": SHARE,
            "confidence": self.confidence,
        });
        if let Some(files) = self.files {
            result["files"] = files.into();
        }
        result
    }
}

fn print_full(hash: Option<Hash>, audit: FullAudit, manner: &Manner) -> anyhow::Result<Vec<Code>> {
    let FullAudit { files, size, failures, .. } = audit;
    let mut codes = Vec::new();
    let mut failed = Vec::new();
    for failure in failures {
        let mut entry = failure_as_json(&failure);
        let failure = anyhow::Error::from(failure);
        entry["error"] = format!("{failure:#}").into();
        say(format_args!("{failure:#}"));
        codes.push(exit::code(&failure));
        failed.push(entry);
    }
    let mut line =
        Some(format!("ok: every byte verified; files: {files}, of {}", HumanBytes(size)));
    if !codes.is_empty() {
        say(format_args!(
            "files that are damaged or could not be read: {}; files verified: {files}",
            codes.len()
        ));
        line = None;
    }
    let hash = hash.map(|hash| hash.to_string());
    manner.print(line, json!({ "hash": hash, "files": files, "size": size, "failed": failed }))?;
    Ok(codes)
}

fn failure_as_json(failure: &Error) -> Value {
    let (path, cause) = match failure {
        Error::Member { path, source } => (Some(path), &**source),
        cause => (None, cause),
    };
    let mut entry = json!({ "path": path });
    if let Error::Differs(difference) = cause {
        entry["url"] = difference.mirror.to_string().into();
        entry["size"] = difference.size.into();
        entry["ranges"] = difference.ranges.iter().map(|it| json!([it.start, it.end])).collect();
    }
    entry
}
