//! Turns the frames of a logged-in client into requests.

use std::sync::Arc;

use bytes::Bytes;

use super::fields::{Fields, missing};
use super::frame::Command;
use super::translator::Translator;
use super::values::OptionalField;
use crate::model::{
    Action, DeliveryRef, Headers, MessageId, Nack, Outcome, Request, RequestError, Serial, Step, Timestamp,
    clip,
};

impl Translator {
    /// Turns a frame into a request. A frame that is invalid becomes [`Action::Refuse`].
    pub fn request(&self, command: Command, mut fields: Fields, body: Bytes, now: Timestamp) -> Request {
        let receipt = fields.exact("receipt").map(|field| field.value.into());
        let transaction = |mut fields: Fields| fields.required("transaction").map(|field| field.value.into());
        let action = match command {
            Command::Send => self.send(fields, body, now),
            Command::Subscribe => self.subscribe(fields),
            Command::Unsubscribe => self.unsubscribe(fields),
            Command::Ack => settle(&mut fields, Outcome::Ack),
            Command::Nack => {
                nack(&mut fields).and_then(|nack| settle(&mut fields, Outcome::Nack(Arc::new(nack))))
            }
            Command::Begin => transaction(fields).map(Action::Begin),
            Command::Commit => transaction(fields).map(Action::Commit),
            Command::Abort => transaction(fields).map(Action::Abort),
            Command::Disconnect => Ok(Action::Disconnect),
            Command::Connect | Command::Stomp => {
                Err(RequestError::new("CONNECT came a second time", "Send CONNECT once on each connection."))
            }
            Command::Connected | Command::Message | Command::Receipt | Command::Error => {
                let advice = "Use SEND to send a message.";
                Err(RequestError::header("command", command.name(), "is for the broker to send", advice))
            }
        };
        Request { action: action.unwrap_or_else(Action::Refuse), receipt }
    }
}

/// Reads an ACK or NACK. It takes either kind of id under either name, since clients mix up the versions'
/// rules.
fn settle(fields: &mut Fields, outcome: Outcome) -> Result<Action, RequestError> {
    let ids = [fields.exact("id"), fields.exact("message-id")];
    if ids.iter().all(Option::is_none) {
        return Err(missing("id or message-id"));
    }
    let subscription = fields.exact("subscription").map(|field| field.value);
    let [id, message_id] = ids.map(|field| delivery_ref(field?.value, subscription));
    // A client that repeats the MESSAGE's headers may repeat an `id` of the application's, such as `2027-1`.
    let delivery_ref = if matches!(id, Some(DeliveryRef::Delivery(..))) { id } else { message_id.or(id) };
    let transaction = fields.exact("transaction").map(|field| field.value.into());
    Ok(Action::Step(Step::Settle(delivery_ref.unwrap_or(DeliveryRef::Unknown), outcome), transaction))
}

/// Parses a MESSAGE's `ack` value, or its `message-id`.
pub fn delivery_ref(text: &str, subscription: Option<&str>) -> Option<DeliveryRef> {
    Some(match text.trim().split_once('.') {
        Some((id, tag)) => DeliveryRef::Delivery(MessageId(Serial::parse(id)?), tag.parse().ok()?),
        None => DeliveryRef::Message(MessageId(Serial::parse(text.trim())?), subscription.map(Box::from)),
    })
}

fn nack(fields: &mut Fields) -> Result<Nack, RequestError> {
    // Drop this header, since a MESSAGE can have it, and some clients repeat a MESSAGE's headers.
    fields.option("AMQ_SCHEDULED_ID");
    // Refuse other scheduling headers, since ignoring them would bring the retry early.
    fields.refuse_unknown(&["AMQ_SCHEDULE"]).map_err(|error| RequestError {
        advice: "To set the wait before the retry, give redelivery-delay.".into(),
        ..error
    })?;
    Ok(Nack {
        give_up: fields.option("requeue").flag()? == Some(false),
        // The reason becomes a header line of the broker's own, which stays under 1,024 bytes.
        reason: fields.option("reason").map(|field| clip(field.value, 990).into()),
        redelivery: fields.redelivery(&mut Headers::default())?,
    })
}
