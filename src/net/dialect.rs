//! What the frames of a session mean. This file has a client's; `link` and `bridge` have the others.

use bytes::Bytes;

use super::output::Output;
use crate::model::{Reply, Request, Timestamp};
use crate::protocol::stomp::{
    Codec, Command, FRAME_END, Fields, MessageWriter, Translator, error_frame, write_receipt,
};

pub trait Dialect {
    /// Reading pauses while this many bytes of requests wait for the engine or the disk.
    const WINDOW: usize = 512 << 10;

    fn read(&mut self, command: Command, fields: Fields, body: Bytes, now: Timestamp) -> Request;

    /// Whether the session is to end after the frames that have been read.
    fn is_done(&self) -> bool {
        false
    }

    /// Each [`Reply::Message`] has to end with [`Output::end_message`].
    fn write(&mut self, replies: &[Reply], codec: &Codec, output: &mut Output);
}

impl Dialect for Translator {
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
                    output.push_body(&delivery.message.body);
                    output.buffer().extend_from_slice(FRAME_END);
                    output.end_message(start);
                }
                Reply::Receipt(id, result) => {
                    write_receipt(id, result, codec.version(), output.buffer());
                    output.end_frame();
                }
                Reply::Error(error, receipt) => {
                    codec.write(&error_frame(error, receipt.as_deref()), output.buffer());
                    output.end_frame();
                }
                Reply::Signal(_) | Reply::Processed(_) | Reply::Close => {}
            }
        }
    }
}
