//! Browsing, sending, deleting, moving and replaying messages.

use std::collections::BTreeMap;

use axum::Json;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Content, DEFAULT_BODY_BYTES, queue_ref, report, selector};
use crate::model::{
    CAUSE_HEADER, Choice, Destination, Disposal, Disposed, MessageId, ORIGIN_HEADER, Order, Outcome, Peek,
    Peeked, Place, Protocol, Refusal, Report, Serial,
};
use crate::stomp::{Command, Frame};
use crate::web::failure::{Params, Payload, Problem};
use crate::web::form::{Parameters, check_body};
use crate::web::visit::Visitor;
use crate::web::{App, Failure};

const LARGEST_PAGE: usize = 1000;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(browse, send))
        .routes(routes!(dead_letters))
        .routes(routes!(delete))
        .routes(routes!(move_to))
        .routes(routes!(replay))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Browsing {
    /// `/queue/NAME` or `/subscription/ID`.
    queue: String,
    selector: Option<String>,
    /// Only dead letters from this destination.
    origin: Option<String>,
    /// Only dead letters with this cause.
    cause: Option<String>,
    /// Only messages that wait for another attempt.
    #[serde(default)]
    retries: bool,
    /// The `next` of the last page, or a message's `position`.
    from: Option<String>,
    /// By default 50, and at most 1,000.
    limit: Option<usize>,
    /// How much of each body to show. By default 1,024.
    body_bytes: Option<usize>,
}

impl Browsing {
    async fn peek(self, visitor: &Visitor, limit: usize) -> Result<(Vec<Peeked>, Option<String>), Refusal> {
        let place = |text: &str| {
            Place::parse(text).ok_or_else(|| {
                Refusal::header("from", text, "is not a position", "Give the next of the last page.")
            })
        };
        let peek = Peek {
            queue: queue_ref(&self.queue)?,
            choice: Choice {
                ids: None,
                selector: selector(self.selector.as_deref().filter(|text| !text.trim().is_empty()))?,
                origin: self.origin,
                cause: self.cause,
            },
            only_retries: self.retries,
            from: self.from.as_deref().map(place).transpose()?,
            limit,
        };
        Ok(
            report!(visitor.order(Order::Peek(peek)).await?, Report::Messages(found, next) => (found, next.map(|place| place.to_string()))),
        )
    }
}

#[derive(Serialize, ToSchema)]
struct MessagePage {
    items: Vec<MessageView>,
    /// Where to go on. One request reads at most 16 MiB, so a page may be short and not be the last.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct MessageView {
    id: String,
    /// Names this one copy to delete, move and replay, and is quicker than its id.
    key: String,
    position: String,
    /// When it entered the queue.
    entered: u64,
    /// The attempts that have failed.
    failures: u32,
    /// When it is to be retried.
    due: Option<u64>,
    dead_letter: bool,
    #[serde(flatten)]
    content: Content,
}

/// Browse a queue
///
/// Retries come first, by due time, and then the rest in the order of delivery. Stored messages that are out with a consumer are among them.
#[utoipa::path(get, path = "/messages", tag = "messages", params(Browsing), responses((status = OK, body = MessagePage), (status = "4XX", body = Problem)))]
async fn browse(visitor: Visitor, Params(request): Params<Browsing>) -> Result<Json<MessagePage>, Failure> {
    let (limit, body_bytes) = (
        request.limit.unwrap_or(50).clamp(1, LARGEST_PAGE),
        request.body_bytes.unwrap_or(DEFAULT_BODY_BYTES),
    );
    let (found, next) = request.peek(&visitor, limit).await?;
    let items = found.iter().map(|Peeked { place, seq, message, failures }| MessageView {
        id: message.id.0.to_string(),
        key: format!("{}@{seq}", message.id.0),
        position: place.to_string(),
        entered: message.entered.millis(),
        failures: *failures,
        due: if let Place::Retry(key) = place { Some(key.due.millis()) } else { None },
        dead_letter: message.dead_letter,
        content: Content::of(message, body_bytes),
    });
    Ok(Json(MessagePage { items: items.collect(), next }))
}

#[derive(Serialize, ToSchema)]
struct GroupPage {
    /// Largest first.
    items: Vec<Group>,
    /// Where to go on. The counts of the pages add up.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Group {
    origin: String,
    cause: String,
    count: u64,
    /// When the last of them entered the queue.
    newest: u64,
}

/// Count a queue's dead letters by origin and cause
#[utoipa::path(get, path = "/dead-letters", tag = "messages", params(Browsing), responses((status = OK, body = GroupPage), (status = "4XX", body = Problem)))]
async fn dead_letters(
    visitor: Visitor,
    Params(request): Params<Browsing>,
) -> Result<Json<GroupPage>, Failure> {
    let (found, next) = request.peek(&visitor, usize::MAX).await?;
    let mut groups: BTreeMap<_, (u64, u64)> = BTreeMap::new();
    for letter in found.iter().map(|peeked| &peeked.message).filter(|message| message.dead_letter) {
        let (count, newest) = groups
            .entry([ORIGIN_HEADER, CAUSE_HEADER].map(|name| letter.headers.get(name).unwrap_or_default()))
            .or_default();
        (*count, *newest) = (*count + 1, letter.entered.millis().max(*newest));
    }
    let groups = groups.into_iter().map(|([origin, cause], (count, newest))| Group {
        origin: origin.into(),
        cause: cause.into(),
        count,
        newest,
    });
    let mut items: Vec<_> = groups.collect();
    items.sort_by_key(|group| std::cmp::Reverse(group.count));
    Ok(Json(GroupPage { items, next }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewMessage {
    /// As in STOMP, such as `/queue/orders`.
    destination: String,
    /// Those of a SEND.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    body: String,
    /// The body is in base64.
    #[serde(default)]
    base64: bool,
}

#[derive(Serialize, ToSchema)]
struct Sent {
    /// Null for a job or a duplicate.
    id: Option<String>,
    job_id: Option<String>,
}

/// Send a message
#[utoipa::path(post, path = "/messages", operation_id = "send_as_admin", tag = "messages", responses((status = OK, body = Sent), (status = "4XX", body = Problem)))]
async fn send(visitor: Visitor, Payload(message): Payload<NewMessage>) -> Result<Json<Sent>, Failure> {
    visitor.act("send a message", &message.destination, Order::Permit).await?;
    let (limits, mut headers) = (visitor.app.context.limits, Parameters::default());
    let body = match message.base64 {
        true => BASE64_STANDARD.decode(&message.body).map_err(|error| {
            Refusal::new(format_args!("the body is not base64: {error}"), "Leave out base64 to send text.")
        })?,
        false => message.body.into_bytes(),
    };
    check_body(body.len(), limits)?;
    let own = [("destination".into(), message.destination)]
        .into_iter()
        .chain(message.base64.then(|| ("content-length".into(), body.len().to_string())));
    own.chain(message.headers)
        .try_for_each(|(name, value)| headers.push(name.into_bytes(), value.into_bytes(), limits))?;
    let mut frame = Frame { body: body.into(), ..Frame::new(Command::Send) };
    headers.add_to(&mut frame.headers);
    let mut visit = visitor.visit(Protocol::Internal, None);
    Ok(Json(match visit.request(visit.translate(frame)).await? {
        Outcome::Sent(id) => Sent { id: Some(id.0.to_string()), job_id: None },
        Outcome::Scheduled(job) => Sent { id: None, job_id: Some(job.0.to_string()) },
        _ => Sent { id: None, job_id: None },
    }))
}

/// The waiting messages that match all that is given. Those that are out with a consumer are never chosen.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Selection {
    /// `/queue/NAME` or `/subscription/ID`.
    queue: String,
    /// Each is a message's `id` or `key`.
    ids: Option<Vec<String>>,
    selector: Option<String>,
    origin: Option<String>,
    cause: Option<String>,
    /// Needed if nothing else is given, so that a slip cannot empty a queue.
    #[serde(default)]
    all: bool,
    /// Only for a move: the queue to move them to.
    to: Option<String>,
}

impl Selection {
    async fn dispose(
        self,
        visitor: &Visitor,
        action: &str,
        disposal: Disposal,
    ) -> Result<Json<Disposed>, Failure> {
        let id = |text: &String| {
            let (id, seq) = text.split_once('@').map_or((text.as_str(), None), |(id, seq)| (id, Some(seq)));
            let parsed = Serial::parse(id).map(MessageId).zip(seq.map(str::parse).transpose().ok());
            parsed.ok_or_else(|| {
                Refusal::header("id", text, "is no message's id or key", "Give one that browsing shows.")
            })
        };
        let choice = Choice {
            ids: self.ids.as_ref().map(|ids| ids.iter().map(id).collect()).transpose()?,
            selector: selector(self.selector.as_deref())?,
            origin: self.origin.clone(),
            cause: self.cause.clone(),
        };
        if choice == Choice::default() && !self.all {
            return Err(Refusal::new(
                "the request does not say which messages",
                "Give ids, a selector, an origin or a cause, or \"all\": true.",
            )
            .into());
        }
        if self.to.is_some() && !matches!(disposal, Disposal::MoveTo(_)) {
            return Err(
                Refusal::new("only a move takes \"to\"", "Leave it out, or post to messages/move.").into()
            );
        }
        let order = Order::Dispose(queue_ref(&self.queue)?, choice, disposal);
        Ok(report!(visitor.act(action, &self, order).await?, Report::Disposed(tally) => Json(tally)))
    }
}

/// Delete messages, or with `all` purge a queue
#[utoipa::path(post, path = "/messages/delete", tag = "messages", responses((status = OK, body = Disposed), (status = "4XX", body = Problem)))]
async fn delete(visitor: Visitor, Payload(selection): Payload<Selection>) -> Result<Json<Disposed>, Failure> {
    selection.dispose(&visitor, "delete messages", Disposal::Delete).await
}

/// Move messages to the end of a queue
///
/// Each move is atomic. Routes and limits do not apply, and attempts count from zero again.
#[utoipa::path(post, path = "/messages/move", tag = "messages", responses((status = OK, body = Disposed), (status = "4XX", body = Problem)))]
async fn move_to(
    visitor: Visitor,
    Payload(selection): Payload<Selection>,
) -> Result<Json<Disposed>, Failure> {
    let text = selection.to.as_deref().unwrap_or_default();
    let is_fit = |target: &Destination| {
        target.is_stored_queue() && target.check_target().is_ok() && !target.name.contains([',', '?', '\0'])
    };
    let target = Destination::parse(text, None).ok().filter(is_fit);
    let target = target
        .ok_or_else(|| Refusal::header("to", text, "is not a single lasting queue", "Give /queue/NAME."))?;
    selection.dispose(&visitor, "move messages", Disposal::MoveTo(target)).await
}

/// Move dead letters back to the queue or durable subscription where they failed
///
/// Each move is atomic.
#[utoipa::path(post, path = "/messages/replay", tag = "messages", responses((status = OK, body = Disposed), (status = "4XX", body = Problem)))]
async fn replay(visitor: Visitor, Payload(selection): Payload<Selection>) -> Result<Json<Disposed>, Failure> {
    selection.dispose(&visitor, "replay dead letters", Disposal::Replay).await
}
