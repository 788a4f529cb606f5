//! The page of a feed, and what other pages say of one.

use super::row::{self, Remarks, time};
use super::{Step, footer, list, page, trail};
use crate::index::feed::{FeedPage, Files, MAX_RELEASES, Release, Releases};
use crate::index::request::PageRequest;
use crate::index::row::{Row, check_now, now};
use crate::index::site::Site;
use axum::response::Response;
use baostream_protocol::feed::FeedError;
use baostream_protocol::{Feed, feed_path};
use maud::{Markup, html};

/// A feed that is not ended counts as paused once it has had nothing new for so long.
const PAUSE_SECONDS: u64 = 60;

pub(in crate::index) fn feed(site: &Site, shown: &FeedPage, asked: &PageRequest) -> Response {
    let FeedPage { feed, row, files, history } = shown;
    let content = html! {
        header {
            (trail(Step::home(site).as_slice()))
            h1 { (feed.name()) " " span.badge { "Feed" } (badge(feed)) }
            div.actions { (row::play_button(site, row)) (row::copy_buttons(site, row)) }
        }
        main {
            (warnings(feed))
            (facts(site, feed, row))
            @match files {
                Files::NotAFolder => { @if row.is_playable() { (list::player_advice(site)) } },
                Files::Listed(rows) => {
                    h2 { "Files" }
                    (list::searchable(site, rows, asked, None))
                },
                Files::Unreadable => {
                    h2 { "Files" }
                    p.note.warning { "The server cannot supply the folder that this feed names." }
                },
            }
            h2 #history { "History" }
            @match history {
                Some(history) => (releases(site, feed, history, asked)),
                None => p.note.warning { "The server cannot read this feed's history." },
            }
        }
        (footer(site, "the signer"))
    };
    page(site, &format!("Feed {}", feed.name()), &content)
}

/// A word for the state of a feed, unless it is an ordinary release.
pub(super) fn badge(feed: &Feed) -> Markup {
    html! {
        @match check_now(feed) {
            Err(FeedError::Expired(_) | FeedError::CertificateExpired(_)) => {
                " " span.badge.warning { "Expired" }
            },
            Err(_) => { " " span.badge.warning { "Not yet valid" } },
            Ok(()) if feed.is_live() && now().saturating_sub(feed.time()) > PAUSE_SECONDS => {
                " " span.badge { "Paused" }
            },
            Ok(()) if feed.is_growing() => { " " span.badge.good { "Growing" } },
            Ok(()) if feed.is_live() => { " " span.badge.good { "Live" } },
            Ok(()) if feed.is_directory() && feed.is_final() => { " " span.badge { "Ended" } },
            Ok(()) => {},
        }
    }
}

/// Why readers may refuse `feed`. The script shows the second, which only it can know.
pub(super) fn warnings(feed: &Feed) -> Markup {
    html! {
        @if let Err(error) = check_now(feed) {
            p.note.warning {
                @match (error, feed.expires()) {
                    (FeedError::Expired(_), Some(end)) => { "This feed expired at " (time(end)) },
                    (FeedError::CertificateExpired(end), _) => {
                        "This feed's certificate expired at " (time(end))
                    },
                    (error, _) => { "This feed " (error) },
                }
                ". Commands and the player refuse it until its publisher signs it again."
            }
        }
        p.note.warning data-signer=(feed.signer()) hidden {
            "The link that you followed names another signer than this feed has, which is "
            code { (feed.signer()) }
            ". So its content is not shown. Ask whoever gave you the link."
        }
    }
}

fn facts(site: &Site, feed: &Feed, row: &Row) -> Markup {
    html! {
        dl.facts {
            dt { "Content" }
            dd { (content(site, feed, row)) }
            dt { "Hash" }
            dd { code { (feed.hash()) } }
            dt { "Signer" }
            dd {
                code { (feed.signer()) }
                small { "Compare it with the key that the publisher has given you." }
            }
            @if let Some(certificate) = feed.certificate() {
                dt { "Signing key" }
                dd {
                    code { (certificate.key) }
                    small {
                        "The signer has certified it as " bdi { (certificate.id) }
                        ", with the serial " (certificate.serial) "."
                    }
                }
            }
            dt { "Signed" }
            dd {
                (time(feed.time()))
                @if feed.is_live() { small { "Its publisher has not ended it, so more may follow." } }
            }
            dt { "Expiry" }
            dd { @match feed.valid_until() { Some(end) => (time(end)), None => "None" } }
            @if let Some(command) = site.command(row) {
                dt { "Command" }
                dd { pre { (command) } }
            }
        }
    }
}

fn content(site: &Site, feed: &Feed, row: &Row) -> Markup {
    // The signer's name for the file may be anything, and is only a label in the URL.
    let label = match feed.file_name().rsplit('/').next() {
        None | Some("" | "." | "..") => feed.name().as_str(),
        Some(label) => label,
    };
    html! {
        @if feed.is_directory() {
            bdi { (label) } " · Folder"
        } @else if feed.is_growing() {
            // The server does not serve its plain bytes.
            bdi { (label) } " · " (row::file_kind(label))
        } @else {
            a href=(site.link(&feed_path(feed.name(), label))) { bdi { (label) } }
            " · " (row::file_kind(label))
        }
        @if let Some(size) = row.size { " · " (bytesize::ByteSize(size)) }
        @if feed.is_growing() { " so far" }
    }
}

fn releases(site: &Site, feed: &Feed, history: &Releases, asked: &PageRequest) -> Markup {
    let link = |history| PageRequest { history, ..asked.clone() }.link() + "#history";
    html! {
        @if history.total > 0 {
            p.count {
                @if history.total == 1 { "1 release" } @else { (history.total) " releases, the newest first" }
                ". A link here always leads to the same bytes."
            }
        }
        @if history.total > MAX_RELEASES {
            p.note {
                "These pages have the newest " (MAX_RELEASES) ". "
                code { "baostream feed show" } " lists them all."
            }
        }
        @if history.unsound > 0 {
            p.note.warning { "Entries left out, as they are not rightly signed: " (history.unsound) "." }
        }
        div.list.timed {
            ul {
                @for release in &history.releases {
                    (row::item(site, &release.row, &remarks(release, feed)))
                }
                @if history.total == 0 {
                    li.empty {
                        "No release yet."
                        @if feed.is_live() { " This feed's last state becomes one when it ends." }
                    }
                }
            }
        }
        (list::pager(history.paging, link))
    }
}

fn remarks(release: &Release, present: &Feed) -> Remarks {
    let signer = release.feed.signer();
    let badges = html! {
        @if release.feed.hash() == present.hash() { " " span.badge.good { "Current" } }
        @if signer != present.signer() { " " span.badge.warning title=(signer) { "Other signer" } }
        @if release.is_gone { " " span.badge { "Removed" } }
    };
    Remarks { shows_hash: true, is_gone: release.is_gone, badges }
}
