//! The order of a page's rows.

use super::row::{Row, Target};
use super::search::fold;
use std::cmp::Ordering;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Order {
    pub column: Column,
    pub direction: Direction,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Column {
    Name,
    Size,
    Time,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
pub(super) enum Direction {
    #[serde(rename = "asc")]
    Ascending,
    #[serde(rename = "desc")]
    Descending,
}

impl Column {
    /// As a query has it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::Size => "size",
            Self::Time => "time",
        }
    }

    /// People look for the largest and the newest.
    pub fn usual_direction(self) -> Direction {
        match self {
            Self::Name => Direction::Ascending,
            Self::Size | Self::Time => Direction::Descending,
        }
    }
}

impl Direction {
    /// As a query has it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ascending => "asc",
            Self::Descending => "desc",
        }
    }

    pub fn reversed(self) -> Self {
        match self {
            Self::Ascending => Self::Descending,
            Self::Descending => Self::Ascending,
        }
    }

    /// A row that lacks the value comes last in both directions.
    fn compare<T: Ord>(self, a: Option<T>, b: Option<T>) -> Ordering {
        match (a, b, self) {
            (Some(a), Some(b), Self::Ascending) => a.cmp(&b),
            (Some(a), Some(b), Self::Descending) => b.cmp(&a),
            (a, b, _) => a.is_none().cmp(&b.is_none()),
        }
    }
}

/// A row that compares with others as they are to be shown.
pub(super) struct Ranked {
    pub row: Row,
    order: Order,
    name_key: Option<Vec<u8>>,
}

impl Ranked {
    pub fn new(row: Row, order: Order) -> Self {
        let name_key = match row.name.as_str() {
            "" => None,
            name => Some(with_even_numbers(&fold(name))),
        };
        Self { row, order, name_key }
    }

    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.row.text_len() + self.name_key.as_ref().map_or(0, Vec::len)
    }

    /// By name, feeds come first, then folders, then files.
    fn group(&self) -> u8 {
        match self.row.target {
            Target::Feed { .. } => 0,
            Target::Folder { .. } => 1,
            _ => 2,
        }
    }

    fn compare_names(&self, other: &Self, direction: Direction) -> Ordering {
        direction.compare(self.name_key.as_ref(), other.name_key.as_ref())
    }
}

impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        let direction = self.order.direction;
        let by_column = match self.order.column {
            Column::Name => {
                self.group().cmp(&other.group()).then_with(|| self.compare_names(other, direction))
            }
            Column::Size => direction.compare(self.row.size, other.row.size),
            Column::Time => direction.compare(self.row.added.time, other.row.added.time),
        };
        // Ties are broken in full, so that no row moves between pages from one request to the next.
        by_column
            .then_with(|| self.compare_names(other, Direction::Ascending))
            .then_with(|| Direction::Descending.compare(self.row.added.time, other.row.added.time))
            .then_with(|| self.row.name.cmp(&other.row.name))
            .then_with(|| self.row.route().cmp(&other.row.route()))
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ranked {}

/// `name` with zeros before its numbers, so that `part 2` sorts before `part 10`.
fn with_even_numbers(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len());
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let zeros = if run[0].is_ascii_digit() { 10usize.saturating_sub(run.len()) } else { 0 };
        key.extend(std::iter::repeat_n(&b'0', zeros).chain(run));
    }
    key
}
