//! A seal vouches for all that precedes it in sled's file: it is written once that is synced, and
//! says what the tree then held.

use bytes::Buf;

use super::log::Tag;

/// It is in the tree only for a moment, which the record that sets it marks.
pub const KEY: &[u8] = b"\xfeseal";
/// No value of the store's starts like this, and no key of a part ends as [`KEY`] does.
const MARK: &[u8] = &[0xff; 4];

/// sled checks each value that it has, so this much is enough to tell one from its predecessor.
const SAMPLE_BYTES: usize = 1024;
/// About what sled adds to a key and its value.
const ENTRY_OVERHEAD: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seal {
    /// The first log whose writes the tree may lack.
    pub next_log: Tag,
    pub summary: Summary,
}

/// Sums over entries, which can therefore be added and taken away in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Summary {
    pub bytes: u64,
    checksum: u64,
}

/// What a [`Summary`] needs of a value.
#[derive(Clone, Copy)]
pub struct Sample {
    pub length: u32,
    checksum: u32,
}

impl Seal {
    pub fn encode(self) -> Vec<u8> {
        let numbers = [self.next_log, self.summary.bytes, self.summary.checksum].map(u64::to_be_bytes);
        [MARK, numbers.as_flattened()].concat()
    }

    /// Its page spans the start of the parts' keys, and so has no prefix.
    pub fn decode(key: &[u8], value: &[u8]) -> Option<Self> {
        let mut rest = value.strip_prefix(MARK).filter(|_| key == KEY)?;
        let mut number = || rest.try_get_u64().ok();
        Some(Self { next_log: number()?, summary: Summary { bytes: number()?, checksum: number()? } })
    }
}

impl Sample {
    pub fn of(value: &[u8]) -> Self {
        Self {
            length: value.len() as u32,
            checksum: crc32fast::hash(&value[..value.len().min(SAMPLE_BYTES)]),
        }
    }
}

impl Summary {
    /// The tree's own keys do not count.
    pub fn of(key: &[u8], value: Sample) -> Self {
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
