//! The admin API: its routes, and what its handlers share.

mod backup;
mod jobs;
mod lists;
mod messages;
mod selections;

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use tracing::info;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;

pub use self::lists::Resources;
use super::App;
use super::client::HttpClient;
use crate::model::{
    AdminRequest, Destination, Kind, Message, Origin, QueueId, QueueRef, RequestError, RequestResult, Serial,
    Timestamp, check_prefix,
};
use crate::protocol::describe;
use crate::selector::Selector;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .merge(lists::routes())
        .merge(messages::routes())
        .merge(selections::routes())
        .merge(jobs::routes())
        .merge(backup::routes())
}

/// Takes the report out of an admin request's result. The broker always answers with the kind that was
/// asked for.
macro_rules! report {
    ($outcome:expr, $pattern:pat => $value:expr) => {
        match $outcome {
            $crate::model::RequestResult::Report(report) => match *report {
                $pattern => $value,
                _ => unreachable!("a report is of the kind that was ordered"),
            },
            _ => unreachable!("it was an order for a report"),
        }
    };
}
pub(super) use report;

impl HttpClient {
    /// Logs and sends an admin request that changes something. It is logged first, since a part of it may
    /// take effect even if the client then leaves.
    async fn act(
        &self,
        action: &str,
        request: &impl Serialize,
        admin: AdminRequest,
    ) -> Result<RequestResult, RequestError> {
        let user = self.peer.user.as_deref();
        info!(user, action, request = %printable_json(request), "admin action");
        self.admin(admin)
            .await
            .inspect_err(|error| info!(user, action, reason = &*error.message, "refused an admin action"))
    }
}

/// Serialises a value for the log. It also escapes the control characters above U+001F, which JSON leaves
/// as they are and a terminal would obey.
fn printable_json(value: &impl Serialize) -> String {
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    serde_json::json!(value).to_string().chars().map(escape).collect()
}

/// Reads the `queue` of a request.
fn queue_ref(text: &str) -> Result<QueueRef, RequestError> {
    let refuse = |problem: &dyn std::fmt::Display| {
        RequestError::header(
            "queue",
            text,
            problem,
            "Give /queue/NAME, or the /subscription/ID that the list shows.",
        )
    };
    if let Some(id) = text.strip_prefix("/subscription/") {
        return Serial::parse(id)
            .map(|id| QueueRef::Subscription(QueueId(id)))
            .ok_or_else(|| refuse(&"is no subscription's id"));
    }
    check_prefix("queue", text)?;
    match Destination::parse(text, None).map_err(|problem| refuse(&problem))? {
        name if name.kind == Kind::Queue => Ok(QueueRef::Name(name)),
        _ => Err(QueueRef::refuse_topic(text)),
    }
}

/// Reads the `as_of` of a request with `parse`.
fn as_of<T>(text: Option<&str>, parse: fn(&str) -> Option<T>) -> Result<Option<T>, RequestError> {
    let refuse = |text| {
        RequestError::header(
            "as_of",
            text,
            "is not from a dry run",
            "Give the as_of that the same request answers with dry_run.",
        )
    };
    text.map(|text| parse(text).ok_or_else(|| refuse(text))).transpose()
}

fn selector(text: Option<&str>) -> Result<Option<std::sync::Arc<Selector>>, RequestError> {
    let parse = |text| {
        Selector::parse(text).map(Into::into).map_err(|error| {
            RequestError::header("selector", text, error, "Write a condition such as: colour = 'red'")
        })
    };
    text.map(parse).transpose()
}

fn instant(name: &str, text: &str) -> Result<Timestamp, RequestError> {
    let advice = "Give a date, a time and an offset, such as 2030-01-31T09:00:00Z, or epoch milliseconds.";
    Timestamp::parse(text).map_err(|problem| RequestError::header(name, text, problem, advice))
}

const DEFAULT_BODY_BYTES: usize = 1024;

/// What a message and a job have in common. Times are epoch milliseconds.
#[derive(Serialize, ToSchema)]
struct Content {
    destination: String,
    timestamp: u64,
    expires: Option<u64>,
    priority: u8,
    persistent: bool,
    headers: BTreeMap<String, String>,
    /// The size of the whole body.
    body_bytes: usize,
    /// The start of the body, up to the `body_bytes` of the request.
    body: String,
    /// `text`, or `base64` if the body is not UTF-8.
    encoding: &'static str,
}

impl Content {
    /// Describes a message, with the first `body_bytes` of its body.
    async fn of(message: &Message, body_bytes: usize, client: &HttpClient) -> Result<Self, RequestError> {
        let (headers, content) = (message.properties.as_text(), &message.body.content);
        let start = client.app.context.engine.bodies.read_start(content, body_bytes).await;
        let start = start.map_err(|error| describe(&error))?;
        let (body, encoding) = match content.is_utf8() {
            // The start may end within a character, which is left out.
            true => (start.utf8_chunks().next().map_or("", |chunk| chunk.valid()).into(), "text"),
            false => (BASE64_STANDARD.encode(&start), "base64"),
        };
        Ok(Self {
            destination: crate::model::join(message.destinations()),
            timestamp: message.timestamp.millis(),
            expires: message.expires.map(Timestamp::millis),
            priority: message.priority,
            persistent: message.is_persistent(),
            headers: headers.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            body_bytes: content.len(),
            body,
            encoding,
        })
    }
}

fn origin(text: Option<&str>, is_exact: bool) -> Result<Option<Origin>, RequestError> {
    text.map(|text| if is_exact { Ok(Origin::exact(text)) } else { Origin::parse(text) }).transpose()
}
