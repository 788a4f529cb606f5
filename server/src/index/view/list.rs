//! A list of rows, with the means to search it, sort it and page through it.

use super::Step;
use super::row::{self, Remarks};
use crate::index::order::{Column, Direction, Order};
use crate::index::request::PageRequest;
use crate::index::row::Row;
use crate::index::rows::{Page, Paging};
use crate::index::site::Site;
use maud::{Markup, html};
use std::collections::HashMap;

pub(super) fn searchable(
    site: &Site,
    page: &Page,
    asked: &PageRequest,
    parent: Option<&Step>,
) -> Markup {
    let mut uses = HashMap::<&str, usize>::new();
    for row in &page.rows {
        *uses.entry(&row.name).or_default() += 1;
    }
    let remarks = |row: &Row| Remarks { shows_hash: uses[&*row.name] > 1, ..Remarks::default() };
    html! {
        (search_form(asked))
        p.count {
            (page.total) " "
            @match (asked.is_search(), page.total) {
                (true, 1) => "match", (true, _) => "matches", (false, 1) => "item", _ => "items",
            }
            @if asked.is_search() { " · " a href=(asked.without_search().link()) { "Show all" } }
        }
        @if page.is_partial {
            p.note {
                "This list is not complete: there is more than a page can go through, "
                "or some of it cannot be read."
            }
        }
        @if page.rows.iter().any(Row::is_playable) { (player_advice(site)) }
        div.list.timed[page.has_times] {
            @if !page.rows.is_empty() { (headings(page, asked)) }
            ul {
                @if let (Some(parent), false) = (parent, asked.is_search()) {
                    li.up { a.name href=(parent.link) rel="up" { "Up to " bdi { (parent.name) } } }
                }
                @for it in &page.rows { (row::item(site, it, &remarks(it))) }
                @if page.rows.is_empty() {
                    li.empty { @if asked.is_search() { "Nothing matches." } @else { "Nothing is here." } }
                }
            }
        }
        (pager(page.paging, |page| PageRequest { page, ..asked.clone() }.link()))
    }
}

/// How to get a player, if the server has none.
pub(super) fn player_advice(site: &Site) -> Markup {
    html! {
        @if !site.has_player {
            p.note {
                "To watch verified in this browser, start the server with "
                code { "--web web/dist" } ", which " code { "npm run build" } " makes in "
                code { "web/" } ". Or give a video's link to " code { "baostream play" } "."
            }
        }
    }
}

fn search_form(asked: &PageRequest) -> Markup {
    html! {
        form role="search" {
            input type="search" name="q" value=(asked.q) aria-label="Search"
                placeholder="Name, *.txt, hash or link";
            @for (name, value) in asked.without_search().parameters() {
                input type="hidden" name=(name) value=(value);
            }
            button { "Search" }
        }
    }
}

fn headings(page: &Page, asked: &PageRequest) -> Markup {
    html! {
        nav.headings aria-label="Order" {
            span.label { "Sort by" }
            (heading("Name", Column::Name, asked))
            span.type { "Type" }
            (heading("Size", Column::Size, asked))
            @if page.has_times { (heading("Time", Column::Time, asked)) }
        }
    }
}

/// A link that sorts by `column`, or reverses the order if it is sorted so already.
fn heading(label: &str, column: Column, asked: &PageRequest) -> Markup {
    let present = asked.order();
    let is_current = present.column == column;
    let direction =
        if is_current { present.direction.reversed() } else { column.usual_direction() };
    let link = asked.in_order(Order { column, direction }).link();
    html! {
        a class={ "by-" (column.as_str()) } href=(link) aria-current=[is_current.then_some("true")] {
            (label)
            @if is_current {
                @match present.direction {
                    Direction::Ascending => span role="img" aria-label="ascending" { " ↑" },
                    Direction::Descending => span role="img" aria-label="descending" { " ↓" },
                }
            }
        }
    }
}

/// `link` gives the link to the page of a number.
pub(super) fn pager(Paging { number, last }: Paging, link: impl Fn(usize) -> String) -> Markup {
    html! {
        @if last > 1 {
            nav.pager aria-label="Pages" {
                @if number > 1 {
                    a.button href=(link(1)) { "First" }
                    a.button href=(link(number - 1)) rel="prev" { "Previous" }
                } @else {
                    a.button { "First" }
                    a.button { "Previous" }
                }
                span { "Page " (number) " of " (last) }
                @if number < last {
                    a.button href=(link(number + 1)) rel="next" { "Next" }
                    a.button href=(link(last)) { "Last" }
                } @else {
                    a.button { "Next" }
                    a.button { "Last" }
                }
            }
        }
    }
}
