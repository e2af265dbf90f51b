//! The frames of a link. Each is a byte for its kind, the length of its payload in 8 bytes with the most
//! significant first, and the payload.
//!
//! | Kind | Frame | Payload |
//! |---|---|---|
//! | 1 | Message | The optional number to confirm it by, the message's head, and its body |
//! | 2 | Confirmation | That number |
//! | 3 | Signal | A [`Signal`] |
//! | 4 | Error | Text that says why the sender closes the link |
//!
//! A line feed between frames is a heart-beat, as in STOMP. One also follows CONNECT and CONNECTED.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::message;
use super::wire::{Reader, Result, Wire, unreadable, write_primitive};
use crate::model::{Limits, Message, RequestError, Signal};
use crate::protocol::{Output, take_body};

const MESSAGE: u8 = 1;
const CONFIRMATION: u8 = 2;
const SIGNAL: u8 = 3;
const ERROR: u8 = 4;
const HEARTBEAT: u8 = b'\n';

/// The bytes that a frame's kind and length take.
const PREFIX_BYTES: usize = 9;
/// By how many bytes a payload may exceed `limits.body`, since it also holds a message's head or a whole signal.
const EXTRA_PAYLOAD_BYTES: usize = 16 << 20;

/// A frame that has been read.
pub enum Frame {
    /// A message, with a number if the sender asks for a confirmation.
    Message(Box<Message>, Option<u64>),
    /// Says that the message with this number, and all messages before it, are stored.
    Confirmation(u64),
    Signal(Box<Signal>),
    Error(Box<str>),
}

/// Takes the next whole frame off `input`. Returns `None` if more bytes are needed.
pub fn read(input: &mut BytesMut, limits: &Limits) -> Result<Option<Frame>> {
    input.advance(input.iter().take_while(|&&byte| byte == HEARTBEAT).count());
    let Some((kind, length)) = read_prefix(input, limits)? else { return Ok(None) };
    let Some(payload) = input[PREFIX_BYTES..].get(..length) else { return Ok(None) };
    let mut payload = Reader::new(payload, limits);
    let mut frame = match kind {
        MESSAGE => {
            let number = payload.read()?;
            Frame::Message(message::read_head(&mut payload)?.into(), number)
        }
        CONFIRMATION => Frame::Confirmation(payload.read()?),
        SIGNAL => Frame::Signal(Box::new(payload.read()?)),
        _ => Frame::Error(payload.read()?),
    };
    let rest = payload.remaining();
    input.advance(PREFIX_BYTES + length - rest);
    if let Frame::Message(message, _) = &mut frame {
        message.body.bytes = take_body(input, rest);
        message::check(message)?;
    } else if rest > 0 {
        return Err(unreadable("it is longer than its content"));
    }
    Ok(Some(frame))
}

/// Returns the kind and the payload's length of the frame that `input` starts with. Each is checked as soon as
/// it has come, so that no bytes are collected for a frame that will be refused.
fn read_prefix(input: &[u8], limits: &Limits) -> Result<Option<(u8, usize)>> {
    let Some((&kind, rest)) = input.split_first() else { return Ok(None) };
    if !matches!(kind, MESSAGE | CONFIRMATION | SIGNAL | ERROR) {
        return Err(unreadable(format_args!("{kind} is no kind of frame")));
    }
    let Some(length) = rest.first_chunk().copied().map(u64::from_be_bytes) else { return Ok(None) };
    match usize::try_from(length) {
        Ok(length) if length <= limits.body.saturating_add(EXTRA_PAYLOAD_BYTES) => Ok(Some((kind, length))),
        _ => {
            let what = format!("a frame of {length} bytes on a link is");
            Err(RequestError::limit(&what, "body", format_args!("{} bytes", limits.body)))
        }
    }
}

/// Appends a message. With a `number`, the frame asks for a confirmation.
pub fn write_message(message: &Message, number: Option<u64>, output: &mut Output) {
    let start = output.end();
    write(MESSAGE, &message.body.bytes, output, |out| {
        number.write(out);
        message::write_head(message, out);
    });
    output.end_message(start);
}

pub fn write_confirmation(number: u64, output: &mut Output) {
    write_control(CONFIRMATION, output, |out| number.write(out));
}

pub fn write_signal(signal: &Signal, output: &mut Output) {
    write_control(SIGNAL, output, |out| signal.write(out));
}

pub fn write_error(reason: &str, output: &mut Output) {
    write_control(ERROR, output, |out| write_primitive(reason, out));
}

pub fn write_heartbeat(output: &mut Output) {
    output.buffer().put_u8(HEARTBEAT);
    output.end_frame();
}

/// Appends a frame that is not a message.
fn write_control(kind: u8, output: &mut Output, write_payload: impl FnOnce(&mut BytesMut)) {
    write(kind, &Bytes::new(), output, write_payload);
    output.end_frame();
}

/// Appends a frame whose payload is what `write_head` appends, and then `body`.
fn write(kind: u8, body: &Bytes, output: &mut Output, write_head: impl FnOnce(&mut BytesMut)) {
    let out = output.buffer();
    let start = out.len();
    out.put_u8(kind);
    out.put_u64(0);
    write_head(out);
    let length = (out.len() - start - PREFIX_BYTES + body.len()) as u64;
    out[start + 1..start + PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    output.push_body(body);
}
