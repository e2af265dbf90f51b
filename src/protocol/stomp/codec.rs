//! Cuts a byte stream into frames, within the limits.
//!
//! The codec remembers how far it has looked and parses a head only once it is whole, so a frame
//! that arrives a byte at a time costs linear time.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use memchr::{memchr, memchr2};
use tokio_util::codec::{Decoder, Encoder};

use super::parse::{self, HeaderEncoding};
use super::write::{FRAME_END, HeadWriter};
use super::{Command, Frame, Version};
use crate::model::{BodyBuilder, Content, Headers, Limits, Pieces, RequestError};
use crate::protocol::options::Fields;
use crate::protocol::{DecodeError, Output};

/// Decodes and encodes the frames of one connection.
pub struct Codec {
    limits: Limits,
    version: Version,
    logged_in: bool,
    /// How many bytes of the head or body have been searched without finding its end.
    scanned: usize,
    /// The offsets of the head's line feeds that have been found so far.
    line_ends: Vec<usize>,
    /// A frame whose head has left the buffer, and whose body is still arriving.
    unfinished: Option<(Frame, Extent)>,
    /// The start of that body, if it has left the buffer too.
    builder: Option<Box<BodyBuilder>>,
}

/// What a head says about its body.
#[derive(Clone, Copy)]
struct Extent {
    /// The `content-length`, if there is one.
    length: Option<usize>,
    /// The largest body that the limits allow.
    room: usize,
}

impl Codec {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            version: Version::V1_0,
            logged_in: false,
            scanned: 0,
            line_ends: Vec::new(),
            unfinished: None,
            builder: None,
        }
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

    /// Appends `frame` to a connection's output.
    pub fn push(&self, frame: &Frame, output: &mut Output) {
        self.write(frame, output.buffer());
        output.end_frame();
    }

    /// Takes the next whole frame off `input`, and returns what `make` makes of its parts. Headers that arrive
    /// together with their body are not copied. A large body leaves `input` piece by piece as it arrives.
    #[inline]
    pub fn decode_with<T>(
        &mut self,
        input: &mut BytesMut,
        make: impl FnOnce(Command, Fields, Content) -> T,
    ) -> Result<Option<T>, DecodeError> {
        let made = self.decode_parts(input, |command, fields, rest, builder| {
            make(command, fields, BodyBuilder::finish_any(builder, rest))
        })?;
        if let Some((_, Extent { length, .. })) = self.unfinished {
            let taken = self.builder.as_ref().map_or(0, |builder| builder.len());
            let left = length.map_or(usize::MAX, |length| length - taken);
            self.scanned -= BodyBuilder::take_pieces(&mut self.builder, input, left);
        }
        Ok(made)
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Returns whether `input` starts with a frame that has not been looked at. If so, it first skips heart-beats,
    /// and the blank lines that people type between frames.
    #[inline]
    pub fn skip_to_new_frame(&self, input: &mut BytesMut) -> bool {
        let is_new = self.scanned == 0 && self.unfinished.is_none();
        while is_new && matches!(input.first(), Some(b'\n' | b'\r' | 0)) {
            input.advance(1);
        }
        is_new
    }

    /// Returns the pieces that [`Self::decode_with`] has taken of a body which is still arriving.
    pub fn unfinished_body(&self) -> Option<&Arc<Pieces>> {
        self.builder.as_deref().map(BodyBuilder::pieces)
    }

    /// Works as [`Self::decode_with`] does, but leaves a body in `input` until it is whole, and does not copy
    /// it. It is for clients, and for the frames before a login.
    pub fn decode_borrowed<T>(
        &mut self,
        input: &mut BytesMut,
        make: impl FnOnce(Command, Fields, &[u8]) -> T,
    ) -> Result<Option<T>, DecodeError> {
        self.decode_parts(input, |command, fields, body, _| make(command, fields, body))
    }

    /// Gives `make` the part of the body that is in `input`, and the part before it, if there is one.
    fn decode_parts<T>(
        &mut self,
        input: &mut BytesMut,
        make: impl FnOnce(Command, Fields, &[u8], Option<Box<BodyBuilder>>) -> T,
    ) -> Result<Option<T>, DecodeError> {
        let made = match self.unfinished {
            None => self.begin_frame(input, make),
            Some((_, extent)) => self.finish_frame(input, extent, make),
        };
        made.map_err(|error| DecodeError::Refused(error, self.receipt_so_far(input)))
    }

    fn begin_frame<T>(
        &mut self,
        input: &mut BytesMut,
        make: impl FnOnce(Command, Fields, &[u8], Option<Box<BodyBuilder>>) -> T,
    ) -> Result<Option<T>, RequestError> {
        let Some(start) = self.find_body_start(input)? else { return Ok(None) };
        let mut unescaped = Headers::default();
        let (command, fields) = self.parse_head(input, &mut unescaped)?;
        let extent = self.extent(command, &fields)?;
        self.scanned = 0;
        let (made, used) = match self.find_body_end(&input[start..], extent)? {
            Some(length) => {
                (Some(make(command, fields, &input[start..start + length], None)), start + length + 1)
            }
            None => {
                self.unfinished = Some((Frame::of(command, fields, Bytes::new()), extent));
                (None, start)
            }
        };
        self.line_ends.clear();
        input.advance(used);
        Ok(made)
    }

    fn finish_frame<T>(
        &mut self,
        input: &mut BytesMut,
        extent: Extent,
        make: impl FnOnce(Command, Fields, &[u8], Option<Box<BodyBuilder>>) -> T,
    ) -> Result<Option<T>, RequestError> {
        let Some(length) = self.find_body_end(input, extent)? else { return Ok(None) };
        let made = self.unfinished.take().map(|(frame, _)| {
            make(frame.command, Fields::new(&frame.headers), &input[..length], self.builder.take())
        });
        // Also skip the NUL that ends the frame.
        input.advance(length + 1);
        Ok(made)
    }

    /// Returns the offset after the head's blank line, or `None` if the head is not yet whole.
    fn find_body_start(&mut self, input: &mut BytesMut) -> Result<Option<usize>, RequestError> {
        self.skip_to_new_frame(input);
        let (key, limit) = self.limit("header_bytes", self.limits.header_bytes);
        let allowed = &input[..input.len().min(limit)];
        loop {
            if let [b'\n', ..] | [b'\r', b'\n', ..] = allowed[self.head_length()..] {
                return Ok(Some(
                    self.head_length() + if allowed[self.head_length()] == b'\n' { 1 } else { 2 },
                ));
            }
            let Some(end) = memchr2(b'\n', 0, &allowed[self.scanned..]).map(|offset| self.scanned + offset)
            else {
                break;
            };
            if input[end] == 0 {
                let advice = "Put a blank line between the headers and the body, even if the body is empty.";
                return Err(RequestError::new("the frame ends within its headers", advice));
            }
            if self.line_ends.len() > self.limits.header_lines {
                return Err(RequestError::limit(
                    "the frame's headers are",
                    "header_lines",
                    self.limits.header_lines,
                ));
            }
            self.line_ends.push(end);
            self.scanned = end + 1;
            if self.line_ends.len() == 1 && end + 1 == input.len() {
                // Only the command line has come, as when a person types. Refuse a wrong command at once.
                self.parse_head(input, &mut Headers::default())?;
            }
        }
        self.scanned = allowed.len();
        if input.len() > limit {
            return Err(RequestError::limit("the frame's headers are", key, format_args!("{limit} bytes")));
        }
        Ok(None)
    }

    /// Returns the length of the head's whole lines so far, without the blank one.
    fn head_length(&self) -> usize {
        self.line_ends.last().map_or(0, |end| end + 1)
    }

    fn parse_head<'a>(
        &self,
        input: &'a [u8],
        unescaped: &'a mut Headers,
    ) -> Result<(Command, Fields<'a>), RequestError> {
        let head = &input[..self.head_length()];
        let line_at = |offset| {
            let start = head[..offset].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            // Quote the line only up to its colon, since the value may be a password.
            String::from_utf8_lossy(
                head[start..].split(|byte| b"\r\n:".contains(byte)).next().unwrap_or_default(),
            )
        };
        let text = str::from_utf8(head).map_err(|error| {
            let part = if error.valid_up_to() < self.line_ends[0] { "command" } else { "header" };
            let advice = "Encode commands, header names and values as UTF-8.";
            RequestError::header(part, &line_at(error.valid_up_to()), "is not UTF-8", advice)
        })?;
        let mut lines = parse::lines(text, &self.line_ends);
        let command = lines.next().and_then(parse::command).ok_or_else(|| {
            let advice =
                "Start each frame with a STOMP command in capitals, such as CONNECT, SEND or SUBSCRIBE.";
            RequestError::header("command", &line_at(0), "is unknown", advice)
        })?;
        Ok((command, parse::headers(lines, HeaderEncoding::of(text, command, self.version), unescaped)))
    }

    fn extent(&self, command: Command, fields: &Fields) -> Result<Extent, RequestError> {
        // Some clients repeat all of a MESSAGE's headers in their ACK, its `content-length` too.
        let length =
            fields.iter().find(|field| command.has_body() && field.name == "content-length").map(|field| {
                field.value.trim().parse().map_err(|_| {
                    field.refuse(
                        "is not a length",
                        "Give the body's length in bytes, or leave content-length out.",
                    )
                })
            });
        let (_, limit) = self.limit("body", self.limits.body);
        let room = if self.logged_in { limit } else { limit.saturating_sub(self.head_length()) };
        Ok(Extent { length: length.transpose()?, room })
    }

    /// Returns the length of the body's part that is in the buffer, or `None` if its NUL has not yet come.
    fn find_body_end(
        &mut self,
        body: &[u8],
        Extent { length, room }: Extent,
    ) -> Result<Option<usize>, RequestError> {
        let taken = self.builder.as_ref().map_or(0, |builder| builder.len());
        let found = || memchr(0, &body[self.scanned..]).map(|offset| self.scanned + offset);
        let end = length.map(|length| length - taken).or_else(found);
        self.scanned = body.len();
        if end.unwrap_or(body.len()) + taken > room {
            let (key, limit) = self.limit("body", self.limits.body);
            let what = length.map_or("the body is".into(), |length| format!("content-length '{length}' is"));
            return Err(RequestError::limit(&what, key, format_args!("{limit} bytes")));
        }
        let Some(end) = end.filter(|&end| end < body.len()) else { return Ok(None) };
        if body[end] != 0 {
            let advice = "Count the body in bytes, not characters, and end the frame with a NUL.";
            return Err(RequestError::header(
                "content-length",
                &(taken + end).to_string(),
                "is not where the frame ends",
                advice,
            ));
        }
        self.scanned = 0;
        Ok(Some(end))
    }

    /// Returns the limit that applies and its key in the settings. Before the login, that is `connect_bytes`.
    fn limit(&self, key: &'static str, limit: usize) -> (&'static str, usize) {
        if self.logged_in { (key, limit) } else { ("connect_bytes", self.limits.connect_bytes) }
    }

    /// Returns the `receipt` header of a frame that has been refused, if it can be read.
    fn receipt_so_far(&self, input: &[u8]) -> Option<Box<str>> {
        if let Some((frame, _)) = &self.unfinished {
            return frame.headers.get("receipt").map(Box::from);
        }
        // Parse leniently, since the command or the encoding may be what was wrong.
        let (head, mut unescaped) =
            (String::from_utf8_lossy(&input[..self.head_length()]), Headers::default());
        let lines: Vec<_> = head.lines().skip(1).collect();
        let command = head.lines().next().and_then(parse::command).unwrap_or(Command::Send);
        parse::headers(lines.into_iter(), HeaderEncoding::of(&head, command, self.version), &mut unescaped)
            .exact("receipt")
            .map(|field| field.value.into())
    }
}

impl Decoder for Codec {
    type Item = Frame;
    type Error = DecodeError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, DecodeError> {
        self.decode_borrowed(input, |command, fields, body| {
            Frame::of(command, fields, Bytes::copy_from_slice(body))
        })
    }
}

impl Encoder<Frame> for Codec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, out: &mut BytesMut) -> io::Result<()> {
        self.write(&frame, out);
        Ok(())
    }
}
