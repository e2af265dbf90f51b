//! The frames of a link, which are the same in both directions.
//!
//! | Frame | Body |
//! |---|---|
//! | SEND to `message` | The message as the store encodes it |
//! | RECEIPT | None. It confirms that message and all before it |
//! | SEND to `signal` | A [`Signal`] as JSON |

use bytes::Bytes;

use super::dialect::Dialect;
use super::output::Output;
use crate::model::{
    Action, DeadLetterQueue, Delivery, Destination, JobId, Message, Redelivery, Reply, Request, RequestError,
    RequestResult, Signal, Timestamp,
};
use crate::protocol::stomp::{
    Codec, Command, FRAME_END, Fields, HeadWriter, confirmed_by, error_frame, reason_of, write_receipt,
};
use crate::store::{decode_message, put_message_head};

/// A frame may be this much larger than `limits.body`, for a message's headers or an advert.
pub const OVERHEAD: usize = 16 << 20;

#[derive(Default)]
pub struct LinkDialect {
    /// What either end has said in an ERROR.
    pub failure: Option<String>,
}

impl Dialect for LinkDialect {
    /// It carries what many clients have sent.
    const WINDOW: usize = 4 << 20;

    fn read(&mut self, command: Command, mut fields: Fields, body: Bytes, _: Timestamp) -> Request {
        let receipt = fields.exact("receipt").map(|field| field.value.into());
        let action = match (command, fields.exact("destination").map(|field| field.value)) {
            (Command::Send, Some("message")) => {
                read_message(body).map(|message| Action::Forwarded(message.into()))
            }
            (Command::Send, Some("signal")) => serde_json::from_slice::<Box<Signal>>(&body)
                .map(Action::Signal)
                .map_err(|error| error.to_string()),
            (Command::Receipt, _) => Ok(confirmed_by(fields)),
            (Command::Error, _) => {
                self.failure = Some(reason_of(fields));
                Ok(Action::Hangup)
            }
            _ => Err(format!("this {} means nothing there", command.name())),
        };
        let refuse = |problem| {
            let advice = "Only a stompede can open a link.";
            Action::Refuse(RequestError::new(
                format_args!("a frame on a link is unreadable: {problem}"),
                advice,
            ))
        };
        Request { action: action.unwrap_or_else(refuse), receipt }
    }

    fn write(&mut self, replies: &[Reply], codec: &Codec, output: &mut Output) {
        let last_message = replies.iter().rposition(|reply| matches!(reply, Reply::Message(_)));
        let mut prefix = Vec::new();
        for (index, reply) in replies.iter().enumerate() {
            prefix.clear();
            match reply {
                Reply::Message(delivery) => {
                    let start = output.end();
                    put_message_head(&delivery.message, &mut prefix);
                    let confirming = (last_message == Some(index)).then_some(delivery);
                    write_send("message", confirming, &prefix, &delivery.message.body, codec, output);
                    output.end_message(start);
                }
                Reply::Signal(signal) => {
                    serde_json::to_writer(&mut prefix, signal).expect("it is plain data");
                    write_send("signal", None, &prefix, &Bytes::new(), codec, output);
                }
                Reply::Receipt(id, _) => {
                    write_receipt(id, &RequestResult::Done, codec.version(), output.buffer())
                }
                Reply::Error(error, _) => {
                    self.failure = Some(error.message.to_string());
                    codec.write(&error_frame(error, None), output.buffer());
                }
                Reply::Processed(_) | Reply::Close => {}
            }
        }
    }
}

fn read_message(record: Bytes) -> Result<Message, String> {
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

fn write_send(
    kind: &str,
    confirming: Option<&Delivery>,
    prefix: &[u8],
    body: &Bytes,
    codec: &Codec,
    output: &mut Output,
) {
    let mut head = HeadWriter::new(output.buffer(), Command::Send, codec.version());
    head.raw("destination:").raw(kind).end_line();
    head.raw("content-length:").number((prefix.len() + body.len()) as u64).end_line();
    if let Some(delivery) = confirming {
        head.raw("receipt:").delivery_ref(delivery).end_line();
    }
    head.end_line();
    output.buffer().extend_from_slice(prefix);
    output.push_body(body);
    output.buffer().extend_from_slice(FRAME_END);
}
