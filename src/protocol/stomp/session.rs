//! A logged-in STOMP connection: the codec, and a handler that gives the frames their meaning.

use bytes::{Bytes, BytesMut};

use super::codec::Codec;
use super::fields::Fields;
use super::frame::Command;
use super::message::MessageWriter;
use super::reply::{error_frame, write_receipt};
use super::translator::Translator;
use super::write::FRAME_END;
use crate::model::{Reply, Request, RequestError, Timestamp};
use crate::protocol::{DecodeError, Output, Session};

/// Decides what a connection's frames mean. Clients, links and bridges all use STOMP's frames, and each has
/// a handler of its own. A client's is the [`Translator`].
pub trait FrameHandler {
    /// Turns a frame into a request.
    fn read(&mut self, command: Command, fields: Fields, body: Bytes, now: Timestamp) -> Request;

    /// Appends the frames for `replies`, as [`Session::encode`] describes.
    fn write(&mut self, replies: &[Reply], codec: &Codec, output: &mut Output);

    /// Returns the session's [`Session::window`].
    fn window(&self) -> usize {
        512 << 10
    }

    /// Returns by how many bytes a frame's body may exceed `limits.body`.
    fn extra_body_bytes(&self) -> usize {
        0
    }

    /// Returns whether to disconnect after the frames that have been read.
    fn is_done(&self) -> bool {
        false
    }
}

/// The [`Session`] of any connection that uses STOMP's frames.
pub struct StompSession<H> {
    pub codec: Codec,
    pub handler: H,
}

impl<H: FrameHandler> StompSession<H> {
    pub fn new(mut codec: Codec, handler: H) -> Self {
        codec.raise_body_limit(handler.extra_body_bytes());
        Self { codec, handler }
    }
}

impl<H: FrameHandler> Session for StompSession<H> {
    #[inline]
    fn decode(&mut self, input: &mut BytesMut, now: Timestamp) -> Result<Option<Request>, DecodeError> {
        self.codec.decode_with(input, |command, fields, body| self.handler.read(command, fields, body, now))
    }

    fn encode(&mut self, replies: &[Reply], output: &mut Output) {
        self.handler.write(replies, &self.codec, output);
    }

    fn encode_heartbeat(&mut self, output: &mut Output) {
        output.buffer().extend_from_slice(b"\n");
        output.end_frame();
    }

    fn heartbeat_error(&self) -> RequestError {
        let advice = "Send a line feed at the interval that CONNECT promised, or promise a longer one.";
        RequestError::new("no heart-beat came for three times the promised interval", advice)
    }

    fn window(&self) -> usize {
        self.handler.window()
    }

    fn is_done(&self) -> bool {
        self.handler.is_done()
    }
}

impl FrameHandler for Translator {
    #[inline]
    fn read(&mut self, command: Command, fields: Fields, body: Bytes, now: Timestamp) -> Request {
        self.request(command, fields, body, now)
    }

    fn write(&mut self, replies: &[Reply], codec: &Codec, output: &mut Output) {
        let mut messages = MessageWriter::new(self.connection, codec.version());
        for reply in replies {
            match reply {
                Reply::Message(delivery) => {
                    let start = output.end();
                    messages.write_head(delivery, output.buffer());
                    output.push_body(&delivery.message.body.bytes);
                    output.buffer().extend_from_slice(FRAME_END);
                    output.end_message(start);
                }
                Reply::Receipt(id, result) => {
                    write_receipt(id, result, codec.version(), output.buffer());
                    output.end_frame();
                }
                Reply::Error(error, receipt) => {
                    codec.push(&error_frame(error, receipt.as_deref()), output);
                }
                Reply::Signal(_) | Reply::Processed(_) | Reply::Close => {}
            }
        }
    }
}
