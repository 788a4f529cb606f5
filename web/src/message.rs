//! What passes between the gateway and its script. `core/messages.ts` is the
//! other side.

use crate::cause::Outage;
use crate::report::{Report, Stop};
use baostream_protocol::Problem;
use baostream_protocol::fetch::Action;
use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use std::collections::BTreeMap;

/// Headers, by their lower-case names.
pub type Headers = BTreeMap<String, String>;

/// Names a request to a mirror: its session, and its number there.
pub type Upstream = (u64, u64);

/// Something that has happened.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Command {
    /// A page makes a request. The payload is its body.
    Request(Request),
    /// The page wants the next part of this response.
    Pull(u64),
    /// The page has dropped this request.
    Cancel(u64),
    /// A mirror has sent a status, the URL that redirects led to, and headers.
    Head(Upstream, u16, Option<String>, Headers),
    /// A mirror has sent the payload.
    Body(Upstream),
    /// A mirror's body is complete.
    End(Upstream),
    /// A request to a mirror has failed.
    Failed(Upstream, Outage),
    /// The time of the last [`Effect::Wake`] has come.
    Tick,
}

/// A page's request.
#[derive(Debug, Deserialize)]
pub struct Request {
    pub id: u64,
    pub method: String,
    pub path: String,
    /// What the page will do with the response, as the Fetch standard names it.
    pub destination: String,
    pub headers: Headers,
    /// Whether its body is to wait for bytes that cannot be had, and not to break.
    #[serde(default)]
    pub waits: bool,
}

/// Something for the script to do.
#[derive(Debug, Serialize)]
#[serde(tag = "do", rename_all = "camelCase")]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Effect {
    /// Answer a page's request with `body`, or with a stream if that `follows`.
    Respond { id: u64, status: u16, headers: Headers, body: Payload, follows: bool },
    /// Answer a pull with verified bytes.
    Chunk { id: u64, bytes: Payload, last: bool },
    /// Answer a pull with an error.
    Break { id: u64, failure: Stop },
    /// Make a request with this `Range` header, past the HTTP cache if it is `fresh`.
    Send {
        upstream: Upstream,
        method: &'static str,
        url: String,
        range: Option<String>,
        fresh: bool,
    },
    /// Read the next part of a mirror's body.
    Read { upstream: Upstream },
    /// Drop a request to a mirror.
    Close { upstream: Upstream },
    /// Tell the page that has opened the address with this `key` and `nonce`.
    Report { key: String, nonce: String, report: Report },
    /// Send a [`Command::Tick`] within this time.
    Wake { ms: u64 },
}

impl Effect {
    /// What the script must do for an action of this session, if that is about a request.
    pub(crate) fn of_action(session: u64, action: &Action) -> Option<Self> {
        Some(match action {
            Action::Send(request) => Self::Send {
                upstream: (session, request.id.0),
                method: request.method,
                url: request.url.to_string(),
                range: request.range_header(),
                fresh: request.fresh,
            },
            Action::Read(id) => Self::Read { upstream: (session, id.0) },
            Action::Close(id) => Self::Close { upstream: (session, id.0) },
            _ => return None,
        })
    }

    /// A response with the headers that all have. Whatever its bytes are, the
    /// browser will not take them for script, nor give them the site's origin.
    pub(crate) fn respond(
        id: u64,
        status: u16,
        mut headers: Headers,
        body: Option<Vec<u8>>,
    ) -> Self {
        let guards = [
            // Without this, Chromium reads a fetch's whole body ahead into the page's memory.
            ("cache-control", "no-store"),
            ("content-security-policy", "sandbox; default-src 'none'"),
            ("x-content-type-options", "nosniff"),
            ("x-baostream", "1"),
        ];
        headers.extend(guards.map(|(name, value)| (name.into(), value.into())));
        let follows = body.is_none();
        Self::Respond {
            id,
            status,
            headers,
            body: Payload(body.unwrap_or_default().into()),
            follows,
        }
    }

    pub(crate) fn json(id: u64, status: u16, media_type: &str, body: &impl Serialize) -> Self {
        let mut headers = Headers::from([("content-type".into(), media_type.into())]);
        headers.extend((status == 405).then(|| ("allow".into(), "GET, HEAD".into())));
        Self::respond(id, status, headers, Some(serde_json::to_vec(body).unwrap_or_default()))
    }

    pub(crate) fn problem(id: u64, problem: &Problem) -> Self {
        Self::json(id, problem.status, Problem::MEDIA_TYPE, problem)
    }

    /// A problem that has the whole `failure` as a further member.
    pub(crate) fn failure(id: u64, failure: &Stop) -> Self {
        let mut problem = json!(Problem::new(502, "Bad Gateway", &failure.message));
        problem["failure"] = json!(failure);
        Self::json(id, 502, Problem::MEDIA_TYPE, &problem)
    }
}

/// Bytes that stay where they are. They serialise as their address and length.
#[derive(Debug)]
pub struct Payload(pub Bytes);

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.0.as_ptr().addr(), self.0.len()).serialize(serializer)
    }
}
