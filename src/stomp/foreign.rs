//! The frames of another broker, to which this one is a client.

use bytes::Bytes;

use super::Translator;
use super::fields::{Field, Fields, has_prefix};
use super::request::ticket;
use super::send::{LONGEST_KEY, has_meaning_on_send, persistence};
use crate::model::{
    Action, Destination, Message, ORIGIN_HEADER, Persistence, Step, Ticket, Timestamp, Verdict, clip,
};

/// How the names start of headers that have done their work, which a MESSAGE may still have.
const SPENT: [&str; 5] = ["AMQ_SCHEDULE", "_AMQ_SCHED_", "x-delay", "schedule-id", "schedule-timezone"];
const OF_THE_FRAME: [&str; 3] = ["destination", "transaction", "receipt"];

/// A RECEIPT whose id is a delivery's `ack` value acknowledges that delivery.
pub fn confirmed_by(mut receipt: Fields) -> Action {
    let ticket = receipt.exact("receipt-id").and_then(|field| ticket(field.value, None));
    Action::Step(Step::Settle(ticket.unwrap_or(Ticket::Unknown), Verdict::Ack), None)
}

/// Of an ERROR, fit for the log.
pub fn reason_of(mut error: Fields) -> String {
    let text = error.exact("message").map_or("no reason", |field| field.value);
    format!("the other broker says: {}", clip(text, 1000).replace(char::is_control, " "))
}

impl Translator {
    /// Reads a MESSAGE as if it were a SEND. It is never refused, since it would only come again:
    /// if one of the headers that this broker acts on is unusable, it goes without them.
    pub fn foreign_message(
        &self,
        to: Destination,
        id: &str,
        fields: Fields,
        body: Bytes,
        now: Timestamp,
    ) -> Message {
        let is_kept = |Field { name, value }: &Field| {
            let is_temporary = name.eq_ignore_ascii_case("reply-to") && value.contains("temp-");
            let is_temporary = is_temporary
                && Destination::parse(value, Some(self.connection)).is_ok_and(|it| it.owner.is_some());
            !(is_temporary
                || OF_THE_FRAME.contains(name)
                || SPENT.iter().any(|start| has_prefix(name, start)))
        };
        let mut kept: Fields = fields.iter().filter(is_kept).collect();
        let plain = Message {
            sized: kept.exact("content-length").is_some(),
            persistence: persistence(&mut kept).unwrap_or(Persistence::Implied),
            body,
            ..Message::new(to, now)
        };
        let inert: Fields = kept.iter().filter(|field| !has_meaning_on_send(field.name)).collect();
        let mut message = plain.clone();
        if self.describe(&mut message, kept).is_err() {
            message = plain;
            inert.pass_through(&mut message.headers);
        }
        if let Some(job) = fields.peek("scheduledJobId") {
            message.headers.push(job.name, job.value);
        }
        // With the time, since another store gives out the same ids.
        let key = format!("{id} {}", fields.peek("timestamp").map_or("", |field| field.value));
        // One message can make several dead letters, or reach a queue by several ways, under its one id.
        let is_unique = key.len() <= LONGEST_KEY && fields.peek(ORIGIN_HEADER).is_none();
        message.duplicate_id = message.duplicate_id.or(is_unique.then(|| key.into()));
        message
    }
}
