//! What a request asks to see, and the queries of the links that ask for something near it.

use super::order::{Column, Direction, Order};
use crate::problem::Refusal;
use axum::extract::Query;
use axum::http::{HeaderMap, StatusCode, header, request::Parts};

const PAGE: usize = 100;
const MAX_PAGE: usize = 1000;
/// Every word of a search is tried on every row.
const MAX_WORDS: usize = 32;
/// A page repeats a folder's name in each of its links.
const MAX_NAME: usize = 1024;

#[derive(Clone, serde::Deserialize)]
#[serde(default)]
pub(super) struct PageRequest {
    /// Programs page by hash, and people by number.
    pub after: Option<String>,
    pub page: usize,
    pub limit: usize,
    pub q: String,
    pub sort: Column,
    pub order: Option<Direction>,
    /// The page of a feed's history.
    pub history: usize,
    /// What to call a directory, if not by the name that the source has for it.
    pub name: Option<String>,
}

impl Default for PageRequest {
    fn default() -> Self {
        Self {
            after: None,
            page: 1,
            limit: PAGE,
            q: String::new(),
            sort: Column::Name,
            order: None,
            history: 1,
            name: None,
        }
    }
}

impl PageRequest {
    pub fn of(request: &Parts) -> Result<Self, Refusal> {
        let malformed = |detail: String| Refusal::new(StatusCode::BAD_REQUEST, detail);
        let asked = match Query::<Self>::try_from_uri(&request.uri) {
            Ok(Query(asked)) if (1..=MAX_PAGE).contains(&asked.limit) => asked,
            _ => {
                return Err(malformed(format!(
                    "a page is ?after=HASH&limit=N or ?page=NUMBER&limit=N, with N from 1 to \
                     {MAX_PAGE}; sort is name, size or time, and order is asc or desc"
                )));
            }
        };
        if asked.q.split_whitespace().count() > MAX_WORDS {
            return Err(malformed(format!("a search has at most {MAX_WORDS} words")));
        }
        if asked.name.as_ref().is_some_and(|name| name.len() > MAX_NAME) {
            return Err(malformed(format!("a name has at most {MAX_NAME} bytes")));
        }
        Ok(asked)
    }

    pub fn is_search(&self) -> bool {
        !self.q.trim().is_empty()
    }

    pub fn order(&self) -> Order {
        Order { column: self.sort, direction: self.order.unwrap_or(self.sort.usual_direction()) }
    }

    /// The first page of the same rows in another order.
    pub fn in_order(&self, order: Order) -> Self {
        Self { sort: order.column, order: Some(order.direction), page: 1, ..self.clone() }
    }

    /// The first page of all rows, in the same order.
    pub fn without_search(&self) -> Self {
        Self { q: String::new(), page: 1, ..self.clone() }
    }

    /// The parameters that differ from their defaults.
    pub fn parameters(&self) -> Vec<(&'static str, String)> {
        let mut parameters = Vec::new();
        if let Some(name) = &self.name {
            parameters.push(("name", name.clone()));
        }
        if self.is_search() {
            parameters.push(("q", self.q.clone()));
        }
        let Order { column, direction } = self.order();
        if column != Column::Name {
            parameters.push(("sort", column.as_str().into()));
        }
        if direction != column.usual_direction() {
            parameters.push(("order", direction.as_str().into()));
        }
        if self.limit != PAGE {
            parameters.push(("limit", self.limit.to_string()));
        }
        if self.page != 1 {
            parameters.push(("page", self.page.to_string()));
        }
        if self.history != 1 {
            parameters.push(("history", self.history.to_string()));
        }
        parameters
    }

    /// The link to this, from a page with the same path.
    pub fn link(&self) -> String {
        let query = query(&self.parameters());
        if query.is_empty() { "?".into() } else { query }
    }
}

/// A URL's query with its `?`, or nothing.
pub(super) fn query(parameters: &[(&str, String)]) -> String {
    if parameters.is_empty() {
        return String::new();
    }
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!("?{}", query.extend_pairs(parameters).finish())
}

/// Whether a person is looking. Java's client asks for HTML too, in words of its own.
pub(crate) fn is_browser(headers: &HeaderMap) -> bool {
    accepts(headers, "text/html") && !accepts(headers, "*; q=.2")
}

pub(super) fn wants_json(headers: &HeaderMap) -> bool {
    accepts(headers, "application/json") && !accepts(headers, "text/html")
}

fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    let types = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    types.is_some_and(|types| types.contains(media_type))
}
