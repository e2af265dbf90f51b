//! A sled 0.34 database, with the precautions that it needs.
//!
//! sled alone would lose data in a power cut in two ways. Its `flush` does not ask the disk to
//! sync, so `fdatasync` follows it. And it never syncs the files under `blobs/`, where it puts any
//! page larger than a quarter of a segment, so large values are stored in parts.
//!
//! Writes are not atomic here. Until they are complete the log hides them, and repeats them after a crash.

use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::log::Tag;
use crate::store::{Error, Key, Result, damaged};

/// A page splits at 17 values, and takes 31 parts of this size to become a blob.
pub const PART_BYTES: usize = 8000;
/// Fixed once a store exists.
const SEGMENT_BYTES: usize = 1 << 20;
/// sled counts its cache in bytes on disk, and takes many times that. The queues do the caching.
const CACHE_BYTES: u64 = 1 << 20;

/// sled evicts pages only after 64 accesses to one of its 256 shards, so a scan that visits each
/// page once would keep a gigabyte. An access for this many bytes bounds that at 32 MiB.
const BYTES_PER_ACCESS: usize = 2048;
/// About what sled adds to a key and its value.
const ENTRY_OVERHEAD: usize = 24;

// These sort after every key of the store.
const OWN_KEYS: &[u8] = b"\xfe";
const NEXT_LOG_KEY: &[u8] = b"\xfelog";
const LIVE_BYTES_KEY: &[u8] = b"\xfebytes";
const PART_PREFIX: u8 = 0xff;

/// A value's first part follows the number of its further parts.
const NO_MORE_PARTS: &[u8] = &[0; 4];

/// `None` deletes.
pub type Write<'a> = (&'a Key, &'a Option<Vec<u8>>);

pub struct Tree {
    pub directory: PathBuf,
    db: sled::Db,
    file: File,
    /// An estimate: a crash loses the last changes to it.
    live_bytes: AtomicU64,
}

impl Tree {
    pub fn open(directory: &Path) -> Result<Self> {
        // The last owner has given up the store's lock, but sled's threads let go of theirs later.
        if let Ok(file) = File::open(directory.join("db")) {
            file.lock()?;
        }
        let db = sled::Config::new()
            .path(directory)
            .segment_size(SEGMENT_BYTES)
            .cache_capacity(CACHE_BYTES)
            .open()?;
        let file = File::options().write(true).open(directory.join("db"))?;
        // A killed broker may have left writes that are not yet synced. And a synced file is of no
        // use without its name, nor without sled's settings.
        file.sync_data()?;
        for path in [directory.join("conf"), directory.into(), directory.join("..")] {
            File::open(path)?.sync_all()?;
        }
        let live_bytes = number(&db, LIVE_BYTES_KEY)?.unwrap_or(0).into();
        Ok(Self { directory: directory.into(), db, file, live_bytes })
    }

    /// The first log whose writes it may lack.
    pub fn next_log(&self) -> Result<Option<Tag>> {
        number(&self.db, NEXT_LOG_KEY)
    }

    /// Syncs, with a note that it has the writes of each log before `next`.
    pub fn complete(&self, next: Tag) -> Result<Tag> {
        // sled recovers its writes in order, so the note cannot outlive what came before it.
        self.db.insert(NEXT_LOG_KEY, &next.to_be_bytes())?;
        self.db.flush()?;
        self.file.sync_data()?;
        Ok(next)
    }

    pub fn live_bytes(&self) -> u64 {
        self.live_bytes.load(Relaxed)
    }

    pub fn disk_bytes(&self) -> Result<u64> {
        Ok(self.file.metadata()?.blocks() * 512)
    }

    /// Adds the keys of large values, to be followed by [`Self::write`]. sled writes a page again
    /// when it splits it, so this has it split the pages while they are still small.
    pub fn reserve<'a>(&self, writes: impl Iterator<Item = Write<'a>>) -> Result<()> {
        for (key, value) in writes {
            let Some(value) = value.as_ref().filter(|value| value.len() > PART_BYTES / 8) else { continue };
            for key in (1..parts(value)).map(|index| part_key(key, index)).chain([key.clone()]) {
                if self.db.compare_and_swap(&key, None::<&[u8]>, Some(NO_MORE_PARTS))?.is_ok() {
                    self.live_bytes.fetch_add(footprint(&key, Some(NO_MORE_PARTS)), Relaxed);
                }
            }
        }
        Ok(())
    }

    pub fn write<'a>(&self, writes: impl Iterator<Item = Write<'a>>) -> Result<()> {
        for (key, value) in writes {
            let (count, mut parts) =
                value.as_ref().map_or((0, [].chunks(1)), |it| (parts(it), it.chunks(PART_BYTES)));
            let head = count
                .checked_sub(1)
                .map(|more| [&more.to_be_bytes(), parts.next().unwrap_or_default()].concat());
            let old = self.set(key, head.as_deref())?;
            let old_count = old.as_deref().map(split_head).transpose()?.map_or(0, |(_, more)| more + 1);
            for index in 1..count.max(old_count) {
                self.set(&part_key(key, index), parts.next())?;
            }
        }
        self.db.insert(LIVE_BYTES_KEY, &self.live_bytes().to_be_bytes())?;
        Ok(())
    }

    /// Returns the old value.
    fn set(&self, key: &[u8], value: Option<&[u8]>) -> Result<Option<sled::IVec>> {
        let old = match value {
            Some(value) => self.db.insert(key, value)?,
            None => self.db.remove(key)?,
        };
        let (gone, added) = (footprint(key, old.as_deref()), footprint(key, value));
        self.live_bytes.store((self.live_bytes() + added).saturating_sub(gone), Relaxed);
        // The write itself counts as two accesses.
        self.count_as_read(key, (gone.max(added) as usize).saturating_sub(2 * BYTES_PER_ACCESS))?;
        Ok(old)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.db.get(key)?.map(|head| Ok(self.whole(key, &head)?.into_owned())).transpose()
    }

    /// Keys, with what [`Self::whole`] makes their values from.
    pub fn range(&self, keys: Range<&Key>) -> sled::Iter {
        self.db.range::<&Key, _>(keys)
    }

    pub fn range_from(&self, start: &Key) -> sled::Iter {
        self.range(start..&OWN_KEYS.into())
    }

    pub fn whole<'a>(&self, key: &[u8], head: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        self.count_as_read(key, head.len())?;
        let (first, more) = split_head(head)?;
        let mut value = Cow::from(first);
        for index in 1..=more {
            let key = part_key(key, index);
            let part = self.db.get(&key)?.ok_or_else(|| damaged("a large value lacks a part"))?;
            self.count_as_read(&key, part.len())?;
            value.to_mut().extend_from_slice(&part);
        }
        Ok(value)
    }

    pub fn count_as_read(&self, key: &[u8], bytes: usize) -> Result<()> {
        for _ in 0..bytes.div_ceil(BYTES_PER_ACCESS) {
            self.db.contains_key(key)?;
        }
        Ok(())
    }

    /// Deletes it.
    pub fn destroy(self) -> Result<()> {
        let Self { directory, db, file, .. } = self;
        drop(db);
        std::fs::remove_dir_all(directory)?;
        // sled may keep its file open for a while, and so its space taken.
        Ok(file.set_len(0)?)
    }
}

fn parts(value: &[u8]) -> u32 {
    value.len().div_ceil(PART_BYTES).max(1) as u32
}

/// The first part has the key itself.
fn part_key(key: &[u8], index: u32) -> Key {
    [&[PART_PREFIX], key, &(index - 1).to_be_bytes()].concat()
}

/// The first part, and how many follow it.
fn split_head(head: &[u8]) -> Result<(&[u8], u32)> {
    let (more, first) = head.split_first_chunk().ok_or_else(|| damaged("a value has no header"))?;
    Ok((first, u32::from_be_bytes(*more)))
}

fn footprint(key: &[u8], value: Option<&[u8]>) -> u64 {
    value.map_or(0, |value| (ENTRY_OVERHEAD + key.len() + value.len()) as u64)
}

fn number(db: &sled::Db, key: &[u8]) -> Result<Option<u64>> {
    let bytes = db.get(key)?.map(|value| value[..].try_into().map_err(|_| damaged("a number is cut short")));
    Ok(bytes.transpose()?.map(u64::from_be_bytes))
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) => Self::Io(error),
            other => damaged(other),
        }
    }
}
