//! Cuts a byte stream into frames, within the limits.
//!
//! The codec remembers how far it has looked and parses a head only once it is whole, so a frame
//! that arrives a byte at a time costs linear time.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use memchr::{memchr, memchr2};
use tokio_util::codec::{Decoder, Encoder};

use super::write::{FRAME_END, HeadWriter};
use super::{Frame, Version, parse};
use crate::model::{Limits, Refusal};

/// A smaller body is copied, so that it does not pin the read buffer while it waits in a queue.
const LARGE_BODY: usize = 256 << 10;

pub struct Codec {
    limits: Limits,
    version: Version,
    logged_in: bool,
    /// How much of the buffer is known not to hold what is looked for.
    scanned: usize,
    state: State,
}

enum State {
    Head { lines: usize, line_start: usize },
    Body { frame: Frame, length: Option<usize>, room: usize },
}

const NEW_FRAME: State = State::Head { lines: 0, line_start: 0 };

#[derive(Debug)]
pub enum DecodeError {
    /// With the receipt that the frame asked for, if that much of it could be read.
    Refused(Refusal, Option<Box<str>>),
    Io(io::Error),
}

impl From<io::Error> for DecodeError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Codec {
    pub fn new(limits: Limits) -> Self {
        Self { limits, version: Version::V1_0, logged_in: false, scanned: 0, state: NEW_FRAME }
    }

    /// Switches to the agreed version, and lifts the limit on frames before login.
    pub fn log_in(&mut self, version: Version) {
        (self.version, self.logged_in) = (version, true);
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn write(&self, frame: &Frame, out: &mut BytesMut) {
        let mut head = HeadWriter::new(out, frame.command, self.version);
        frame.headers.iter().for_each(|(name, value)| head.header(name, value));
        head.end_line();
        out.extend_from_slice(&frame.body);
        out.extend_from_slice(FRAME_END);
    }

    /// Moves on to `State::Body` once the head is whole.
    fn read_head(&mut self, input: &mut BytesMut) -> Result<(), Refusal> {
        if self.scanned == 0 {
            // Heart-beats, and the blank lines that people type between frames.
            input.advance(input.iter().take_while(|byte| matches!(byte, b'\n' | b'\r' | 0)).count());
        }
        let (key, limit) = self.limit("header_bytes", self.limits.header_bytes);
        let allowed = &input[..input.len().min(limit)];
        while let State::Head { lines, line_start } = &mut self.state
            && let Some(offset) = memchr2(b'\n', 0, &allowed[self.scanned..])
        {
            let end = self.scanned + offset;
            if input[end] == 0 {
                let advice = "Put a blank line between the headers and the body, even if the body is empty.";
                return Err(Refusal::new("the frame ends within its headers", advice));
            }
            if matches!(input[*line_start..end], [] | [b'\r']) {
                let head_end = *line_start;
                self.begin_body(&input[..head_end])?;
                input.advance(end + 1);
                return Ok(());
            }
            if *lines > self.limits.header_lines {
                return Err(Refusal::limit(
                    "the frame's headers are",
                    "header_lines",
                    self.limits.header_lines,
                ));
            }
            (*lines, *line_start, self.scanned) = (*lines + 1, end + 1, end + 1);
            if *lines == 1 && end + 1 == input.len() {
                // Someone is typing: say at once if the command is wrong.
                self.parse_head(input)?;
            }
        }
        self.scanned = allowed.len();
        if input.len() > limit {
            return Err(Refusal::limit("the frame's headers are", key, format_args!("{limit} bytes")));
        }
        Ok(())
    }

    fn parse_head(&self, head: &[u8]) -> Result<Frame, Refusal> {
        let line_at = |offset| {
            let start = head[..offset].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            // Only up to the colon: the value may be a password.
            String::from_utf8_lossy(
                head[start..].split(|byte| b"\r\n:".contains(byte)).next().unwrap_or_default(),
            )
        };
        let text = str::from_utf8(head).map_err(|error| {
            let advice = "Encode header names and values as UTF-8.";
            Refusal::header("header", &line_at(error.valid_up_to()), "is not UTF-8", advice)
        })?;
        parse::head(text, self.version).ok_or_else(|| {
            let advice =
                "Start each frame with a STOMP command in capitals, such as CONNECT, SEND or SUBSCRIBE.";
            Refusal::header("command", &line_at(0), "is unknown", advice)
        })
    }

    fn begin_body(&mut self, head: &[u8]) -> Result<(), Refusal> {
        let frame = self.parse_head(head)?;
        let length = frame.headers.get("content-length").map(|text| {
            text.trim().parse().map_err(|_| {
                let advice = "Give the body's length in bytes, or leave content-length out.";
                Refusal::header("content-length", text, "is not a length", advice)
            })
        });
        let (_, limit) = self.limit("body", self.limits.body);
        let room = if self.logged_in { limit } else { limit.saturating_sub(head.len()) };
        (self.state, self.scanned) = (State::Body { length: length.transpose()?, frame, room }, 0);
        Ok(())
    }

    fn read_body(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, Refusal> {
        let State::Body { length, room, .. } = self.state else { return Ok(None) };
        let end = length.or_else(|| memchr(0, &input[self.scanned..]).map(|offset| self.scanned + offset));
        self.scanned = input.len();
        if end.unwrap_or(input.len()) > room {
            let (key, limit) = self.limit("body", self.limits.body);
            let what = length.map_or("the body is".into(), |length| format!("content-length '{length}' is"));
            return Err(Refusal::limit(&what, key, format_args!("{limit} bytes")));
        }
        let Some(end) = end.filter(|&end| end < input.len()) else { return Ok(None) };
        if input[end] != 0 {
            let advice = "Count the body in bytes, not characters, and end the frame with a NUL.";
            return Err(Refusal::header(
                "content-length",
                &end.to_string(),
                "is not where the frame ends",
                advice,
            ));
        }
        let body = take_body(input, end);
        self.scanned = 0;
        match std::mem::replace(&mut self.state, NEW_FRAME) {
            State::Body { frame, .. } => Ok(Some(Frame { body, ..frame })),
            State::Head { .. } => Ok(None),
        }
    }

    /// The limit that applies, and its key.
    fn limit(&self, key: &'static str, limit: usize) -> (&'static str, usize) {
        if self.logged_in { (key, limit) } else { ("connect_bytes", self.limits.connect_bytes) }
    }

    fn receipt_so_far(&self, input: &[u8]) -> Option<Box<str>> {
        let receipt = |frame: &Frame| frame.headers.get("receipt").map(Box::from);
        match &self.state {
            State::Body { frame, .. } => receipt(frame),
            State::Head { line_start, .. } => {
                let head = String::from_utf8_lossy(&input[..*line_start]);
                // The command may be what was wrong.
                receipt(&parse::head(&format!("SEND\n{}", head.split_once('\n')?.1), self.version)?)
            }
        }
    }
}

/// Takes the body and its NUL off the buffer.
fn take_body(input: &mut BytesMut, length: usize) -> Bytes {
    if length < LARGE_BODY.max(input.len() / 2) {
        let body = Bytes::copy_from_slice(&input[..length]);
        input.advance(length + 1);
        return body;
    }
    // The body keeps the buffer that grew for it, and what follows moves out.
    let following = BytesMut::from(&input[length + 1..]);
    std::mem::replace(input, following).freeze().slice(..length)
}

impl Decoder for Codec {
    type Item = Frame;
    type Error = DecodeError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, DecodeError> {
        let head = if matches!(self.state, State::Head { .. }) { self.read_head(input) } else { Ok(()) };
        head.and_then(|()| self.read_body(input))
            .map_err(|refusal| DecodeError::Refused(refusal, self.receipt_so_far(input)))
    }
}

impl Encoder<Frame> for Codec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, out: &mut BytesMut) -> io::Result<()> {
        self.write(&frame, out);
        Ok(())
    }
}
