//! A small body that goes to several queues is stored once, in a pack with others of its batch. The
//! pack is deleted when no stored message refers to it any more.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;

use super::record::{self, Packed};
use super::{Result, Store, Writes, damaged, key};
use crate::model::{Content, Serial};

/// The smallest body that is shared. A smaller one costs less to repeat than to look up.
const SMALLEST_SHARED: usize = 128;
/// The most bytes in a pack. One body that stays keeps them all.
const PACK_BYTES: usize = 8000;

/// Where the shared bodies of one batch have gone.
#[derive(Default)]
pub struct Packing(HashMap<Identity, Packed>);

/// A body's address and length. They identify it, because the copies of a message share one allocation.
type Identity = (usize, usize);

fn identity(body: &Bytes) -> Identity {
    (body.as_ptr().addr(), body.len())
}

impl Packing {
    /// Packs each body that occurs more than once.
    pub fn new<'a>(
        bodies: impl Iterator<Item = &'a Content> + Clone,
        serial: &mut Serial,
        writes: &mut Writes,
    ) -> Self {
        let bodies = bodies.filter_map(|body| match body {
            Content::Small(bytes) if bytes.len() >= SMALLEST_SHARED => Some(bytes),
            _ => None,
        });
        let mut copies: HashMap<Identity, u64> = HashMap::default();
        bodies.clone().for_each(|body| *copies.entry(identity(body)).or_default() += 1);
        let shared = bodies
            .filter_map(|body| Some((body, copies.remove(&identity(body)).filter(|&count| count > 1)?)));

        let (mut packing, mut shared) = (Self::default(), shared.peekable());
        while shared.peek().is_some() {
            let (pack, mut content, mut references) = (serial.advance(), Vec::new(), 0);
            while let Some((body, count)) =
                shared.next_if(|(body, _)| content.is_empty() || content.len() + body.len() <= PACK_BYTES)
            {
                packing.0.insert(identity(body), Packed { pack, offset: content.len(), length: body.len() });
                content.extend_from_slice(body);
                references += count;
            }
            writes.extend([
                (key::pack(pack), Some(content)),
                (key::pack_references(pack), Some(record::encode(&references))),
            ]);
        }
        packing
    }

    pub fn find(&self, body: &Content) -> Option<Packed> {
        let Content::Small(bytes) = body else { return None };
        self.0.get(&identity(bytes)).copied()
    }
}

/// How many references to each pack one commit gives up.
#[derive(Default)]
pub struct ReleasedPacks(BTreeMap<Serial, u64>);

impl ReleasedPacks {
    pub fn add(&mut self, body: Packed) {
        *self.0.entry(body.pack).or_default() += 1;
    }

    /// Lowers the stored reference counts, and deletes the packs whose count reaches zero.
    pub fn apply(self, store: &dyn Store, writes: &mut Writes) -> Result<()> {
        for (pack, released) in self.0 {
            let references: u64 =
                record::take(&mut &*store.get(&key::pack_references(pack))?.ok_or_else(missing)?)?;
            match references.checked_sub(released).ok_or_else(missing)? {
                0 => writes.extend([(key::pack(pack), None), (key::pack_references(pack), None)]),
                left => _ = writes.insert(key::pack_references(pack), Some(record::encode(&left))),
            }
        }
        Ok(())
    }
}

/// Reads shared bodies for one batch, so that the queues which share a body share it in memory too.
#[derive(Default)]
pub struct Unpacker {
    bodies: HashMap<(Serial, usize), Content>,
    /// The pack that was read last, which is likely to hold the next body too.
    last_pack: Option<(Serial, Vec<u8>)>,
}

impl Unpacker {
    pub fn body(&mut self, store: &dyn Store, Packed { pack, offset, length }: Packed) -> Result<Content> {
        if let Some(body) = self.bodies.get(&(pack, offset)) {
            return Ok(body.clone());
        }
        let (_, content) = match self.last_pack.take().filter(|(last, _)| *last == pack) {
            Some(last) => self.last_pack.insert(last),
            None => self.last_pack.insert((pack, store.get(&key::pack(pack))?.ok_or_else(missing)?)),
        };
        let body = content.get(offset..).and_then(|rest| rest.get(..length)).ok_or_else(missing)?;
        Ok(self.bodies.entry((pack, offset)).or_insert(Content::Small(Bytes::copy_from_slice(body))).clone())
    }
}

fn missing() -> super::Error {
    damaged("a shared body is missing")
}
