//! Decodes and checks a message that has come over a link.

use bytes::Bytes;

use crate::model::{DeadLetterQueue, Destination, JobId, Message, Redelivery, Timestamp};
use crate::store::decode_message;

/// Decodes a forwarded message, and refuses one that no client could have sent, since the broker relies on
/// the checks that a SEND passes.
pub fn read_message(record: Bytes) -> Result<Message, String> {
    let message = decode_message(record).ok_or("it is no message")?;
    let Message { destination, timestamp, expires, headers, group, last_value, redelivery, .. } = &message;
    let is_name = |text: &str, longest| (1..=longest).contains(&text.len()) && !text.contains('\0');
    let name = &*destination.name;
    let checks = [
        ("destination", is_name(name, Destination::MAX_NAME_BYTES) && name == name.trim_end()),
        // The broker makes queues that no SEND could name, for virtual topics and dead letters.
        ("destination", destination.is_stored_queue() || destination.check_target().is_ok()),
        ("time", expires.unwrap_or(*timestamp).max(*timestamp) <= Timestamp::MAX),
        ("priority", message.priority <= 9),
        ("list of headers", headers.is_whole()),
        ("group", group.as_deref().is_none_or(|group| !group.contains('\0'))),
        ("last-value name", last_value.as_deref().is_none_or(|name| is_name(name, JobId::MAX_BYTES))),
        ("redelivery setting", redelivery.as_deref().is_none_or(could_be_sent)),
    ];
    match checks.into_iter().find(|(_, holds)| !holds) {
        Some((what, _)) => Err(format!("its message has a {what} that no SEND could give")),
        None => Ok(Message { sender: None, also_to: None, ..message }),
    }
}

fn could_be_sent(settings: &Redelivery) -> bool {
    let is_queue =
        |name: &str| !name.contains('\0') && DeadLetterQueue::parse(&format!("/queue/{name}")).is_ok();
    settings.multiplier.is_none_or(|value| Redelivery::parse_multiplier(&value.to_string()).is_ok())
        && settings.jitter.is_none_or(|value| Redelivery::parse_jitter(&value.to_string()).is_ok())
        && settings.dead_letter.as_ref().is_none_or(|queue| is_queue(&queue.0))
}
