//! The blocks in which the index keeps its entries.
//!
//! | Part of a block | Encoding |
//! |---|---|
//! | Fields, of which there are none yet | [Fields](crate::store::sled::encoding) |
//! | CRC-32 of the entries | 4 bytes, big-endian |
//! | The entries, none of which is a deletion | Entries |
//!
//! The checksum comes first because a seal covers only the start of each of sled's values.

use std::ops::RangeInclusive;

use crate::store::sled::encoding::{Value, decode_entries, put_entry, put_fields, take_fields};
use crate::store::{Key, key};

/// A block is split once its entries exceed this size. Larger blocks would take less memory in sled, but make
/// each change to a key dearer.
pub const BLOCK_BYTES: usize = 1024;

const PREFIX: &[u8] = b"b";
/// The name of the last block, which has no upper bound.
pub const LAST: &[u8] = b"c";

pub type Entry = (Key, Value);

/// Consecutive entries of the index.
pub struct Block {
    /// The block's key in sled, which states the greatest key that it may hold.
    pub name: Key,
    pub entries: Vec<Entry>,
}

/// The name of a block whose upper bound is `key`.
pub fn name(key: &[u8]) -> Key {
    [PREFIX, key].concat()
}

/// The names of the block that would hold `key`, and of all later blocks.
pub fn names_from(key: &[u8]) -> RangeInclusive<Key> {
    name(key)..=LAST.into()
}

pub fn is_name(sled_key: &[u8]) -> bool {
    sled_key.starts_with(PREFIX) || sled_key == LAST
}

impl Block {
    pub fn decode(name: &[u8], mut bytes: &[u8]) -> Option<Self> {
        let [] = take_fields(&mut bytes)?;
        let (checksum, entries) = bytes.split_first_chunk()?;
        let entries = (crc32fast::hash(entries) == u32::from_be_bytes(*checksum)).then_some(entries)?;
        let entries = decode_entries(entries)?.into_iter().map(|(key, value)| Some((key, value?)));
        Some(Self { name: name.into(), entries: entries.collect::<Option<_>>()? })
    }

    /// Whether `key` is at or below the block's upper bound.
    pub fn reaches(&self, key: &[u8]) -> bool {
        self.name.strip_prefix(PREFIX).is_none_or(|bound| key <= bound)
    }

    /// The least key that belongs to a later block, or `None` if this is the last.
    pub fn next_key(&self) -> Option<Key> {
        self.name.strip_prefix(PREFIX).map(key::after)
    }

    /// Encodes the entries as blocks of about equal size, each with its name. The last keeps this block's name.
    pub fn encode(&self) -> Vec<(Key, Vec<u8>)> {
        let whole = self.encode_in_pieces(usize::MAX);
        let bytes = whole.first().map_or(0, |(_, bytes)| bytes.len());
        if bytes <= BLOCK_BYTES { whole } else { self.encode_in_pieces(bytes / bytes.div_ceil(BLOCK_BYTES)) }
    }

    fn encode_in_pieces(&self, piece_bytes: usize) -> Vec<(Key, Vec<u8>)> {
        let (mut blocks, mut entries, mut previous) = (Vec::new(), Vec::new(), &[][..]);
        for ((key, value), count) in self.entries.iter().zip(1..) {
            put_entry(&mut entries, previous, key, Some(value));
            previous = key;
            let is_last = count == self.entries.len();
            if is_last || entries.len() >= piece_bytes {
                blocks.push((if is_last { self.name.clone() } else { name(key) }, with_header(&entries)));
                entries.clear();
                previous = &[];
            }
        }
        blocks
    }
}

/// Makes a block of encoded entries.
pub fn with_header(entries: &[u8]) -> Vec<u8> {
    let mut block = Vec::with_capacity(entries.len() + 8);
    put_fields(&mut block, &[]);
    block.extend(crc32fast::hash(entries).to_be_bytes());
    block.extend(entries);
    block
}
