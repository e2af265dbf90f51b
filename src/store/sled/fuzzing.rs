//! The check behind the fuzz target `log`, which needs the store's private decoders.

use super::encoding::Value;
use super::index::block::{self, Block};
use super::index::metadata::{CHECKPOINT_KEY, Metadata};
use super::log::record::{self, Encoded, Found};
use super::log::{Position, SegmentId};
use crate::store::Writes;

const SALT: u64 = u64::from_be_bytes(*b"the tag\0");
const START: Position = Position { segment: SegmentId(0), offset: 0 };

/// Decodes any bytes as a segment, as a record or block whose checksum is right, and as metadata.
pub fn decode_anything(input: &[u8]) {
    let head = [&SALT.to_be_bytes(), &(input.len() as u64).to_be_bytes(), input].concat();
    let record = [&head[..], &record::checksum(START, &head).to_be_bytes(), input].concat();
    for segment in [input, &record] {
        assert!(record::decode_all(segment, START, SALT).count() <= segment.len());
    }
    if let Some(block) = Block::decode(block::LAST, &block::with_header(input)) {
        let pieces = block.encode().into_iter().map(|(name, bytes)| Block::decode(&name, &bytes));
        let entries: Vec<_> =
            pieces.flat_map(|piece| piece.expect("a block can be read back").entries).collect();
        assert_eq!(entries, block.entries);
    }
    Metadata::default().add(CHECKPOINT_KEY, input);
}

/// Writes the commits to a segment, and has `damage` change its bytes. Each record that is then read without
/// a fault must be the commit that was written there, and each record that was left alone must be read.
pub fn write_damage_and_read(commits: &[Writes], damage: impl FnOnce(&mut Vec<u8>)) {
    let (mut segment, mut extents) = (Vec::new(), Vec::new());
    for writes in commits {
        let start = segment.len();
        let record = Encoded::new(writes.clone(), Position { offset: start as u64, ..START }, SALT, 0);
        record.buffers().for_each(|buffer| segment.extend(buffer));
        extents.push(start..segment.len());
    }
    let mut damaged = segment.clone();
    damage(&mut damaged);

    let mut is_read = vec![false; commits.len()];
    for found in record::decode_all(&damaged, START, SALT) {
        let Found::Record(record) = found else { continue };
        // A fuzzer knows the tag, and may build a record of its own. Nothing is promised after that.
        let Some(index) = extents.iter().position(|it| *it == (record.start as usize..record.end as usize))
        else {
            return;
        };
        if record.bad_values.is_empty() {
            let bytes = |value| match value {
                Value::Inline(bytes) => bytes,
                Value::Pointer(pointer) => damaged[pointer.offset as usize..pointer.end() as usize].to_vec(),
            };
            let writes: Writes =
                record.changes.into_iter().map(|(key, value)| (key, value.map(bytes))).collect();
            assert_eq!(writes, commits[index]);
            is_read[index] = true;
        }
    }
    for (extent, is_read) in extents.into_iter().zip(is_read) {
        assert_eq!(is_read, damaged.get(extent.clone()) == segment.get(extent));
    }
}
