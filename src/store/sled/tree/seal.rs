//! A *seal* is a commit record in sled's file. It is written once all that precedes it is synced, and has
//! a checksum of what the tree then held. Recovery returns to the last seal.
//!
//! | Part of a seal's value | Bytes, big-endian |
//! |---|---|
//! | [`MARK`] | 4 |
//! | [`Seal::next_log`] | 8 |
//! | The [`Summary`]: bytes, checksum | 8, 8 |
//! | Ignored | Any |

use bytes::Buf;

/// The key of a seal. It is removed again at once: the record that sets it is what marks the file. No key
/// with this first byte counts towards a [`Summary`].
pub const KEY: &[u8] = b"\xfeseal";
/// The start of a seal's value. No other value starts like this under a key that ends as [`KEY`] does.
const MARK: &[u8] = &[0xff; 4];

/// How much of a value is checksummed. sled checks each value itself, so this is enough to tell one from
/// its predecessor.
pub const SAMPLE_BYTES: usize = 1024;
/// About what sled adds to a key and its value.
const ENTRY_OVERHEAD: usize = 24;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Seal {
    /// In formats 3 and 4, the tag of the first log file whose writes the tree may lack. Otherwise zero.
    pub next_log: u64,
    pub summary: Summary,
}

/// The size and checksum of a set of entries. Both are sums, so entries can be added and taken away in
/// any order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Summary {
    pub bytes: u64,
    checksum: u64,
}

/// A value's length and the checksum of its start, which is what a [`Summary`] needs of it.
#[derive(Clone, Copy)]
pub struct Digest {
    pub length: u32,
    pub checksum: u32,
}

impl Seal {
    pub fn encode(self) -> Vec<u8> {
        let numbers = [self.next_log, self.summary.bytes, self.summary.checksum].map(u64::to_be_bytes);
        [MARK, numbers.as_flattened()].concat()
    }

    /// Parses a seal, if this key and value are one. The key is complete in sled's file, because its page
    /// spans keys with different first bytes and so has no common prefix.
    pub fn decode(key: &[u8], value: &[u8]) -> Option<Self> {
        let mut rest = value.strip_prefix(MARK).filter(|_| key == KEY)?;
        let mut number = || rest.try_get_u64().ok();
        Some(Self { next_log: number()?, summary: Summary { bytes: number()?, checksum: number()? } })
    }
}

impl Digest {
    pub fn of(value: &[u8]) -> Self {
        Self {
            length: value.len() as u32,
            checksum: crc32fast::hash(&value[..value.len().min(SAMPLE_BYTES)]),
        }
    }
}

impl Summary {
    /// The summary of one entry. It is empty for a key that starts as [`KEY`] does.
    pub fn of(key: &[u8], value: Digest) -> Self {
        if key.first() == KEY.first() {
            return Self::default();
        }
        let mut checksum = crc32fast::Hasher::new_with_initial(value.checksum);
        checksum.update(key);
        Self {
            bytes: (ENTRY_OVERHEAD + key.len()) as u64 + u64::from(value.length),
            checksum: checksum.finalize().into(),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.wrapping_add(other.bytes),
            checksum: self.checksum.wrapping_add(other.checksum),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.wrapping_sub(other.bytes),
            checksum: self.checksum.wrapping_sub(other.checksum),
        }
    }
}
