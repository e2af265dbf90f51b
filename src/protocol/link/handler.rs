//! Reads and writes the frames of a link.

use bytes::Bytes;

use super::message::read_message;
use crate::model::{Action, Delivery, Reply, Request, RequestError, RequestResult, Signal, Timestamp};
use crate::protocol::options::Fields;
use crate::protocol::stomp::{
    Codec, Command, FRAME_END, FrameHandler, HeadWriter, Receipts, confirmed_by, error_frame, reason_of,
    write_receipt,
};
use crate::protocol::{Output, describe};
use crate::store::put_message_head;

/// The frame handler for either end of a link.
#[derive(Default)]
pub struct LinkHandler {
    /// The reason in the last ERROR that either end has sent.
    pub failure: Option<String>,
    receipts: Receipts,
}

impl FrameHandler for LinkHandler {
    /// A link has a larger window than a client, since it carries what many clients have sent.
    fn window(&self) -> usize {
        4 << 20
    }

    /// A frame's body also holds a message's headers, or a whole signal.
    fn extra_body_bytes(&self) -> usize {
        16 << 20
    }

    fn read(&mut self, command: Command, mut fields: Fields, body: Bytes, _: Timestamp) -> Request {
        let id = fields.exact("receipt").map(|field| self.receipts.add(field.value));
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
        Request::new(action.unwrap_or_else(refuse), id)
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
                    write_send("message", confirming, &prefix, &delivery.message.body.bytes, codec, output);
                    output.end_message(start);
                }
                Reply::Signal(signal) => {
                    serde_json::to_writer(&mut prefix, signal).expect("it is plain data");
                    write_send("signal", None, &prefix, &Bytes::new(), codec, output);
                }
                Reply::Result(id, _) => {
                    let id = &self.receipts.take(*id).unwrap_or_default();
                    write_receipt(id, &RequestResult::Done, codec.version(), output.buffer())
                }
                Reply::Error(_, error) => {
                    let error = &describe(error);
                    self.failure = Some(error.message.to_string());
                    codec.write(&error_frame(error, None), output.buffer());
                }
                Reply::Processed(_) | Reply::Close => {}
            }
        }
    }
}

/// Appends a SEND to `kind` whose body is `prefix` and then `body`. With `confirming`, it asks for a receipt
/// that acknowledges that delivery.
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
