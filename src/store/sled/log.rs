//! One of the two files of the log.
//!
//! The files are written over again and again, since a sync costs half as much when it changes
//! neither a file's size nor its blocks. So what follows the last record is left from earlier uses.
//! Each use has a tag, one greater than the last. The first is random, so that no old message body
//! can pass for a record.
//!
//! | Field of a record | Bytes |
//! |---|---|
//! | Tag | 8 |
//! | Length of the writes | 8 |
//! | Each write: the key's length, the value's length or [`DELETED`], the key, the value | 4, 8, any, any |
//! | CRC-32 of all the above | 4 |

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Buf;

use crate::store::{Result, Writes, damaged};

pub type Tag = u64;

const DELETED: u64 = u64::MAX;
const HEAD_BYTES: usize = 16;
const WRITE_HEAD_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;

/// A file grows by this much at a time.
const STEP: usize = 1 << 20;
const BUFFER_BYTES: usize = 256 << 10;

pub struct Log {
    file: BufWriter<File>,
    tag: Tag,
    end: usize,
    capacity: usize,
}

fn path(directory: &Path, tag: Tag) -> PathBuf {
    directory.join(format!("log.{}", tag % 2))
}

/// For a new store.
pub fn first_tag(directory: &Path) -> Result<Tag> {
    if path(directory, 0).try_exists()? {
        return Err(damaged("there is a log, but sled has lost its place in it"));
    }
    Ok(getrandom::u64().map_err(io::Error::other)?)
}

impl Log {
    /// Also returns what it holds. A last record that is torn was never confirmed, and is dropped.
    pub fn open(directory: &Path, tag: Tag) -> Result<(Self, Writes)> {
        let path = path(directory, tag);
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        // A killed broker may have left a whole record that is not yet synced.
        file.sync_data()?;
        let mut content = Vec::new();
        file.read_to_end(&mut content)?;

        let lead = content.as_slice().try_get_u64().map_or(0, |found| found.wrapping_sub(tag));
        if (1..u32::MAX.into()).contains(&lead) {
            return Err(damaged(format_args!("sled lacks what came before {}", path.display())));
        }
        let (mut rest, mut writes) = (content.as_slice(), Writes::new());
        while let Some(mut record) = take_record(&mut rest, tag) {
            while !record.is_empty() {
                let (key, value) = take_write(&mut record).ok_or_else(|| damaged("a write is cut short"))?;
                writes.insert(key.into(), value.map(Into::into));
            }
        }
        let end = content.len() - rest.len();
        // No record is begun until the one before it is synced.
        if memchr::memmem::rfind(rest, &tag.to_be_bytes()).is_some_and(|start| start > 0) {
            return Err(damaged(format_args!("{} has a bad record at byte {end}", path.display())));
        }
        file.seek(SeekFrom::Start(end as u64))?;
        let file = BufWriter::with_capacity(BUFFER_BYTES, file);
        Ok((Self { file, tag, end, capacity: content.len() }, writes))
    }

    pub fn append(&mut self, writes: &Writes) -> io::Result<()> {
        let bytes =
            |(key, value): (&Vec<u8>, &Option<Vec<u8>>)| key.len() + value.as_ref().map_or(0, Vec::len);
        let length = writes.len() * WRITE_HEAD_BYTES + writes.iter().map(bytes).sum::<usize>();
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

        self.end += HEAD_BYTES + length + CHECKSUM_BYTES;
        if self.end > self.capacity {
            self.capacity = self.end.next_multiple_of(STEP);
            self.file.get_ref().write_all_at(&vec![0; self.capacity - self.end], self.end as u64)?;
        }
        // After this line, and not before, a receipt may promise what the writes hold.
        self.file.get_ref().sync_data()
    }

    /// The tag of the log that follows it.
    pub fn successor(&self) -> Tag {
        self.tag.wrapping_add(1)
    }

    /// Empties it for its next use, once sled has synced all that it holds.
    pub fn recycle(&mut self, largest: usize) -> io::Result<()> {
        // Its size follows the traffic, but not every ripple.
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

    pub fn is_empty(&self) -> bool {
        self.end == 0
    }

    /// Whether recycling it would gain nothing.
    pub fn is_at_rest(&self) -> bool {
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

fn take_write<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let (key_bytes, value_bytes) = (input.try_get_u32().ok()?, input.try_get_u64().ok()?);
    let key = input.split_off(..key_bytes as usize)?;
    match value_bytes {
        DELETED => Some((key, None)),
        _ => Some((key, Some(input.split_off(..value_bytes.try_into().ok()?)?))),
    }
}
