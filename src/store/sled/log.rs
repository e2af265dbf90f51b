//! One of the two files of the log.
//!
//! The files are overwritten again and again, since a sync costs half as much when it changes neither a
//! file's size nor its blocks. So what follows the last record is left from earlier uses. Each use has a
//! tag, one greater than the last. The first tag is random, so that no old message body can pass for a
//! record.
//!
//! | Field of a record | Bytes |
//! |---|---|
//! | Tag | 8 |
//! | Length of the writes | 8 |
//! | Each write: the key's length, the value's length or [`DELETED`], the key, the value | 4, 8, any, any |
//! | CRC-32 of all the above | 4 |
//!
//! A damaged last record looks like one that a crash has torn. To tell them apart, each sync is followed
//! by a *note* in the file `synced`: the log's tag and length, with their CRC-32. That file is never
//! synced itself, so a note may lag.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Buf;
use memchr::memmem;

use super::space::Space;
use crate::store::{Result, Writes, damaged};

/// The number of one use of a log file. Even tags go to `log.0`, and odd ones to `log.1`.
pub type Tag = u64;

const DELETED: u64 = u64::MAX;
const HEAD_BYTES: usize = 16;
const WRITE_HEAD_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
const NOTE_BYTES: usize = HEAD_BYTES + CHECKSUM_BYTES;
const NOTES: &str = "synced";

/// A file grows by this much at a time.
const STEP: usize = 1 << 20;
const BUFFER_BYTES: usize = 256 << 10;

/// A log file that is open for appending.
pub struct Log {
    file: BufWriter<Arc<File>>,
    notes: File,
    tag: Tag,
    end: usize,
    capacity: usize,
}

fn path(directory: &Path, tag: Tag) -> PathBuf {
    directory.join(format!("log.{}", tag % 2))
}

/// Draws the first tag of a new store. Fails if there is a log already.
pub fn first_tag(directory: &Path) -> Result<Tag> {
    if path(directory, 0).try_exists()? {
        return Err(damaged("there is a log, but sled has lost its place in it"));
    }
    Ok(getrandom::u64().map_err(io::Error::other)?)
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
    last_record: Vec<u8>,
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
        let (mut bad_offsets, mut last_start) = (Vec::new(), 0);
        loop {
            let mut rest = &bytes[self.end..];
            if let Some(mut record) = take_record(&mut rest, self.tag) {
                while let Some((key, value)) = take_write(&mut record) {
                    self.writes.insert(key.into(), value.map(Into::into));
                }
                bad_offsets.extend((!record.is_empty()).then_some(self.end));
                (last_start, self.end) = (self.end, bytes.len() - rest.len());
            } else if let Some(gap) =
                rest.get(1..).and_then(|after| memmem::find(after, &self.tag.to_be_bytes()))
            {
                // No record is begun until the one before it is synced, so this one was not torn.
                bad_offsets.push(self.end);
                self.end += 1 + gap;
            } else {
                self.last_record = bytes[last_start..self.end].into();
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
    if path.try_exists()? { std::fs::read(path) } else { Ok(Vec::new()) }
}

fn note_offset(tag: Tag) -> usize {
    (tag % 2) as usize * NOTE_BYTES
}

fn decode_note(note: &[u8]) -> Option<(Tag, u64)> {
    let (mut fields, mut checksum) = note.split_at_checked(HEAD_BYTES)?;
    (checksum.try_get_u32().ok()? == crc32fast::hash(fields)).then(|| (fields.get_u64(), fields.get_u64()))
}

impl Log {
    /// Opens the log with this tag, and returns it with the writes that it holds.
    pub fn open(directory: &Path, tag: Tag) -> Result<(Self, Writes)> {
        let Content { writes, faults, end, last_record, .. } = Content::read(directory, tag, Some(tag))?;
        if let Some(fault) = faults.first() {
            return Err(damaged(fault));
        }
        let open = |path| File::options().write(true).create(true).truncate(false).open(path);
        let (mut file, notes) = (open(path(directory, tag))?, open(directory.join(NOTES))?);
        // Write the last record again. It may not be on the disk, and Linux does not retry a failed sync.
        file.write_all_at(&last_record, (end - last_record.len()) as u64)?;
        file.sync_data()?;
        file.seek(SeekFrom::Start(end as u64))?;
        let capacity = file.metadata()?.len() as usize;
        let file = BufWriter::with_capacity(BUFFER_BYTES, Arc::new(file));
        Ok((Self { file, notes, tag, end, capacity }, writes))
    }

    /// Appends the writes as one record, and syncs it.
    pub fn append(&mut self, writes: &Writes, space: &Space) -> io::Result<()> {
        // After this line, and not before, a receipt may promise what the writes hold.
        self.write(writes, space)?.sync_data()?;
        self.note_synced()
    }

    /// Appends a record without syncing it. Returns the file, which must be synced before the next write.
    pub fn write(&mut self, writes: &Writes, space: &Space) -> io::Result<&Arc<File>> {
        let bytes =
            |(key, value): (&Vec<u8>, &Option<Vec<u8>>)| key.len() + value.as_ref().map_or(0, Vec::len);
        let length = writes.len() * WRITE_HEAD_BYTES + writes.iter().map(bytes).sum::<usize>();
        let end = self.end + HEAD_BYTES + length + CHECKSUM_BYTES;
        if end > self.capacity {
            space.claim((end - self.capacity + STEP) as u64)?;
        }
        let mut checksum = crc32fast::Hasher::new();
        let mut put = |field: &[u8]| {
            checksum.update(field);
            self.file.write_all(field)
        };
        put(&self.tag.to_be_bytes())?;
        put(&(length as u64).to_be_bytes())?;
        for (key, value) in writes {
            put(&(key.len() as u32).to_be_bytes())?;
            put(&value.as_ref().map_or(DELETED, |value| value.len() as u64).to_be_bytes())?;
            put(key)?;
            put(value.as_deref().unwrap_or_default())?;
        }
        self.file.write_all(&checksum.finalize().to_be_bytes())?;
        self.file.flush()?;

        self.end = end;
        if self.end > self.capacity {
            self.capacity = self.end.next_multiple_of(STEP);
            self.file.get_ref().write_all_at(&vec![0; self.capacity - self.end], self.end as u64)?;
        }
        Ok(self.file.get_ref())
    }

    /// Records in the file `synced` that the log is durable up to its present end.
    pub fn note_synced(&self) -> io::Result<()> {
        let fields = [self.tag, self.end as u64].map(u64::to_be_bytes);
        let note = [fields.as_flattened(), &crc32fast::hash(fields.as_flattened()).to_be_bytes()].concat();
        self.notes.write_all_at(&note, note_offset(self.tag) as u64)
    }

    pub fn tag(&self) -> Tag {
        self.tag
    }

    /// Empties the log for its next use. sled must have synced all that it holds.
    pub fn recycle(&mut self, largest: usize) -> io::Result<()> {
        // Shrink the file only when it is twice the size needed, so that small changes in traffic leave
        // it alone.
        let wanted = self.end.clamp(1, largest).next_multiple_of(STEP);
        if self.capacity >= 2 * wanted {
            self.file.get_ref().set_len(wanted as u64)?;
            self.capacity = wanted;
        }
        (self.tag, self.end) = (self.tag.wrapping_add(2), 0);
        self.file.rewind()
    }

    pub fn len(&self) -> usize {
        self.end
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn is_empty(&self) -> bool {
        self.end == 0
    }

    /// Whether recycling it would gain nothing.
    pub fn is_idle(&self) -> bool {
        self.is_empty() && self.capacity < 2 * STEP
    }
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
