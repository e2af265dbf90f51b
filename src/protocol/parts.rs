//! The parts of a connection's output that come before its last buffer: large bodies, and the bytes between
//! them. A body's pieces are fetched only shortly before they are written, so a slow reader holds few.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use crate::model::{LargeBody, Piece};

/// The parts in the order of writing. Each passes from `waiting` through `fetching` to `ready`.
#[derive(Default)]
pub struct Parts {
    ready: VecDeque<Bytes>,
    /// `None` stands for a piece that the store is reading.
    fetching: Vec<Option<Bytes>>,
    /// The bytes of `ready` and `fetching`.
    held_bytes: usize,
    waiting: VecDeque<Waiting>,
}

enum Waiting {
    Bytes(Bytes),
    /// A body from this piece on.
    Body(Piece),
}

impl Parts {
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.is_all_ready()
    }

    /// Whether [`Self::ready`] has every part.
    pub fn is_all_ready(&self) -> bool {
        self.fetching.is_empty() && self.waiting.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn ready(&self) -> &VecDeque<Bytes> {
        &self.ready
    }

    pub fn push_bytes(&mut self, bytes: Bytes) {
        self.waiting.extend((!bytes.is_empty()).then_some(Waiting::Bytes(bytes)));
    }

    pub fn push_body(&mut self, body: &LargeBody) {
        self.waiting.push_back(Waiting::Body(body.piece(0)));
    }

    /// Makes the next parts ready, up to `bytes`, once fewer than half of that are left. Returns the pieces
    /// among them that the store has to read, which [`Self::supply`] then takes.
    pub fn prepare(&mut self, bytes: usize) -> Vec<Piece> {
        let mut wanted = Vec::new();
        if !self.fetching.is_empty() || self.held_bytes > bytes / 2 {
            return wanted;
        }
        while self.held_bytes < bytes
            && let Some(next) = self.waiting.pop_front()
        {
            let (length, part) = match next {
                Waiting::Bytes(part) => (part.len(), Some(part)),
                Waiting::Body(piece) => {
                    piece.next().into_iter().for_each(|rest| self.waiting.push_front(Waiting::Body(rest)));
                    let (length, part) = (piece.len(), piece.in_memory());
                    wanted.extend(part.is_none().then_some(piece));
                    (length, part)
                }
            };
            self.held_bytes += length;
            if wanted.is_empty() { self.ready.extend(part) } else { self.fetching.push(part) }
        }
        wanted
    }

    /// Takes the bytes of the pieces that [`Self::prepare`] has returned.
    pub fn supply(&mut self, pieces: Vec<Bytes>) {
        let mut pieces = pieces.into_iter();
        self.ready.extend(self.fetching.drain(..).filter_map(|part| part.or_else(|| pieces.next())));
    }

    /// Drops up to `bytes` from the start of the parts, and returns how many of `bytes` are left over.
    pub fn advance(&mut self, mut bytes: usize) -> usize {
        while bytes > 0
            && let Some(part) = self.ready.front_mut()
        {
            let step = bytes.min(part.len());
            part.advance(step);
            (bytes, self.held_bytes) = (bytes - step, self.held_bytes - step);
            self.ready.pop_front_if(|part| part.is_empty());
        }
        // A write may have taken bytes of the output's last buffer, which has become a part since.
        if let Some(Waiting::Bytes(part)) = self.waiting.front_mut() {
            part.advance(std::mem::take(&mut bytes));
            self.waiting.pop_front_if(|part| matches!(part, Waiting::Bytes(rest) if rest.is_empty()));
        }
        bytes
    }
}
