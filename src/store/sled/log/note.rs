//! The note in `log-end`, which says how much of the log is synced.
//!
//! A damaged last record looks like one that a crash has torn, and the note tells them apart. It is written
//! after each sync but never synced itself, so it may lag after a power cut. A bad note is ignored.
//!
//! | Part | Encoding |
//! |---|---|
//! | CRC-32 of the string that follows | 4 bytes, big-endian |
//! | Fields: segment, offset | A string of [fields](crate::store::sled::encoding) |

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{Position, SegmentId};
use crate::store::sled::encoding::{put_fields, take_fields};
use crate::store::sled::if_exists;

pub fn write(file: &File, end: Position) -> io::Result<()> {
    let mut fields = Vec::new();
    put_fields(&mut fields, &[end.segment.0, end.offset]);
    file.write_all_at(&[&crc32fast::hash(&fields).to_be_bytes(), &fields[..]].concat(), 0)
}

pub fn read(path: &Path) -> io::Result<Option<Position>> {
    Ok(if_exists(fs::read(path))?.and_then(|bytes| decode(&bytes)))
}

fn decode(bytes: &[u8]) -> Option<Position> {
    let (checksum, fields) = bytes.split_first_chunk()?;
    let mut rest = fields;
    let [segment, offset] = take_fields(&mut rest)?;
    (crc32fast::hash(&fields[..fields.len() - rest.len()]) == u32::from_be_bytes(*checksum))
        .then_some(Position { segment: SegmentId(segment), offset })
}
