//! Reads the two log files of formats 2 to 4, `log.0` and `log.1`.
//!
//! The files were overwritten again and again, so what follows the last record is left from earlier uses. Each
//! use has a tag, one greater than the last.
//!
//! | Field of a record | Bytes |
//! |---|---|
//! | Tag | 8 |
//! | Length of the writes | 8 |
//! | Each write: the key's length, the value's length or [`DELETED`], the key, the value | 4, 8, any, any |
//! | CRC-32 of all the above | 4 |
//!
//! A damaged last record looks like one that a crash has torn. To tell them apart, each sync was followed
//! by a *note* in the file `synced`: the log's tag and length, with their CRC-32. A note may lag.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Buf;
use memchr::memmem;

use crate::store::Writes;
use crate::store::sled::if_exists;

/// The number of one use of a log file. Even tags go to `log.0`, and odd ones to `log.1`.
pub type Tag = u64;

const DELETED: u64 = u64::MAX;
const HEAD_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = 4;
const NOTE_BYTES: usize = HEAD_BYTES + CHECKSUM_BYTES;
const NOTES: &str = "synced";
pub const FILES: [&str; 3] = ["log.0", "log.1", NOTES];

fn path(directory: &Path, tag: Tag) -> PathBuf {
    directory.join(format!("log.{}", tag % 2))
}

/// What a log's file holds.
#[derive(Default)]
pub struct Content {
    pub writes: Writes,
    /// Descriptions of the damage found. A torn last record was never confirmed, and is not listed.
    pub faults: Vec<String>,
    /// Whether the file has a later tag than was asked for.
    pub is_ahead: bool,
    tag: Tag,
    end: usize,
}

impl Content {
    /// Reads both logs, the older first. With no `first` tag to go by, it takes whatever the files hold.
    pub fn read_both(directory: &Path, first: Option<Tag>) -> io::Result<Vec<Self>> {
        let read = |index: Tag| {
            let wanted = first.map(|first| first.wrapping_add(index));
            Self::read(directory, wanted.unwrap_or(index), wanted)
        };
        let mut both = vec![read(0)?, read(1)?];
        if is_later(both[0].tag, both[1].tag) {
            both.reverse();
        }
        Ok(both)
    }

    fn read(directory: &Path, parity: Tag, wanted: Option<Tag>) -> io::Result<Self> {
        let path = path(directory, parity);
        let (bytes, notes) = (read_or_nothing(&path)?, read_or_nothing(&directory.join(NOTES))?);
        let note = notes.get(note_offset(parity)..).and_then(decode_note);
        // The tags that the file and its note say it was last used with.
        let mut uses = tag_of_first_record(&bytes).into_iter().chain(note.map(|(tag, _)| tag));
        let later = uses.find(|&tag| wanted.is_none_or(|wanted| is_later(tag, wanted)));
        let mut content = Self { is_ahead: wanted.is_some() && later.is_some(), ..Self::default() };
        if content.is_ahead {
            content.faults.push(format!("sled lacks what came before {}", path.display()));
        }
        let Some(tag) = later.or(wanted) else { return Ok(content) };
        content.tag = tag;
        let mut bad_offsets = content.take_records(&bytes);
        if note.is_some_and(|(noted, length)| noted == tag && length > content.end as u64) {
            bad_offsets.push(content.end);
        }
        content.faults.extend(bad_offsets.into_iter().map(|at| match bytes.len() {
            0 => format!("{} is missing or empty", path.display()),
            _ => format!("{} has a bad record at byte {at}", path.display()),
        }));
        Ok(content)
    }

    /// Takes every intact record that has this log's tag, also beyond a bad one. Returns the offsets of
    /// the bad ones.
    fn take_records(&mut self, bytes: &[u8]) -> Vec<usize> {
        let mut bad_offsets = Vec::new();
        loop {
            let mut rest = &bytes[self.end..];
            if let Some(mut record) = take_record(&mut rest, self.tag) {
                while let Some((key, value)) = take_write(&mut record) {
                    self.writes.insert(key.into(), value.map(Into::into));
                }
                bad_offsets.extend((!record.is_empty()).then_some(self.end));
                self.end = bytes.len() - rest.len();
            } else if let Some(gap) =
                rest.get(1..).and_then(|after| memmem::find(after, &self.tag.to_be_bytes()))
            {
                // No record is begun until the one before it is synced, so this one was not torn.
                bad_offsets.push(self.end);
                self.end += 1 + gap;
            } else {
                return bad_offsets;
            }
        }
    }
}

fn tag_of_first_record(mut bytes: &[u8]) -> Option<Tag> {
    let tag = Tag::from_be_bytes(*bytes.first_chunk()?);
    take_record(&mut bytes, tag).map(|_| tag)
}

fn is_later(tag: Tag, other: Tag) -> bool {
    (1..u32::MAX.into()).contains(&tag.wrapping_sub(other))
}

fn read_or_nothing(path: &Path) -> io::Result<Vec<u8>> {
    Ok(if_exists(std::fs::read(path))?.unwrap_or_default())
}

fn note_offset(tag: Tag) -> usize {
    (tag % 2) as usize * NOTE_BYTES
}

fn decode_note(note: &[u8]) -> Option<(Tag, u64)> {
    let (mut fields, mut checksum) = note.split_at_checked(HEAD_BYTES)?;
    (checksum.try_get_u32().ok()? == crc32fast::hash(fields)).then(|| (fields.get_u64(), fields.get_u64()))
}

/// The writes of the next record, if that is whole and has the tag.
fn take_record<'a>(input: &mut &'a [u8], tag: Tag) -> Option<&'a [u8]> {
    let mut rest = *input;
    let (found, length) = (rest.try_get_u64().ok()?, rest.try_get_u64().ok()?);
    let writes = rest.split_off(..length.try_into().ok()?).filter(|_| found == tag)?;
    (rest.try_get_u32().ok()? == crc32fast::hash(&input[..HEAD_BYTES + writes.len()])).then(|| {
        *input = rest;
        writes
    })
}

/// Takes the next key and value. It leaves the input as it is unless they are complete.
fn take_write<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let mut rest = *input;
    let (key_bytes, value_bytes) = (rest.try_get_u32().ok()?, rest.try_get_u64().ok()?);
    let key = rest.split_off(..key_bytes as usize)?;
    let value = match value_bytes {
        DELETED => None,
        _ => Some(rest.split_off(..value_bytes.try_into().ok()?)?),
    };
    *input = rest;
    Some((key, value))
}
