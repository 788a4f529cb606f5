//! What `pin` and `publish` say of a pin that they write.

use crate::exit::{say, usage};
use crate::remote::ls::shown;
use baostream_client::{Mirror, Pinned};
use baostream_protocol::pin::{Change, Place};
use serde_json::{Value, json};

/// More changes than this are only counted. `--json` has them all.
const NAMED: usize = 100;

pub fn say_changes(changes: &[Change]) {
    for change in changes.iter().take(NAMED) {
        say(format_args!("{}: {}", change.kind, shown(&change.path)));
    }
    if changes.len() > NAMED {
        say(format_args!("and {} more changes", changes.len() - NAMED));
    }
}

/// How it differs from the pin that it has replaced.
pub fn say_outcome(pin: &Pinned) {
    match &pin.changes {
        Some(changes) if changes.is_empty() => say("nothing has changed since the last pin"),
        Some(changes) => say_changes(changes),
        None => {}
    }
}

pub fn changes_as_json(pin: &Pinned) -> Value {
    let changes = pin.changes.iter().flatten();
    changes.map(|it| json!({ "path": it.path, "change": it.kind.to_string() })).collect()
}

/// The place that `--place` names.
pub fn place(url: &Mirror) -> anyhow::Result<Place> {
    match Place::of(url) {
        Some(Place::Url(kept)) if kept == *url.url() => Ok(Place::Url(kept)),
        _ => Err(usage("a pin holds no login, query or signature; give --place without them")),
    }
}
