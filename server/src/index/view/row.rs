//! One row of a list.

use super::feed;
use crate::index::row::{Row, Target, extension, is_playlist, short};
use crate::index::site::Site;
use baostream_protocol::MediaType;
use baostream_protocol::feed::Date;
use maud::{Markup, html};
use std::time::SystemTime;

/// A row names no more uploaders than these, and counts the rest.
const UPLOADERS: usize = 3;

/// What a list has to say about one of its rows.
#[derive(Default)]
pub(super) struct Remarks {
    /// Whether its name does not tell it from the others.
    pub shows_hash: bool,
    /// Whether the server no longer has it, so that it leads nowhere.
    pub is_gone: bool,
    pub badges: Markup,
}

pub(super) fn item(site: &Site, row: &Row, remarks: &Remarks) -> Markup {
    let title = row.title();
    let link = if remarks.is_gone { None } else { row.route().map(|route| site.link(&route)) };
    let is_folder = matches!(row.target, Target::Folder { .. });
    let is_feed = matches!(row.target, Target::Feed { .. });
    html! {
        li.folder[is_folder].feed[is_feed] {
            div.name {
                a href=[link] { bdi { (title) } }
                @match &row.target {
                    Target::Symlink { leads_to, .. } => { " → " bdi { (leads_to) } },
                    Target::Feed { feed, .. } => (feed::badge(feed)),
                    _ => {},
                }
                (remarks.badges)
                (details(row, remarks))
            }
            span.kind { (kind(row)) }
            span.size title=[row.size.map(|size| format!("{size} bytes"))] {
                @if let Some(size) = row.size { (bytesize::ByteSize(size)) }
            }
            @if let Some(added) = row.added.time { (time(seconds(added))) }
            @if !remarks.is_gone {
                div.actions { (play_button(site, row)) (copy_buttons(site, row)) }
            }
        }
    }
}

/// The line under a name: what else tells the row from others.
fn details(row: &Row, remarks: &Remarks) -> Markup {
    let mut details = Vec::new();
    if let Some(own_name) = row.own_name()
        && !own_name.is_empty()
        && own_name != row.name
    {
        details.push(html! { bdi { (own_name) } });
    }
    if let Some(hash) = row.hash()
        && remarks.shows_hash
        && !row.name.is_empty()
    {
        details.push(html! { code { (short(hash)) } });
    }
    if !row.added.uploaders.is_empty() {
        details.push(uploaders(&row.added.uploaders));
    }
    html! {
        @if !details.is_empty() {
            small {
                @for (index, detail) in details.iter().enumerate() {
                    @if index > 0 { " · " }
                    (detail)
                }
            }
        }
    }
}

fn uploaders(names: &[String]) -> Markup {
    html! {
        "by "
        @for (index, name) in names.iter().take(UPLOADERS).enumerate() {
            @if index > 0 { ", " }
            bdi { (name) }
        }
        @if names.len() > UPLOADERS { " and " (names.len() - UPLOADERS) " more" }
    }
}

pub(super) fn play_button(site: &Site, row: &Row) -> Markup {
    html! {
        @if let Some(link) = site.player_link(row) {
            a.button.watch href=(link) aria-label={ "Play " (row.title()) ", verified" } { "Play verified" }
        }
    }
}

/// The script shows them.
pub(super) fn copy_buttons(site: &Site, row: &Row) -> Markup {
    let (Some(route), Some(command)) = (row.route(), site.command(row)) else { return html! {} };
    let mut texts = Vec::new();
    match (&row.target, row.hash()) {
        // A feed's hash would pin one release.
        (Target::Feed { .. }, _) | (_, None) => {}
        (_, Some(hash)) => texts.push(("Hash", hash.to_string())),
    }
    match row.feed() {
        Some(feed) => {
            texts.push(("Link", format!("{}#signer={}", site.url(&route), feed.signer())))
        }
        None => texts.push(("Link", site.url(&route))),
    }
    texts.push(("Command", command));
    html! {
        span.copy hidden {
            span aria-hidden="true" { "Copy" }
            @for (label, text) in texts {
                button type="button" title=(text) aria-label={ "Copy " (label) " of " (row.title()) } { (label) }
            }
        }
    }
}

/// A time in seconds since 1970. The script puts it into the visitor's zone.
pub(super) fn time(seconds: u64) -> Markup {
    let date = Date(seconds).to_string();
    let text = date.replace('T', " ").replace('Z', " UTC");
    html! { time datetime=(date) { (text) } }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn kind(row: &Row) -> String {
    match &row.target {
        Target::Blob { file_name: name, .. } | Target::Member { path: name, .. } => file_kind(name),
        Target::Folder { .. } => "Folder".into(),
        Target::Symlink { .. } => "Symlink".into(),
        Target::Feed { .. } => "Feed".into(),
    }
}

/// Such as "MP4 video".
pub(super) fn file_kind(name: &str) -> String {
    let Some(extension) = extension(name) else { return "File".into() };
    let class = match MediaType::of_file(name).as_str().split_once('/') {
        _ if is_playlist(name) => "playlist",
        Some((class, _)) if class != "application" => class,
        _ => "file",
    };
    format!("{} {class}", extension.to_uppercase())
}
