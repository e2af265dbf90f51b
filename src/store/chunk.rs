//! A queue's messages are stored in chunks, because a store's cost is mostly per key.
//!
//! A chunk is written once. Removing a message sets a bit beside it, and the last removal deletes both.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::key::{self, Fields};
use super::pack::{Packing, Released, Unpacker};
use super::record::{self, MessageRecord};
use super::sled::PART_BYTES;
use super::{Key, Result, Store, Writes, damaged};
use crate::model::{Message, QueueId, Seq, Serial};

/// A bit for each message of a chunk.
type Mask = u64;

// The last byte of a key.
const GONE: u8 = 0;
const CONTENT: u8 = 1;
const CONTENT_WITH_PACKED_BODIES: u8 = 2;

#[derive(Clone, Copy)]
struct Chunk {
    queue: QueueId,
    first: Seq,
    count: u8,
}

/// A chunk as the store has it.
struct Stored {
    chunk: Chunk,
    content: u8,
    gone: Mask,
}

impl Chunk {
    /// Also returns which of the chunk's keys it is.
    fn from_key(queue: QueueId, key: &[u8]) -> Result<(Self, u8)> {
        let mut fields = Fields(key);
        let ([count, part], last) = (fields.bytes()?, fields.number()?);
        let first = last.checked_add(1).and_then(|end| end.checked_sub(count.into()));
        let first = first.filter(|_| (1..=Mask::BITS).contains(&count.into()));
        Ok((Self { queue, first: first.ok_or_else(|| damaged("a chunk's length is wrong"))?, count }, part))
    }

    fn key(self, part: u8) -> Key {
        let mut key = key::message(self.queue, self.seqs().end - 1);
        key.extend([self.count, part]);
        key
    }

    fn seqs(self) -> Range<Seq> {
        self.first..self.first + Seq::from(self.count)
    }

    fn bit(self, seq: Seq) -> Mask {
        1 << (seq - self.first)
    }

    fn all(self) -> Mask {
        Mask::MAX >> (Mask::BITS - u32::from(self.count))
    }
}

impl Stored {
    /// The first chunk that ends at or after `seq`.
    fn find(store: &dyn Store, queue: QueueId, seq: Seq) -> Result<Option<Self>> {
        let mut gone = 0;
        for key in store.keys(from(queue, seq), 2)? {
            match Chunk::from_key(queue, &key)? {
                (_, GONE) => gone = Fields(&store.get(&key)?.ok_or_else(lost)?).number()?,
                (chunk, content) => return Ok(Some(Self { chunk, content, gone })),
            }
        }
        Ok(None)
    }

    fn remove(
        self,
        store: &dyn Store,
        going: Mask,
        released: &mut Released,
        writes: &mut Writes,
    ) -> Result<()> {
        let Self { chunk, content, gone } = self;
        if content == CONTENT_WITH_PACKED_BODIES {
            let value = store.get(&chunk.key(content))?.ok_or_else(lost)?;
            let mut records = value.as_slice();
            for seq in chunk.seqs() {
                let packed = MessageRecord::take(&mut records)?.packed();
                packed
                    .into_iter()
                    .filter(|_| going & !gone & chunk.bit(seq) != 0)
                    .for_each(|body| released.add(body));
            }
        }
        if gone | going == chunk.all() {
            writes.insert(chunk.key(content), None);
            writes.extend((gone != 0).then(|| (chunk.key(GONE), None)));
        } else {
            writes.insert(chunk.key(GONE), Some((gone | going).to_be_bytes().into()));
        }
        Ok(())
    }
}

pub fn put(messages: &BTreeMap<(QueueId, Seq), Arc<Message>>, serial: &mut Serial, writes: &mut Writes) {
    let is_one_queue =
        messages.keys().next().map(|first| first.0) == messages.keys().next_back().map(|last| last.0);
    let bodies = messages.values().map(|message| &message.body);
    let packing = if is_one_queue { Packing::default() } else { Packing::new(bodies, serial, writes) };
    let mut messages = messages.iter().peekable();
    while let Some(&(&(queue, first), _)) = messages.peek() {
        let (mut chunk, mut value, mut content) = (Chunk { queue, first, count: 0 }, Vec::new(), CONTENT);
        while let Some(&(&place, message)) = messages.peek()
            && place == (queue, chunk.seqs().end)
            && u32::from(chunk.count) < Mask::BITS
        {
            let (packed, before) = (packing.find(&message.body), value.len());
            let least =
                message.headers.packed().len() + if packed.is_some() { 0 } else { message.body.len() };
            // Leaves room for the record's other fields, so that a chunk is seldom more than one part.
            if before > 0 && before + least + 100 > PART_BYTES {
                break;
            }
            record::put_message(message, packed, &mut value);
            content = if packed.is_some() { CONTENT_WITH_PACKED_BODIES } else { content };
            chunk.count += 1;
            messages.next();
        }
        writes.insert(chunk.key(content), Some(value));
    }
}

pub fn delete(
    store: &dyn Store,
    messages: BTreeSet<(QueueId, Seq)>,
    released: &mut Released,
    writes: &mut Writes,
) -> Result<()> {
    let mut messages = messages.into_iter().peekable();
    while let Some(&(queue, seq)) = messages.peek() {
        let stored =
            Stored::find(store, queue, seq)?.filter(|stored| stored.chunk.first <= seq).ok_or_else(lost)?;
        let (chunk, mut going) = (stored.chunk, 0);
        while let Some((_, seq)) =
            messages.next_if(|(other, seq)| *other == queue && chunk.seqs().contains(seq))
        {
            going |= chunk.bit(seq);
        }
        stored.remove(store, going, released, writes)?;
    }
    Ok(())
}

/// Deletes the chunk whose content has this key.
pub fn sweep(
    store: &dyn Store,
    queue: QueueId,
    key: &[u8],
    released: &mut Released,
    writes: &mut Writes,
) -> Result<()> {
    let (chunk, content @ CONTENT..) = Chunk::from_key(queue, key)? else { return Ok(()) };
    let gone = store.get(&chunk.key(GONE))?.map_or(Ok(0), |mask| Fields(&mask).number())?;
    Stored { chunk, content, gone }.remove(store, chunk.all(), released, writes)
}

/// The first of the queue's messages in `seqs`, until there are `bytes` of them.
pub fn read(
    store: &dyn Store,
    queue: QueueId,
    seqs: Range<Seq>,
    bytes: usize,
    unpacker: &mut Unpacker,
) -> Result<Vec<(Seq, Arc<Message>)>> {
    let (mut found, mut size, mut gone): (Vec<_>, usize, Mask) = (Vec::new(), 0, 0);
    store.scan(from(queue, seqs.start), &mut |key, mut value| {
        let (chunk, part) = Chunk::from_key(queue, key)?;
        if part == GONE {
            gone = Fields(value).number()?;
            return Ok(ControlFlow::Continue(()));
        }
        let gone = std::mem::take(&mut gone);
        for seq in chunk.seqs() {
            let record = MessageRecord::take(&mut value)?;
            if seqs.contains(&seq) && gone & chunk.bit(seq) == 0 {
                let (packed, message) = (record.packed(), record.into_message());
                size =
                    size.saturating_add(message.size()).saturating_add(packed.map_or(0, |body| body.length));
                found.push((seq, message, packed));
            }
            if size >= bytes || seq + 1 >= seqs.end {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;

    let complete = found.into_iter().map(|(seq, message, packed)| match packed {
        Some(body) => Ok((seq, Arc::new(Message { body: unpacker.body(store, body)?, ..message }))),
        None => Ok((seq, Arc::new(message))),
    });
    complete.collect()
}

/// `None` unless the key is that of a chunk's content.
pub fn seqs_with_content(queue: QueueId, key: &[u8]) -> Option<Range<Seq>> {
    let (chunk, part) = Chunk::from_key(queue, key).ok()?;
    (part != GONE && chunk.key(part) == key).then(|| chunk.seqs())
}

pub fn get(
    store: &dyn Store,
    queue: QueueId,
    seq: Seq,
    unpacker: &mut Unpacker,
) -> Result<(Seq, Arc<Message>)> {
    read(store, queue, seq..seq + 1, 1, unpacker)?.pop().ok_or_else(lost)
}

fn from(queue: QueueId, seq: Seq) -> Range<Key> {
    key::message(queue, seq)..key::section(queue, key::MESSAGES + 1)
}

pub fn lost() -> super::Error {
    damaged("a queue lacks a message that it has counted")
}
