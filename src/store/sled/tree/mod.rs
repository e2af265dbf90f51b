//! A sled 0.34 database, with the precautions that make it safe against power cuts and damage.
//!
//! | What sled does | The precaution |
//! |---|---|
//! | Its `flush` does not ask the disk to sync | `fdatasync` follows it |
//! | Its recovery skips damage, and serves older values | A start compares the file with the last [`seal`] |
//! | It reuses a part of its file before the replacement is synced | A [`Pin`] is held from one seal to the next |
//! | It never syncs pages over 256 KiB, which it puts under `blobs/` | Callers keep their values to a few KiB |
//!
//! Writes are not atomic here. After a crash the tree goes back to its last seal.

pub mod file;
pub mod recover;
pub mod scan;
pub mod seal;

use std::fs::File;
use std::io;
use std::ops::RangeBounds;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use self::file::SEGMENT_BYTES;
use self::seal::{Digest, Seal, Summary};
use crate::store::{Error, Key, Result, damaged};

/// The size of sled's cache. It is small, because sled counts bytes on disk and takes many times that in
/// memory, and because the queues do the caching.
const CACHE_BYTES: u64 = 1 << 20;
/// How much of a tree's file is freed at a time when it is deleted.
const BYTES_PER_CUT: u64 = 8 << 20;
/// How many garbage collections follow a [`Pin`]. Each frees a few hundred objects.
const COLLECTIONS: usize = 100;

/// Keys with their values.
pub type Entries = Vec<(Key, Vec<u8>)>;

/// A sled database, with a running summary of its contents for the next seal.
pub struct Tree {
    pub directory: PathBuf,
    pub parent: File,
    file: File,
    db: sled::Db,
    /// What the next seal will say.
    seal: Mutex<Seal>,
}

/// Keeps sled from reusing any part of its file, and so from destroying the state that the last seal describes.
/// It works because sled frees nothing while a thread holds a `crossbeam_epoch` guard.
pub struct Pin(crossbeam_epoch::Guard);

impl Pin {
    pub fn new() -> Self {
        Self(crossbeam_epoch::pin())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.repin_after(|| (0..COLLECTIONS).for_each(|_| crossbeam_epoch::pin().flush()));
    }
}

/// Opens sled's file. It is always opened for writing too, since NFS grants an exclusive lock only then.
pub fn open_file(directory: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(directory.join("db"))
}

impl Tree {
    /// Creates an empty tree, in place of whatever the directory holds.
    pub fn create(directory: &Path) -> Result<Self> {
        super::if_exists(std::fs::remove_dir_all(directory))?;
        Self::open_with(directory, |_, _| Ok(Seal::default()))
    }

    /// Opens a tree whose file has to end with this seal.
    pub fn open(directory: &Path, seal: Seal) -> Result<Self> {
        Self::open_with(directory, |_, found| {
            found
                .filter(|found| *found == seal)
                .ok_or_else(|| damaged("sled has not recovered all that its file holds"))
        })
    }

    /// Opens or creates a tree. `describe` gets the database and the seal that it ends with, if any, and
    /// returns the seal that describes its contents.
    pub fn open_with(
        directory: &Path,
        describe: impl FnOnce(&sled::Db, Option<Seal>) -> Result<Seal>,
    ) -> Result<Self> {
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
        let (file, parent) = (open_file(directory)?, File::open(directory.join(".."))?);
        let found = db.remove(seal::KEY)?.and_then(|value| Seal::decode(seal::KEY, &value));
        let seal = Mutex::new(describe(&db, found)?);
        Ok(Self { directory: directory.into(), parent, file, db, seal })
    }

    /// The path of sled's file.
    pub fn path(&self) -> PathBuf {
        self.directory.join("db")
    }

    fn next_seal(&self) -> MutexGuard<'_, Seal> {
        self.seal.lock().expect("nothing panics with the lock")
    }

    /// Syncs the tree, and makes this the state that recovery returns to.
    pub fn seal(&self) -> Result<()> {
        self.sync()?;
        let seal = self.next_seal().encode();
        // Write the seal twice, since recovery finds it only in the record of a change. sled may write a
        // whole page in place of a change, but not twice in a row.
        for repeat in 0..2 {
            self.db.insert(seal::KEY, [&seal[..], &[repeat]].concat())?;
        }
        self.db.remove(seal::KEY)?;
        self.sync()
    }

    /// Flushes sled, and returns whether it had anything to write.
    pub fn flush_if_dirty(&self) -> Result<bool> {
        Ok(self.db.flush()? > 0)
    }

    /// Gives a new tree its first seal, and makes its files durable.
    pub fn finish(&self) -> Result<()> {
        self.seal()?;
        // A file's name survives a power cut only once its directory is synced.
        File::open(&self.directory)?.sync_all()?;
        Ok(self.parent.sync_all()?)
    }

    fn sync(&self) -> Result<()> {
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }

    pub fn live_bytes(&self) -> u64 {
        self.next_seal().summary.bytes
    }

    pub fn disk_bytes(&self) -> Result<u64> {
        Ok(self.file.metadata()?.blocks() * 512)
    }

    /// Sets a key, or removes it if the value is `None`.
    pub fn set(&self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let old = match value {
            Some(value) => self.db.insert(key, value)?,
            None => self.db.remove(key)?,
        };
        // sled splits or merges a page at the next access. This makes that happen before the next seal.
        self.db.contains_key(key)?;
        let of =
            |value: Option<&[u8]>| value.map(|value| Summary::of(key, Digest::of(value))).unwrap_or_default();
        let summary = &mut self.next_seal().summary;
        *summary = summary.plus(of(value)).minus(of(old.as_deref()));
        Ok(())
    }

    pub fn range(&self, keys: impl RangeBounds<Key>) -> sled::Iter {
        self.db.range(keys)
    }

    /// Closes the tree and deletes its directory.
    pub fn destroy(self) -> Result<()> {
        let Self { directory, db, file, parent, .. } = self;
        drop((db, parent));
        // sled may keep its file open for a while, and so its space taken. The file is cut off in steps, since
        // the file system may hold up the log's syncs for as long as one step takes.
        let lengths =
            (0..file.metadata()?.len().div_ceil(BYTES_PER_CUT)).rev().map(|step| step * BYTES_PER_CUT);
        for length in lengths {
            file.set_len(length)?;
        }
        drop(file);
        Ok(std::fs::remove_dir_all(directory)?)
    }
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
