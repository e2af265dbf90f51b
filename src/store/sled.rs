//! The store in sled 0.34, made durable.
//!
//! sled alone would lose data in a power cut in two ways. Its `flush` does not ask the disk to
//! sync, so each commit follows it with `fdatasync`. And it never syncs the files under `blobs/`,
//! where it puts any page larger than a quarter of a segment, so large values are stored in parts.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use super::{Error, Key, Result, Store, Visitor, Writes, damaged};
use crate::model::Epoch;

/// A page splits at 17 values, and takes 31 parts of this size to become a blob.
pub const PART_BYTES: usize = 8000;
/// Fixed once a store exists.
const SEGMENT_BYTES: usize = 1 << 20;
/// sled counts its cache in bytes on disk, and takes many times that. The queues do the caching.
const CACHE_BYTES: u64 = 1 << 20;

/// sled evicts pages only after 64 accesses to one of its 256 shards, so a scan that visits each
/// page once would keep a gigabyte. An access for this many bytes read bounds that at 32 MiB.
const BYTES_PER_ACCESS: usize = 2048;

const EPOCH_KEY: &[u8] = b"\0epoch";
const PART_PREFIX: u8 = 0xff;

pub struct SledStore {
    db: sled::Db,
    file: File,
}

impl SledStore {
    pub fn open(directory: &Path) -> Result<Self> {
        let db = sled::Config::new()
            .path(directory)
            .segment_size(SEGMENT_BYTES)
            .cache_capacity(CACHE_BYTES)
            .open()?;
        // A synced file is of no use without its name, nor without sled's settings.
        let directory = directory.canonicalize()?;
        File::open(directory.join("conf"))?.sync_all()?;
        File::open(&directory)?.sync_all()?;
        Ok(Self { db, file: File::options().write(true).open(directory.join("db"))? })
    }

    /// The first part, and how many follow it.
    fn split_first(stored: &[u8]) -> Result<(&[u8], u32)> {
        let (more, first) = stored.split_first_chunk().ok_or_else(|| damaged("a value has no header"))?;
        Ok((first, u32::from_be_bytes(*more)))
    }

    fn count_as_read(&self, key: &[u8], stored: &[u8]) -> Result<()> {
        for _ in 0..stored.len().div_ceil(BYTES_PER_ACCESS) {
            self.db.contains_key(key)?;
        }
        Ok(())
    }

    fn whole<'a>(&self, key: &[u8], stored: &'a [u8]) -> Result<std::borrow::Cow<'a, [u8]>> {
        self.count_as_read(key, stored)?;
        let (first, more) = Self::split_first(stored)?;
        let mut value = std::borrow::Cow::from(first);
        for index in 0..more {
            let key = part_key(key, index);
            let part = self.db.get(&key)?.ok_or_else(|| damaged("a large value lacks a part"))?;
            self.count_as_read(&key, &part)?;
            value.to_mut().extend_from_slice(&part);
        }
        Ok(value)
    }
}

fn part_key(key: &[u8], index: u32) -> Key {
    [&[PART_PREFIX], key, &index.to_be_bytes()].concat()
}

impl Store for SledStore {
    /// sled's lock on its file keeps other writers out.
    fn acquire(&mut self, floor: Epoch) -> Result<Epoch> {
        let last = self.get(EPOCH_KEY)?.map_or(Ok([0; 4]), |bytes| bytes.try_into());
        let epoch =
            Epoch::from_be_bytes(last.map_err(|_| damaged("the epoch is not a number"))?).max(floor) + 1;
        self.commit(Writes::from([(EPOCH_KEY.to_vec(), Some(epoch.to_be_bytes().to_vec()))]))?;
        Ok(epoch)
    }

    fn commit(&mut self, writes: Writes) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            let old = self.db.get(&key)?;
            let old_parts = old.as_deref().map(Self::split_first).transpose()?.map_or(0, |(_, more)| more);
            (0..old_parts).for_each(|index| batch.remove(part_key(&key, index)));
            match value {
                Some(value) => {
                    let mut parts = value.chunks(PART_BYTES);
                    let first = parts.next().unwrap_or_default();
                    batch.insert(&*key, [&(parts.len() as u32).to_be_bytes(), first].concat());
                    parts.zip(0..).for_each(|(part, index)| batch.insert(part_key(&key, index), part));
                }
                None if old.is_some() => batch.remove(key),
                None => {}
            }
        }
        self.db.apply_batch(batch)?;
        self.db.flush()?;
        // After this line, and not before, a receipt may promise what the batch holds.
        Ok(self.file.sync_data()?)
    }

    fn scan(&self, range: Range<Key>, visit: &mut Visitor) -> Result<()> {
        for item in self.db.range(range) {
            let (key, stored) = item?;
            if visit(&key, &self.whole(&key, &stored)?)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn keys(&self, range: Range<Key>, limit: usize) -> Result<Vec<Key>> {
        self.db.range(range).keys().take(limit).map(|key| Ok(key?.to_vec())).collect()
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.db.get(key)?.map(|stored| Ok(self.whole(key, &stored)?.into_owned())).transpose()
    }
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        match error {
            // sled tells this from other failures only by its text.
            sled::Error::Io(error) if error.to_string().starts_with("could not acquire lock") => Self::InUse,
            sled::Error::Io(error) => Self::Io(error),
            other => damaged(other),
        }
    }
}
