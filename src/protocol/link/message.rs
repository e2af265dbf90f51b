//! Decodes and checks a message that has come over a link.

use bytes::Bytes;

use crate::model::Message;
use crate::store::{decode_message, validate_message};

/// Decodes a forwarded message, and refuses one that no client could have sent, since the broker relies on
/// the checks that a SEND passes.
pub fn read_message(record: Bytes) -> Result<Message, String> {
    let message =
        Message { sender: None, also_to: None, ..decode_message(record).ok_or("it is no message")? };
    validate_message(&message).map_err(|error| format!("its message's {error}"))?;
    // The broker makes queues that no SEND could name, for virtual topics and dead letters.
    if !message.destination.is_stored_queue() {
        message.destination.check_target().map_err(|error| format!("its message's destination {error}"))?;
    }
    Ok(message)
}
