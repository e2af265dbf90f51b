//! The bytes that wait to be written to a connection, and where each message is among them.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};

use crate::model::Message;

/// A body of this size is written without a copy. A smaller one is copied, so that a burst of deliveries
/// takes one write.
const LARGE_BODY: usize = 64 << 10;

/// A connection's write buffer. A protocol appends frames to it, and `net` writes them out.
#[derive(Default)]
pub struct Output {
    /// Large bodies, and the bytes before them. They are written before `tail`.
    parts: VecDeque<Bytes>,
    tail: BytesMut,
    /// How many bytes have been written. Like all offsets here, it counts from when the buffer was last
    /// empty.
    written: u64,
    /// The offset of the first byte of `tail`.
    tail_start: u64,
    /// The offsets of the messages that are not wholly written.
    messages: VecDeque<Range<u64>>,
    /// The sum of the lengths in `messages`.
    message_bytes: u64,
    /// How many bytes of [`Self::next`] the stream has taken and not yet flushed.
    pub unflushed: usize,
    /// Whether each frame is a part of its own.
    is_framed: bool,
}

impl Output {
    /// Makes a buffer that hands out one frame at a time, as a WebSocket needs.
    pub fn framed() -> Self {
        Self { is_framed: true, ..Self::default() }
    }

    pub fn clear(&mut self) {
        *self = Self { is_framed: self.is_framed, ..Self::default() };
    }

    /// Marks the end of a frame that is not a message.
    pub fn end_frame(&mut self) {
        if self.is_framed {
            self.tail_start += self.tail.len() as u64;
            self.parts.push_back(self.tail.split().freeze());
        }
    }

    /// Returns the buffer to append to.
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    /// Makes room for a burst at once, since growing step by step would copy it again and again.
    pub fn reserve<'a>(&mut self, messages: impl Iterator<Item = &'a Message>) {
        let sizes = messages.map(Message::size);
        self.tail.reserve(sizes.filter(|&size| size < LARGE_BODY).sum());
    }

    /// Appends a message's body.
    pub fn push_body(&mut self, body: &Bytes) {
        if body.len() < LARGE_BODY || self.is_framed {
            return self.tail.extend_from_slice(body);
        }
        self.tail_start += (self.tail.len() + body.len()) as u64;
        self.parts
            .extend([self.tail.split().freeze(), body.clone()].into_iter().filter(|part| !part.is_empty()));
    }

    /// Marks the end of a message's frame. `start` is what [`Self::end`] returned before the frame.
    pub fn end_message(&mut self, start: u64) {
        self.end_frame();
        self.messages.push_back(start..self.end());
        self.message_bytes += self.end() - start;
    }

    /// Returns the offset just after the last byte that was appended.
    pub fn end(&self) -> u64 {
        self.tail_start + self.tail.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.written == self.end()
    }

    /// Returns how many unwritten bytes belong to other frames than messages, such as receipts.
    pub fn bytes_outside_messages(&self) -> usize {
        let start = self.messages.front().map_or(self.written, |message| message.start.min(self.written));
        (self.end() - start - self.message_bytes) as usize
    }

    /// Returns the bytes to write next.
    pub fn next(&self) -> &[u8] {
        self.parts.front().map_or(&self.tail, |part| part)
    }

    /// Takes all the unwritten bytes, as a socket with no limit would.
    #[cfg(test)]
    pub fn take_bytes(&mut self) -> BytesMut {
        let mut bytes = BytesMut::new();
        while !self.is_empty() {
            bytes.extend_from_slice(self.next());
            self.unflushed = self.next().len();
            self.advance();
        }
        bytes
    }

    /// Drops the bytes that `unflushed` counts, and returns how many messages that completes. Call it after
    /// a flush: the broker acknowledges those messages if they have `ack:auto`.
    pub fn advance(&mut self) -> usize {
        let bytes = std::mem::take(&mut self.unflushed);
        self.written += bytes as u64;
        if let Some(part) = self.parts.front_mut() {
            part.advance(bytes);
            self.parts.pop_front_if(|part| part.is_empty());
        } else {
            self.tail.advance(bytes);
            self.tail_start += bytes as u64;
        }
        let complete = self.messages.partition_point(|message| message.end <= self.written);
        self.message_bytes -=
            self.messages.drain(..complete).map(|message| message.end - message.start).sum::<u64>();
        if self.is_empty() {
            // An idle connection holds no buffer.
            self.clear();
        }
        complete
    }
}
