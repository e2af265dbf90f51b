//! A queue's messages are stored in chunks, because a store's cost is mostly per key.
//!
//! A chunk is written once. Removing a message sets a bit beside it, and the last removal deletes both.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use super::key::{self, Fields};
use super::record::{self, MessageRecord};
use super::sled::PART_BYTES;
use super::{Key, Result, Store, Writes, damaged};
use crate::model::{Message, QueueId, Seq};

/// A bit for each message of a chunk.
type Mask = u64;

const GONE: u8 = 0;
const CONTENT: u8 = 1;

#[derive(Clone, Copy)]
struct Chunk {
    queue: QueueId,
    first: Seq,
    count: u8,
}

impl Chunk {
    /// Also returns which of the chunk's two keys it is.
    fn from_key(queue: QueueId, key: &[u8]) -> Result<(Self, u8)> {
        let mut fields = Fields(key);
        let ([count, part], last) = (fields.bytes()?, fields.number()?);
        let first =
            last.checked_sub(u64::from(count).wrapping_sub(1)).filter(|_| u32::from(count) <= Mask::BITS);
        Ok((Self { queue, first: first.ok_or_else(|| damaged("a chunk's length is wrong"))?, count }, part))
    }

    fn key(self, part: u8) -> Key {
        let mut key = key::message(self.queue, self.end() - 1);
        key.extend([self.count, part]);
        key
    }

    fn end(self) -> Seq {
        self.first + Seq::from(self.count)
    }

    fn holds(self, (queue, seq): (QueueId, Seq)) -> bool {
        queue == self.queue && (self.first..self.end()).contains(&seq)
    }
}

pub fn put(messages: BTreeMap<(QueueId, Seq), Arc<Message>>, writes: &mut Writes) {
    let mut messages = messages.into_iter().peekable();
    while let Some(((queue, first), message)) = messages.next() {
        let mut chunk = Chunk { queue, first, count: 1 };
        let mut value = Vec::new();
        record::put_message(&message, &mut value);
        // By what the last one took, the next is likely to fit in one part.
        let mut overhead = value.len() - message.body.len();
        while let Some((_, message)) = messages.next_if(|(place, message)| {
            *place == (queue, chunk.end())
                && u32::from(chunk.count) < Mask::BITS
                && value.len() + overhead + message.body.len() < PART_BYTES
        }) {
            let before = value.len();
            record::put_message(&message, &mut value);
            overhead = value.len() - before - message.body.len();
            chunk.count += 1;
        }
        writes.insert(chunk.key(CONTENT), Some(value));
    }
}

pub fn delete(store: &dyn Store, messages: BTreeSet<(QueueId, Seq)>, writes: &mut Writes) -> Result<()> {
    let mut messages = messages.into_iter().peekable();
    while let Some(&(queue, seq)) = messages.peek() {
        let found =
            store.keys(from(queue, seq), 1)?.pop().map(|key| Chunk::from_key(queue, &key)).transpose()?;
        let (chunk, first_part) = found.filter(|(chunk, _)| chunk.holds((queue, seq))).ok_or_else(lost)?;
        let stored_mask = if first_part == GONE { store.get(&chunk.key(GONE))? } else { None };
        let mut gone = stored_mask.as_deref().map_or(Ok(0), |mask| Fields(mask).number())?;
        while let Some((_, seq)) = messages.next_if(|&message| chunk.holds(message)) {
            gone |= 1 << (seq - chunk.first);
        }
        if gone.count_ones() < chunk.count.into() {
            writes.insert(chunk.key(GONE), Some(gone.to_be_bytes().into()));
        } else {
            writes.insert(chunk.key(CONTENT), None);
            writes.extend(stored_mask.map(|_| (chunk.key(GONE), None)));
        }
    }
    Ok(())
}

/// The queue's messages from `start` on, until there are `bytes` of them.
pub fn read(store: &dyn Store, queue: QueueId, start: Seq, bytes: usize) -> Result<Vec<(Seq, Arc<Message>)>> {
    let (mut messages, mut size, mut gone): (Vec<(Seq, Arc<Message>)>, usize, Mask) = (Vec::new(), 0, 0);
    store.scan(from(queue, start), &mut |key, mut value| {
        let (chunk, part) = Chunk::from_key(queue, key)?;
        if part == GONE {
            gone = Fields(value).number()?;
            return Ok(ControlFlow::Continue(()));
        }
        let gone = std::mem::take(&mut gone);
        for seq in chunk.first..chunk.end() {
            let record = MessageRecord::take(&mut value)?;
            if seq >= start && gone >> (seq - chunk.first) & 1 == 0 {
                let message = record.into_message();
                size += message.size();
                messages.push((seq, Arc::new(message)));
                if size >= bytes {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(messages)
}

pub fn get(store: &dyn Store, queue: QueueId, seq: Seq) -> Result<(Seq, Arc<Message>)> {
    read(store, queue, seq, 1)?.pop().filter(|(found, _)| *found == seq).ok_or_else(lost)
}

fn from(queue: QueueId, seq: Seq) -> std::ops::Range<Key> {
    key::message(queue, seq)..key::section(queue, key::MESSAGES + 1)
}

pub fn lost() -> super::Error {
    damaged("a queue lacks a message that it has counted")
}
