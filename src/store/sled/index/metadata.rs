//! What the index records about the log: where a replay starts, and how much of each segment is in use.

use std::collections::BTreeMap;
use std::path::Path;

use crate::store::Key;
use crate::store::sled::encoding::{put_fields, take_fields};
use crate::store::sled::log::{Lengths, LogDir, Position, SegmentId};

pub const CHECKPOINT_KEY: &[u8] = b"m";
const USAGE_PREFIX: &[u8] = b"u";

/// The last checkpoint that was completed.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    /// The random number from which the tags of the store's records are made.
    pub salt: u64,
    /// The index has every commit before this position, and may have parts of later ones.
    pub position: Position,
}

/// How much of a segment the index points to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub live_bytes: u64,
    /// The end of the last value that the index has pointed to. The file must be at least this long.
    pub length: u64,
}

/// All the metadata of an index. A segment with no live bytes has no usage.
#[derive(Default)]
pub struct Metadata {
    pub checkpoint: Option<Checkpoint>,
    pub usage: BTreeMap<SegmentId, Usage>,
}

pub fn usage_key(segment: SegmentId) -> Key {
    [USAGE_PREFIX, &segment.0.to_be_bytes()].concat()
}

pub fn is_key(sled_key: &[u8]) -> bool {
    sled_key == CHECKPOINT_KEY || sled_key.starts_with(USAGE_PREFIX)
}

/// Describes an index in this directory that matches its seal and yet cannot be decoded.
pub fn describe_bad(directory: &Path) -> String {
    format!("{} holds no valid index", directory.join("db").display())
}

fn encode(fields: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_fields(&mut bytes, fields);
    bytes
}

impl Checkpoint {
    pub fn encode(self) -> Vec<u8> {
        encode(&[self.salt, self.position.segment.0, self.position.offset])
    }
}

impl Usage {
    pub fn encode(self) -> Vec<u8> {
        encode(&[self.live_bytes, self.length])
    }
}

impl Metadata {
    /// Adds one of sled's keys for which [`is_key`] holds. Returns `None` if it is malformed.
    pub fn add(&mut self, key: &[u8], mut value: &[u8]) -> Option<()> {
        if let Some(segment) = key.strip_prefix(USAGE_PREFIX) {
            let [live_bytes, length] = take_fields(&mut value)?;
            self.usage.insert(
                SegmentId(u64::from_be_bytes(segment.try_into().ok()?)),
                Usage { live_bytes, length },
            );
        } else {
            let [salt, segment, offset] = take_fields(&mut value)?;
            self.checkpoint =
                Some(Checkpoint { salt, position: Position { segment: SegmentId(segment), offset } });
        }
        Some(())
    }

    /// Describes each segment that is in use and is missing or too short.
    pub fn check_segments(&self, log: &LogDir, lengths: &Lengths) -> Vec<String> {
        let check = |(&segment, usage): (_, &Usage)| match lengths.get(&segment) {
            None => Some(log.describe_missing(segment)),
            Some(&length) => (length < usage.length).then(|| log.describe_short(segment, length)),
        };
        self.usage.iter().filter_map(check).collect()
    }
}
