//! A sled 0.34 database, with the precautions that it needs.
//!
//! sled alone would lose data in a power cut in two ways. Its `flush` does not ask the disk to
//! sync, so `fdatasync` follows it. And it never syncs the files under `blobs/`, where it puts any
//! page larger than a quarter of a segment, so large values are stored in parts.
//!
//! Writes are not atomic here. Until they are complete the log hides them, and repeats them after a
//! crash, which takes the tree back to its last seal.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use super::log::Tag;
use super::seal::{self, Digest, Seal, Summary};
use super::segments::{SEGMENT_BYTES, Segment};
use crate::store::{Error, Key, Result, damaged};

/// The size of the parts into which a large value is split. A page splits at 17 values, and would need 31
/// parts of this size to become a blob.
pub const PART_BYTES: usize = 8000;
/// The size of sled's cache. It is small, because sled counts bytes on disk and takes many times that in
/// memory, and because the queues do the caching.
const CACHE_BYTES: u64 = 1 << 20;

/// sled evicts pages only after 64 accesses to one of its 256 shards, so a scan that visits each
/// page once would keep a gigabyte. An access for this many bytes bounds that at 32 MiB.
const BYTES_PER_ACCESS: usize = 2048;

// The keys that the tree uses for itself. They sort after every key of the store.
const OWN_KEYS: &[u8] = b"\xfe";
pub const NEXT_LOG_KEY: &[u8] = b"\xfelog";
const PADDING: &[u8] = b"\xfepad";
const PART_PREFIX: u8 = 0xff;

/// The key of the last epoch that the store has given out.
pub const EPOCH_KEY: &[u8] = b"\0epoch";

/// Stands for a part that is yet to be written. As a first part, it is an empty value.
pub const PLACEHOLDER: &[u8] = &[0; 4];

/// A file that tells a tree which has lost its seal from one that has never had any.
const SEALED: &str = "sealed";

/// A key and its new value, where `None` deletes the key.
pub type Write<'a> = (&'a Key, &'a Option<Vec<u8>>);

/// A sled database, with a running summary of its contents for the next seal.
pub struct Tree {
    pub directory: PathBuf,
    pub parent: File,
    pub file: File,
    db: sled::Db,
    summary: Mutex<Summary>,
}

pub fn is_sealed(directory: &Path) -> io::Result<bool> {
    directory.join(SEALED).try_exists()
}

/// Opens sled's file. It is always opened for writing too, since NFS grants an exclusive lock only then.
pub fn open_file(directory: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(directory.join("db"))
}

impl Tree {
    /// Opens or creates the database. If `seal` is given, the file has to end with it.
    pub fn open(directory: &Path, seal: Option<Seal>) -> Result<Self> {
        // The last owner has given up the store's lock, but sled's threads let go of theirs later.
        if let Ok(file) = open_file(directory) {
            file.lock()?;
            // A killed broker may have left writes that are not synced, and sled's snapshot will rest on them.
            file.sync_data()?;
        }
        let db = sled::Config::new()
            .path(directory)
            .segment_size(SEGMENT_BYTES)
            .cache_capacity(CACHE_BYTES)
            // Its background thread would move pages, and reuse the segments that the seal rests on.
            .flush_every_ms(None)
            .open()?;
        let file = open_file(directory)?;
        let parent = File::open(directory.join(".."))?;
        let tree = Self { directory: directory.into(), parent, file, db, summary: Mutex::default() };
        let found = tree.db.remove(seal::KEY)?.and_then(|value| Seal::decode(seal::KEY, &value));
        *tree.summary() = match seal {
            Some(seal) if found == Some(seal) => seal.summary,
            Some(_) => return Err(damaged("sled has not recovered all that its file holds")),
            None => tree.summarise()?,
        };
        Ok(tree)
    }

    fn summary(&self) -> MutexGuard<'_, Summary> {
        self.summary.lock().expect("nothing panics with the lock")
    }

    fn summarise(&self) -> Result<Summary> {
        self.db.iter().try_fold(Summary::default(), |sum, entry| {
            let (key, value) = entry?;
            self.count_as_read(&key, value.len())?;
            Ok(sum.plus(Summary::of(&key, Digest::of(&value))))
        })
    }

    /// The tag of the first log whose writes the tree may lack, or `None` if it has never been sealed.
    pub fn next_log(&self) -> Result<Option<Tag>> {
        let bytes = self.db.get(NEXT_LOG_KEY)?.map(|value| value[..].try_into());
        Ok(bytes.transpose().map_err(|_| damaged("a number is cut short"))?.map(Tag::from_be_bytes))
    }

    /// Returns [`Self::next_log`] of a tree that must have been sealed.
    pub fn known_next_log(&self) -> Result<Tag> {
        self.next_log()?.ok_or_else(|| damaged("sled has lost its place in the log"))
    }

    /// Syncs the tree, and makes this the state that recovery returns to. The tree must have the writes
    /// of every log before `next_log`.
    pub fn seal(&self, next_log: Tag) -> Result<()> {
        self.db.insert(NEXT_LOG_KEY, &next_log.to_be_bytes())?;
        self.sync()?;
        let seal = Seal { next_log, summary: *self.summary() };
        // Write the seal twice, since recovery finds it only in the record of a change. sled may write a
        // whole page in place of a change, but not twice in a row.
        for repeat in 0..2 {
            self.db.insert(seal::KEY, [seal.encode(), vec![repeat]].concat())?;
        }
        self.db.remove(seal::KEY)?;
        self.sync()
    }

    /// Flushes sled, and returns whether it had anything to write.
    pub fn flush_if_dirty(&self) -> Result<bool> {
        Ok(self.db.flush()? > 0)
    }

    /// Gives a new tree its first seal, and makes its files durable.
    pub fn finish(&self, next_log: Tag) -> Result<()> {
        self.seal(next_log)?;
        // A file's name survives a power cut only once its directory is synced.
        File::open(&self.directory)?.sync_all()?;
        File::create(self.directory.join(SEALED))?.sync_all()?;
        File::open(&self.directory)?.sync_all()?;
        Ok(self.parent.sync_all()?)
    }

    fn sync(&self) -> Result<()> {
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }

    pub fn live_bytes(&self) -> u64 {
        self.summary().bytes
    }

    pub fn disk_bytes(&self) -> Result<u64> {
        Ok(self.file.metadata()?.blocks() * 512)
    }

    /// Adds the keys of large values, to be followed by [`Self::write`]. sled writes a page again
    /// when it splits it, so this has it split the pages while they are still small.
    pub fn reserve<'a>(
        &self,
        writes: impl Iterator<Item = Write<'a>>,
        mut progress: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        for (key, value) in writes {
            let Some(value) = value.as_ref().filter(|value| value.len() > PART_BYTES / 8) else { continue };
            for key in (1..parts(value)).map(|index| part_key(key, index)).chain([key.clone()]) {
                if self.db.compare_and_swap(&key, None::<&[u8]>, Some(PLACEHOLDER))?.is_ok() {
                    self.account(&key, None, Some(PLACEHOLDER));
                    progress(0)?;
                }
            }
        }
        Ok(())
    }

    /// Applies the writes. It reports the bytes moved to `progress`, at points where the tree may be
    /// sealed.
    pub fn write<'a>(
        &self,
        writes: impl Iterator<Item = Write<'a>>,
        mut progress: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        for (key, value) in writes {
            let old = self.db.get(key)?;
            let old_count = old.as_deref().map(split_head).transpose()?.map_or(0, |(_, more)| more + 1);
            let count = value.as_deref().map_or(0, parts);
            let value = value.as_deref().unwrap_or_default();
            // Remove surplus parts while the first part still counts them, so that a crash leaves none
            // behind.
            for index in count.max(1)..old_count {
                progress(self.set(&part_key(key, index), None)?)?;
            }
            let (first, rest) = value.split_at(value.len().min(PART_BYTES));
            let head = count.checked_sub(1).map(|more| [&more.to_be_bytes(), first].concat());
            if head.is_some() || old.is_some() {
                progress(self.set(key, head.as_deref())?)?;
            }
            for (part, index) in rest.chunks(PART_BYTES).zip(1..) {
                progress(self.set(&part_key(key, index), Some(part))?)?;
            }
        }
        Ok(())
    }

    /// Adds an entry as sled had it in another tree.
    pub fn restore(&self, key: &[u8], value: &[u8]) -> Result<()> {
        if key.starts_with(OWN_KEYS) { Ok(()) } else { self.set(key, Some(value)).map(drop) }
    }

    /// Sets or removes one of sled's keys, and returns how many bytes that moves. New bytes count for a
    /// third, since they leave no waste behind.
    fn set(&self, key: &[u8], value: Option<&[u8]>) -> Result<usize> {
        let old = match value {
            Some(value) => self.db.insert(key, value)?,
            None => self.db.remove(key)?,
        };
        self.account(key, old.as_deref(), value);
        let (old, new) = (old.map_or(0, |old| old.len()), value.map_or(0, <[u8]>::len));
        // This also has sled split or merge the page now, not later.
        self.count_as_read(key, key.len() + old.max(new))?;
        Ok(key.len() + old.max(new / 3))
    }

    /// Updates the summary for a change of one key's value.
    fn account(&self, key: &[u8], old: Option<&[u8]>, new: Option<&[u8]>) {
        let of =
            |value: Option<&[u8]>| value.map(|value| Summary::of(key, Digest::of(value))).unwrap_or_default();
        let mut summary = self.summary();
        *summary = summary.plus(of(new)).minus(of(old));
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.db.get(key)?.map(|head| Ok(self.whole(key, &head)?.into_owned())).transpose()
    }

    /// Iterates over keys and their first parts, from which [`Self::whole`] makes the values.
    pub fn range(&self, keys: Range<&Key>) -> sled::Iter {
        self.db.range::<&Key, _>(keys)
    }

    pub fn range_from(&self, start: &Key) -> sled::Iter {
        self.range(start..&OWN_KEYS.into())
    }

    /// Reads the complete value of a key, given its first part.
    pub fn whole<'a>(&self, key: &[u8], head: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        self.count_as_read(key, head.len())?;
        join(key, head, |key| {
            let part = self.db.get(key)?;
            self.count_as_read(key, part.as_ref().map_or(0, |part| part.len())).map(|()| part)
        })
    }

    /// Accesses a key once for each [`BYTES_PER_ACCESS`] of `bytes`, so that sled evicts pages in time.
    pub fn count_as_read(&self, key: &[u8], bytes: usize) -> Result<()> {
        for _ in 0..bytes.div_ceil(BYTES_PER_ACCESS) {
            self.db.contains_key(key)?;
        }
        Ok(())
    }

    /// Has sled move a page out of a segment that is half empty. sled does that whenever it rewrites another
    /// page, and it rewrites a page after ten changes. So this changes a key ten times. The key lies amid
    /// empty padding keys, so that its page is small.
    pub fn relocate_page(&self) -> Result<()> {
        let key = |index: u8| [PADDING, &[index]].concat();
        if !self.db.contains_key(key(39))? {
            (0..40).try_for_each(|index| self.db.insert(key(index), &[]).map(drop))?;
        }
        Ok((0..10).try_for_each(|change| self.db.insert(key(20), &[change]).map(drop))?)
    }

    /// Frees the space of these segments, unless sled has taken them into use again, and that of
    /// those which it has filled with zeros.
    pub fn punch(&self, obsolete: &[Segment]) -> Result<()> {
        self.db.flush()?;
        #[cfg(target_os = "linux")]
        for start in (0..self.file.metadata()?.len()).step_by(SEGMENT_BYTES) {
            use rustix::fs::{FallocateFlags, fallocate};

            if Segment::at(&self.file, start)?.is_none_or(|segment| obsolete.contains(&segment)) {
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                fallocate(&self.file, flags, start, SEGMENT_BYTES as u64).map_err(io::Error::from)?;
            }
        }
        Ok(())
    }

    /// Closes the tree and deletes its directory.
    pub fn destroy(self) -> Result<()> {
        let Self { directory, db, file, parent, .. } = self;
        drop((db, parent));
        // sled may keep its file open for a while, and so its space taken.
        file.set_len(0)?;
        drop(file);
        Ok(std::fs::remove_dir_all(directory)?)
    }
}

/// Joins a value from its first part and the further ones, which `get` reads.
pub fn join<'a, P: AsRef<[u8]>>(
    key: &[u8],
    head: &'a [u8],
    get: impl Fn(&[u8]) -> Result<Option<P>>,
) -> Result<Cow<'a, [u8]>> {
    let (first, more) = split_head(head)?;
    let mut value = Cow::from(first);
    for index in 1..=more {
        let part = get(&part_key(key, index))?.ok_or_else(|| damaged("a large value lacks a part"))?;
        value.to_mut().extend_from_slice(part.as_ref());
    }
    Ok(value)
}

fn parts(value: &[u8]) -> u32 {
    value.len().div_ceil(PART_BYTES).max(1) as u32
}

/// The key of a further part, from index 1 on. The first part is stored under the value's own key.
fn part_key(key: &[u8], index: u32) -> Key {
    [&[PART_PREFIX], key, &(index - 1).to_be_bytes()].concat()
}

/// Splits what is stored under a value's own key into the first part and the number of further parts.
fn split_head(head: &[u8]) -> Result<(&[u8], u32)> {
    let (more, first) = head.split_first_chunk().ok_or_else(|| damaged("a value has no header"))?;
    Ok((first, u32::from_be_bytes(*more)))
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) => error.into(),
            sled::Error::Corruption { at: Some(offset), .. } => {
                damaged(format_args!("sled's file has a bad record at {offset}"))
            }
            other => damaged(other),
        }
    }
}
