//! The store in a local directory: a log that keeps the values, and an index in sled that keeps the keys.
//!
//! A commit is one record in the [`log`] and one sync. Its keys stay in a [`Table`] in memory, with pointers
//! to the values, until a *checkpoint* moves them into the [`index`]. So a value is written once, and a key
//! that is deleted soon never reaches sled. `docs/storage.md` describes the whole.
//!
//! | In the directory | Holds |
//! |---|---|
//! | `log/`, `log-end` | The [`log`] |
//! | `index.N/` | The [`index`], as a sled [`tree`] |
//! | `reserve` | Nothing. It keeps [`space`] for a full disk |
//! | `lock` | Nothing. It is locked while the store is open |
//! | `sled.4294967295/` | What makes an older stompede refuse the directory. See [`legacy`] |

mod background;
mod encoding;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod index;
mod legacy;
mod lock;
mod log;
mod recovery;
mod salvage;
mod space;
mod table;
#[cfg(test)]
mod tests;
mod tree;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::{EitherOrBoth, Itertools};
use rustix::io::Errno;

use self::background::{Background, Report, Task};
use self::encoding::{Pointer, Value};
use self::index::{Index, IndexWriter};
use self::legacy::Upgrade;
use self::log::{LogDir, Position, Reader, SEGMENT_BYTES, Writer};
use self::recovery::Recovered;
pub use self::salvage::SalvageReader;
use self::space::{SCARCE_ROOM, Space};
use self::table::{Size, Table};
use super::{Key, Result, Store, Visitor, Writes, damaged};
use crate::model::Epoch;

/// The key of the last epoch that the store has given out.
const EPOCH_KEY: &[u8] = b"\0epoch";

/// A checkpoint is due when the table has this size. That bounds memory, and what a start must replay.
const FULL_TABLE: Size = Size { memory: 8 << 20, log: 4 * SEGMENT_BYTES };
/// A checkpoint is also due after this time, so that deletions free their space under light traffic too.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// The size and time that apply while disk space is scarce.
const WHILE_SCARCE: (Size, Duration) =
    (Size { memory: 1 << 20, log: SEGMENT_BYTES }, Duration::from_millis(500));
/// If the table fills before the previous checkpoint is finished, commits wait for that checkpoint to keep up.
/// It has to be complete when the table exceeds [`FULL_TABLE`] by this many times that size. That slows every
/// commit a little, and none for long.
const PACED_EXCESS: f64 = 1.5;
/// The longest that one commit waits in that way, until the excess reaches [`MOST_EXCESS`].
const LONGEST_DELAY: Duration = Duration::from_millis(40);
/// At this excess a commit waits for the previous checkpoint however long that takes.
const MOST_EXCESS: f64 = 2.0;
/// With less room than this, dead segments are deleted and not kept for reuse.
const ROOM_FOR_SPARES: i64 = 64 << 20;
/// How often the segments that were opened for reading are closed, so that an idle store holds none.
const CLOSE_INTERVAL: Duration = Duration::from_secs(1);

/// The [`Store`] in a local directory.
pub struct SledStore {
    log: Writer,
    reader: Reader,
    /// The commits since the last checkpoint began.
    recent: Table,
    /// The commits that the checkpoint under way is moving into the index.
    checkpointing: Option<Arc<Table>>,
    /// The share of those that it has moved so far.
    checkpoint_progress: f64,
    /// The position that the last checkpoint reaches, and when it began. The time is `None` until the first.
    last_checkpoint: (Position, Option<Instant>),
    files_closed_at: Instant,
    index: Index,
    background: Background,
    space: Arc<Space>,
    /// The directory's lock. It is the last field, so that it is released last.
    _lock: File,
}

impl SledStore {
    /// Opens the store in a directory. It creates one if there is none, and upgrades one of an earlier format.
    pub fn open(directory: &Path) -> Result<Self> {
        let (lock, space) = (lock::lock(directory)?, Arc::new(Space::open(directory)?));
        let upgrade = Upgrade::prepare(directory, &space)?;
        let mut store = Self::open_locked(directory, lock, space)?;
        upgrade.run(&mut store)?;
        Ok(store)
    }

    fn open_locked(directory: &Path, lock: File, space: Arc<Space>) -> Result<Self> {
        let Recovered { index, checkpoint, usage, lengths, replay } = recovery::recover(directory, &space)?;
        let (log, index_writer) =
            (LogDir::of(directory), IndexWriter::new(index.clone(), checkpoint, usage, space.clone()));
        Ok(Self {
            log: Writer::open(log.clone(), &replay, checkpoint.salt, space.clone())?,
            reader: Reader::new(log.clone()),
            // What a start has replayed is checkpointed at once, so that the next start need not replay it.
            last_checkpoint: (checkpoint.position, replay.table.changes.is_empty().then(Instant::now)),
            recent: replay.table,
            checkpointing: None,
            checkpoint_progress: 0.0,
            files_closed_at: Instant::now(),
            index,
            background: Background::start(index_writer, log, lengths, space.clone())?,
            space,
            _lock: lock,
        })
    }

    /// Moves the directory of a store of format 1 into `directory`, where [`Self::open`] upgrades it.
    pub fn adopt(format_1: &Path, directory: &Path) -> Result<()> {
        legacy::adopt(format_1, directory)
    }

    /// Does what is due between two commits: starts a new segment or a checkpoint, and acts on the reports of
    /// the background thread. All earlier commits are synced, and no read is under way.
    fn prepare_commit(&mut self) -> Result<()> {
        let excess = self.recent.size.fraction_of(FULL_TABLE) - 1.0;
        self.take_reports(
            excess / PACED_EXCESS,
            if excess < MOST_EXCESS { LONGEST_DELAY } else { Duration::MAX },
        )?;
        self.log.roll_if_full()?;

        let room = self.room()?;
        for spare in self.log.take_surplus_spares(room < ROOM_FOR_SPARES) {
            self.background.send(Task::Delete(spare));
        }
        let (full, interval) =
            if room < SCARCE_ROOM { WHILE_SCARCE } else { (FULL_TABLE, CHECKPOINT_INTERVAL) };
        if self.recent.size.fraction_of(full) >= 1.0
            || self.last_checkpoint.1.is_none_or(|time| time.elapsed() >= interval)
        {
            self.begin_checkpoint();
        }
        if self.files_closed_at.elapsed() >= CLOSE_INTERVAL {
            self.reader.close_files();
            self.files_closed_at = Instant::now();
        }
        Ok(())
    }

    /// Hands the recent commits to the background thread. Does nothing while the previous checkpoint is
    /// unfinished, or if the log has not moved on.
    fn begin_checkpoint(&mut self) {
        if self.checkpointing.is_none() && self.last_checkpoint.0 != self.log.end() {
            let table = self.checkpointing.insert(Arc::new(std::mem::take(&mut self.recent)));
            self.background.send(Task::Checkpoint(table.clone(), self.log.end()));
            self.last_checkpoint = (self.log.end(), Some(Instant::now()));
        }
    }

    /// Acts on the background thread's reports. It waits up to `patience` for the checkpoint that is under way
    /// to have done this share of its work. With a share of 1 or more, it waits for the checkpoint's end.
    fn take_reports(&mut self, share: f64, patience: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            let is_behind =
                self.checkpointing.is_some() && (self.checkpoint_progress < share || share >= 1.0);
            let patience = if is_behind { patience } else { Duration::ZERO };
            match self.background.receive(patience.saturating_sub(start.elapsed()))? {
                None => return Ok(()),
                Some(Report::Progress(share)) => self.checkpoint_progress = share,
                Some(Report::Checkpointed) => (self.checkpointing, self.checkpoint_progress) = (None, 0.0),
                Some(Report::BadValue(key, _)) if self.in_tables(&key).is_some() => {}
                Some(Report::BadValue(_, error)) => return Err(error),
                Some(Report::Dead(segments)) => {
                    self.reader.close_files();
                    for (segment, length) in segments {
                        if !self.log.keep_spare(segment, length) {
                            self.background.send(Task::Delete(segment));
                        }
                    }
                }
            }
        }
    }

    /// Appends a commit to the log without syncing it. Returns whether it had any writes.
    fn append(&mut self, writes: Writes) -> Result<bool> {
        self.prepare_commit()?;
        if writes.is_empty() {
            return Ok(false);
        }
        let (changes, record_bytes) = self.log.append(writes)?;
        self.recent.add(changes, record_bytes);
        Ok(true)
    }

    /// The latest change to a key that the index may lack.
    fn in_tables(&self, key: &[u8]) -> Option<&Option<Value>> {
        self.recent.changes.get(key).or_else(|| self.checkpointing.as_ref()?.changes.get(key))
    }

    /// Iterates over the keys of a range that have a value. A newer change hides an older one.
    fn entries<'a>(
        &'a self,
        range: &'a Range<Key>,
    ) -> impl Iterator<Item = Result<(Cow<'a, Key>, Cow<'a, Value>)>> {
        let bounds = &range.start..(&range.end).max(&range.start);
        let older = self.checkpointing.as_ref().map(|table| table.changes.range::<Key, _>(bounds.clone()));
        let changes = (self.recent.changes.range::<Key, _>(bounds.clone()))
            .merge_join_by(older.unwrap_or_default(), |new, old| new.0.cmp(old.0))
            .map(EitherOrBoth::into_left);
        let all = changes.merge_join_by(self.index.range(bounds), |(key, _), stored| {
            stored.as_ref().map_or(Ordering::Greater, |(other, _)| (*key).cmp(other))
        });
        all.filter_map(|item| match item {
            EitherOrBoth::Left((key, value)) | EitherOrBoth::Both((key, value), _) => {
                Some(Ok((Cow::Borrowed(key), Cow::Borrowed(value.as_ref()?))))
            }
            EitherOrBoth::Right(stored) => {
                Some(stored.map(|(key, value)| (Cow::Owned(key), Cow::Owned(value))))
            }
        })
    }

    /// Returns the bytes of a value, which it reads from the log if need be.
    fn bytes_of<'a>(&self, value: &'a Value) -> Result<Cow<'a, [u8]>> {
        match *value {
            Value::Inline(ref bytes) => Ok(bytes.into()),
            Value::Pointer(pointer @ Pointer { segment, .. }) if segment == self.log.end().segment => {
                self.reader.read_from(self.log.file(), pointer).map(Cow::Owned)
            }
            Value::Pointer(pointer) => self.reader.read(pointer).map(Cow::Owned),
        }
    }
}

impl Store for SledStore {
    /// Only advances the epoch, because the directory's lock already keeps other writers out.
    fn acquire(&mut self, floor: Epoch) -> Result<Epoch> {
        let last = self.get(EPOCH_KEY)?.map_or(Ok([0; 4]), |bytes| bytes.try_into());
        let last = Epoch::from_be_bytes(last.map_err(|_| damaged("the epoch is not a number"))?);
        let epoch = last.max(floor).checked_add(1).ok_or_else(|| damaged("the epoch is too large"))?;
        self.commit(Writes::from([(EPOCH_KEY.to_vec(), Some(epoch.to_be_bytes().to_vec()))]))?;
        Ok(epoch)
    }

    fn commit(&mut self, writes: Writes) -> Result<()> {
        if self.append(writes)? {
            self.log.sync()?;
        }
        Ok(())
    }

    fn begin_commit(&mut self, writes: Writes) -> Result<()> {
        if self.append(writes)? {
            self.log.begin_sync()?;
        }
        Ok(())
    }

    fn end_commit(&mut self) -> Result<()> {
        Ok(self.log.end_sync()?)
    }

    fn room(&self) -> Result<i64> {
        let checkpointing = self.checkpointing.as_ref().map_or(0, |table| table.size.memory);
        Ok(self.space.room(self.recent.size.memory + checkpointing)?)
    }

    fn scan(&self, range: Range<Key>, visit: &mut Visitor) -> Result<()> {
        for entry in self.entries(&range) {
            let (key, value) = entry?;
            if visit(&key, &self.bytes_of(&value)?)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn keys(&self, range: Range<Key>, limit: usize) -> Result<Vec<Key>> {
        self.entries(&range).take(limit).map_ok(|(key, _)| key.into_owned()).collect()
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let value = self.in_tables(key).map_or_else(|| self.index.get(key), |value| Ok(value.clone()))?;
        value.map(|value| self.bytes_of(&value).map(Cow::into_owned)).transpose()
    }

    /// Leaks the store, because dropping sled would sync again, and panic if that failed too.
    fn abandon(self: Box<Self>) {
        std::mem::forget(self);
    }
}

/// Turns the error for a file that does not exist into `None`.
fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Whether a file could not be opened because the process or the machine has too many open.
fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
