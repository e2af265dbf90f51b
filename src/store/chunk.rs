//! A queue's messages are stored in chunks, because a store's cost is mostly per key.
//!
//! A chunk is written once. Removing a message sets a bit beside it, and the last removal deletes both.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use itertools::Itertools;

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

/// About a hundred pages' worth.
const MOST_REMEMBERED: usize = 16_384;
/// Room for a record's fields other than its headers and body.
const RECORD_OVERHEAD: usize = 100;

/// A chunk as the store has it.
#[derive(Clone, Copy)]
struct Stored {
    chunk: Chunk,
    content: u8,
    gone: Mask,
}

/// Remembers the chunks that have been written or read, by their last message. Most are removed soon
/// after, which then takes no search of the store.
#[derive(Default)]
pub struct Chunks(BTreeMap<(QueueId, Seq), Stored>);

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

    fn place(self) -> (QueueId, Seq) {
        (self.queue, self.seqs().end - 1)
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

impl Chunks {
    fn remember(&mut self, stored: Stored) {
        if self.0.len() >= MOST_REMEMBERED {
            self.0.clear();
        }
        self.0.insert(stored.chunk.place(), stored);
    }

    /// The messages must be in order.
    pub fn put(
        &mut self,
        mut messages: &[((QueueId, Seq), Arc<Message>)],
        serial: &mut Serial,
        writes: &mut Writes,
    ) {
        let is_one_queue = messages.first().map(|first| first.0.0) == messages.last().map(|last| last.0.0);
        let bodies = messages.iter().map(|(_, message)| &message.body);
        let packing = if is_one_queue { Packing::default() } else { Packing::new(bodies, serial, writes) };
        while let Some(&((queue, first), _)) = messages.first() {
            let run = messages.iter().zip(first..).take(Mask::BITS as usize);
            let run =
                run.take_while(|((place, _), seq)| *place == (queue, *seq)).map(|((_, message), _)| message);
            let sizes = run.clone().scan(0, |sum, message| {
                *sum += RECORD_OVERHEAD + message.headers.packed().len() + message.body.len();
                Some(*sum)
            });
            let mut value =
                Vec::with_capacity(sizes.find_or_last(|&sum| sum >= PART_BYTES).unwrap_or(0).min(PART_BYTES));
            let (mut chunk, mut content) = (Chunk { queue, first, count: 0 }, CONTENT);
            for message in run {
                let packed = packing.find(&message.body);
                let least =
                    message.headers.packed().len() + if packed.is_some() { 0 } else { message.body.len() };
                // So that a chunk is seldom more than one part.
                if !value.is_empty() && value.len() + least + RECORD_OVERHEAD > PART_BYTES {
                    break;
                }
                record::put_message(message, packed, &mut value);
                content = if packed.is_some() { CONTENT_WITH_PACKED_BODIES } else { content };
                chunk.count += 1;
            }
            messages = &messages[chunk.count.into()..];
            if content == CONTENT_WITH_PACKED_BODIES {
                value.shrink_to_fit();
            }
            writes.insert(chunk.key(content), Some(value));
            self.remember(Stored { chunk, content, gone: 0 });
        }
    }

    /// The first of the queue's messages in `seqs`, until there are `bytes` of them.
    pub fn read(
        &mut self,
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
            self.remember(Stored { chunk, content: part, gone });
            for seq in chunk.seqs() {
                let record = MessageRecord::take(&mut value)?;
                if seqs.contains(&seq) && gone & chunk.bit(seq) == 0 {
                    let (packed, message) = (record.packed(), record.into_message());
                    size = size
                        .saturating_add(message.size())
                        .saturating_add(packed.map_or(0, |body| body.length));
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

    /// The messages must be in order.
    pub fn delete(
        &mut self,
        store: &dyn Store,
        messages: Vec<(QueueId, Seq)>,
        released: &mut Released,
        writes: &mut Writes,
    ) -> Result<()> {
        let mut messages = messages.into_iter().peekable();
        while let Some(&(queue, seq)) = messages.peek() {
            let holds = |chunk: Chunk, (queue, seq)| chunk.queue == queue && chunk.seqs().contains(&seq);
            let holds_first = |stored: &Stored| holds(stored.chunk, (queue, seq));
            let stored =
                match self.0.range((queue, seq)..).next().map(|(_, &stored)| stored).filter(holds_first) {
                    Some(remembered) => remembered,
                    None => Stored::find(store, queue, seq)?.filter(holds_first).ok_or_else(lost)?,
                };
            let (chunk, mut going) = (stored.chunk, 0);
            while let Some((_, seq)) = messages.next_if(|&place| holds(chunk, place)) {
                going |= chunk.bit(seq);
            }
            stored.remove(store, going, released, writes)?;
            if stored.gone | going == chunk.all() {
                self.0.remove(&chunk.place());
            } else if let Some(remembered) = self.0.get_mut(&chunk.place()) {
                remembered.gone |= going;
            }
        }
        Ok(())
    }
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
    Chunks::default().read(store, queue, seq..seq + 1, 1, unpacker)?.pop().ok_or_else(lost)
}

fn from(queue: QueueId, seq: Seq) -> Range<Key> {
    key::message(queue, seq)..key::section(queue, key::MESSAGES + 1)
}

pub fn lost() -> super::Error {
    damaged("a queue lacks a message that it has counted")
}
