//! The frames of a link, which are the same in both directions.
//!
//! | Frame | Body |
//! |---|---|
//! | SEND to `message` | A line of JSON as in an export, then the message's body |
//! | RECEIPT | None. It confirms that message and all before it |
//! | SEND to `signal` | A [`Signal`] as JSON |

use bytes::Bytes;

use super::dialect::Dialect;
use super::output::Output;
use crate::archive::MessageLine;
use crate::model::{Action, Delivery, Message, Outcome, Refusal, Reply, Request, Signal, Timestamp};
use crate::stomp::{
    Codec, Command, FRAME_END, Fields, HeadWriter, confirmed_by, error_frame, reason_of, write_receipt,
};

/// A frame may be this much larger than `limits.body`, for a message's headers or an advert.
pub const OVERHEAD: usize = 16 << 20;

#[derive(Default)]
pub struct LinkDialect {
    /// What either end has said in an ERROR.
    pub failure: Option<String>,
}

impl Dialect for LinkDialect {
    fn read(&mut self, command: Command, mut fields: Fields, body: Bytes, _: Timestamp) -> Request {
        let receipt = fields.exact("receipt").map(|field| field.value.into());
        let action = match (command, fields.exact("destination").map(|field| field.value)) {
            (Command::Send, Some("message")) => {
                read_message(body).map(|message| Action::Cargo(message.into()))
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
            Action::Refuse(Refusal::new(format_args!("a frame on a link is unreadable: {problem}"), advice))
        };
        Request { action: action.unwrap_or_else(refuse), receipt }
    }

    fn write(&mut self, replies: &[Reply], codec: &Codec, output: &mut Output) {
        let last_message = replies.iter().rposition(|reply| matches!(reply, Reply::Message(_)));
        let mut json = Vec::new();
        for (index, reply) in replies.iter().enumerate() {
            json.clear();
            match reply {
                Reply::Message(delivery) => {
                    let start = output.end();
                    serde_json::to_writer(&mut json, &MessageLine::head_of(&delivery.message))
                        .expect("it is plain data");
                    json.push(b'\n');
                    let confirming = (last_message == Some(index)).then_some(delivery);
                    write_send("message", confirming, &json, &delivery.message.body, codec, output);
                    output.end_message(start);
                }
                Reply::Signal(signal) => {
                    serde_json::to_writer(&mut json, signal).expect("it is plain data");
                    write_send("signal", None, &json, &Bytes::new(), codec, output);
                }
                Reply::Receipt(id, _) => write_receipt(id, &Outcome::Done, codec.version(), output.buffer()),
                Reply::Error(refusal, _) => {
                    self.failure = Some(refusal.message.to_string());
                    codec.write(&error_frame(refusal, None), output.buffer());
                }
                Reply::Credit(_) | Reply::Close => {}
            }
        }
    }
}

fn read_message(body: Bytes) -> Result<Message, String> {
    let end = memchr::memchr(b'\n', &body).ok_or("a message has no head")?;
    let line: MessageLine = serde_json::from_slice(&body[..end]).map_err(|error| error.to_string())?;
    let message = Message { body: body.slice(end + 1..), also_to: None, sender: None, ..line.try_into()? };
    message.destination.check_target().map_err(|problem| format!("{} {problem}", message.destination))?;
    Ok(message)
}

fn write_send(
    kind: &str,
    confirming: Option<&Delivery>,
    json: &[u8],
    body: &Bytes,
    codec: &Codec,
    output: &mut Output,
) {
    let mut head = HeadWriter::new(output.buffer(), Command::Send, codec.version());
    head.raw("destination:").raw(kind).end_line();
    head.raw("content-length:").number((json.len() + body.len()) as u64).end_line();
    if let Some(delivery) = confirming {
        head.raw("receipt:").ticket(delivery).end_line();
    }
    head.end_line();
    output.buffer().extend_from_slice(json);
    output.push_body(body);
    output.buffer().extend_from_slice(FRAME_END);
}
