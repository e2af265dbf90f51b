//! Bytes on their way to a client, and where each MESSAGE is among them.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};

use crate::model::Message;

/// A body of this size is written from where it is, and a smaller one is copied, so that a burst of
/// deliveries is one write.
const LARGE_BODY: usize = 64 << 10;

#[derive(Default)]
pub struct Output {
    /// These go before `tail`.
    parts: VecDeque<Bytes>,
    tail: BytesMut,
    /// Offsets count from the start of the connection.
    written: u64,
    tail_start: u64,
    /// Those that are not wholly written, and the sum of their lengths.
    messages: VecDeque<Range<u64>>,
    message_bytes: u64,
    /// So much of [`Self::next`] is with the stream.
    pub unflushed: usize,
    /// Each part is one frame.
    is_framed: bool,
}

impl Output {
    pub fn framed() -> Self {
        Self { is_framed: true, ..Self::default() }
    }

    pub fn clear(&mut self) {
        *self = Self { is_framed: self.is_framed, ..Self::default() };
    }

    pub fn end_frame(&mut self) {
        if self.is_framed {
            self.tail_start += self.tail.len() as u64;
            self.parts.push_back(self.tail.split().freeze());
        }
    }

    /// Where to append.
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    /// Makes room for a burst at once, since growing step by step would copy it again and again.
    pub fn reserve<'a>(&mut self, messages: impl Iterator<Item = &'a Message>) {
        let sizes = messages.map(Message::size);
        self.tail.reserve(sizes.filter(|&size| size < LARGE_BODY).sum());
    }

    pub fn push_body(&mut self, body: &Bytes) {
        if body.len() < LARGE_BODY || self.is_framed {
            return self.tail.extend_from_slice(body);
        }
        self.tail_start += (self.tail.len() + body.len()) as u64;
        self.parts
            .extend([self.tail.split().freeze(), body.clone()].into_iter().filter(|part| !part.is_empty()));
    }

    /// `start` is what [`Self::end`] was before it.
    pub fn end_message(&mut self, start: u64) {
        self.end_frame();
        self.messages.push_back(start..self.end());
        self.message_bytes += self.end() - start;
    }

    pub fn end(&self) -> u64 {
        self.tail_start + self.tail.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.written == self.end()
    }

    /// The unwritten bytes of other frames.
    pub fn beside_messages(&self) -> usize {
        let start = self.messages.front().map_or(self.written, |message| message.start.min(self.written));
        (self.end() - start - self.message_bytes) as usize
    }

    pub fn next(&self) -> &[u8] {
        self.parts.front().map_or(&self.tail, |part| part)
    }

    /// Drops what was unflushed, and returns how many MESSAGEs that completes.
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
