//! Gathers the rows of one page. All rows are counted, but those that sort after the page are
//! dropped as they come, so the first pages of a long list take little memory.

use super::order::{Order, Ranked};
use super::request::PageRequest;
use super::row::Row;
use super::search::Search;
use std::collections::BinaryHeap;

/// No page lies further down a list than so many rows, or so many bytes of them.
pub(super) const MAX_ROWS: usize = 200_000;
const MAX_BYTES: usize = 96 << 20;

pub(super) struct Rows {
    search: Option<Search>,
    order: Order,
    number: usize,
    limit: usize,
    /// The first rows in the order, up to the end of the page.
    first: BinaryHeap<Ranked>,
    bytes: usize,
    /// How far down the list a page can lie.
    reach: usize,
    total: usize,
    has_times: bool,
    /// Whether some rows were never offered.
    pub is_partial: bool,
}

pub(super) struct Page {
    pub rows: Vec<Row>,
    pub paging: Paging,
    /// How many rows all pages have.
    pub total: usize,
    /// Whether any of them has a time.
    pub has_times: bool,
    pub is_partial: bool,
}

/// Which of how many pages this is. They count from 1.
#[derive(Clone, Copy)]
pub(super) struct Paging {
    pub number: usize,
    pub last: usize,
}

impl Paging {
    /// The page with this number, or the nearest that there is.
    pub fn nearest(number: usize, total: usize, limit: usize) -> Self {
        let last = total.div_ceil(limit).max(1);
        Self { number: number.clamp(1, last), last }
    }

    pub fn rows_before(self, limit: usize) -> usize {
        (self.number - 1) * limit
    }
}

impl Rows {
    pub fn new(asked: &PageRequest) -> Self {
        Self {
            search: Search::new(&asked.q),
            order: asked.order(),
            number: asked.page.max(1),
            limit: asked.limit,
            first: BinaryHeap::new(),
            bytes: 0,
            reach: MAX_ROWS,
            total: 0,
            has_times: false,
            is_partial: false,
        }
    }

    /// A search looks at any depth.
    pub fn is_search(&self) -> bool {
        self.search.is_some()
    }

    /// Adds `row`, unless the search leaves it out.
    pub fn add(&mut self, row: Row) {
        if self.search.as_ref().is_some_and(|search| !search.matches(&row)) {
            return;
        }
        self.total += 1;
        self.has_times |= row.added.time.is_some();
        let ranked = Ranked::new(row, self.order);
        self.bytes += ranked.weight();
        self.first.push(ranked);
        if self.first.len() > self.reach.min(self.number.saturating_mul(self.limit)) {
            self.drop_last();
        }
        while self.bytes > MAX_BYTES {
            self.drop_last();
            // A later row must not take the place of the one that has gone.
            self.reach = self.first.len();
        }
    }

    fn drop_last(&mut self) {
        if let Some(last) = self.first.pop() {
            self.bytes -= last.weight();
        }
    }

    pub fn into_page(self) -> Page {
        let paging = Paging::nearest(self.number, self.total.min(self.reach), self.limit);
        let mut first = self.first.into_vec();
        first.sort_unstable();
        let on_page = first.into_iter().skip(paging.rows_before(self.limit));
        Page {
            rows: on_page.map(|ranked| ranked.row).collect(),
            paging,
            total: self.total,
            has_times: self.has_times,
            is_partial: self.is_partial || self.total > self.reach,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::order::Column;
    use crate::index::row::{Added, Target};
    use baostream_encoding::Hash;

    #[test]
    fn a_list_past_its_reach_is_still_counted_and_starts_with_the_right_rows() {
        let sizes_on = |page| {
            let asked = PageRequest { sort: Column::Size, limit: 2, page, ..Default::default() };
            let mut rows = Rows { reach: 5, ..Rows::new(&asked) };
            for size in [3, 1, 4, 9, 2, 6, 5, 8, 7] {
                let hash = Hash::from_bytes([0; 32]);
                let target = Target::Blob { hash, file_name: String::new() };
                let added = Added::default();
                rows.add(Row { name: "a".into(), target, size: Some(size), added });
                assert!(rows.first.len() <= 2 * page);
            }
            let page = rows.into_page();
            assert_eq!((page.total, page.paging.last, page.is_partial), (9, 3, true));
            Vec::from_iter(page.rows.iter().filter_map(|row| row.size))
        };
        assert_eq!([1, 2, 3, 99].map(sizes_on), [vec![9, 8], vec![7, 6], vec![5], vec![5]]);
    }
}
