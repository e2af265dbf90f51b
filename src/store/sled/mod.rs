//! The store in sled, with a small log in front.
//!
//! A commit is synced to a write-ahead log and kept in memory. There are two log files, which are reused in
//! turn. When the current one is full or old, the spare takes its place, and a thread moves the first one's
//! writes into sled, which is called a checkpoint. So a receipt costs one write to a log file and one sync,
//! and a message that is consumed soon never reaches sled.

mod checkpoint;
#[cfg(test)]
mod damage_tests;
mod lock;
mod log;
mod recover;
mod salvage;
mod scan;
mod seal;
mod sealer;
mod segments;
mod shared_tree;
mod shrink;
mod space;
mod syncer;
#[cfg(test)]
mod tests;
mod tree;

use std::cmp::Ordering;
use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::{EitherOrBoth, Itertools};

use self::checkpoint::{Checkpoints, LOG_WEIGHT, weight};
use self::lock::{in_use, lock};
use self::log::Log;
pub use self::salvage::SalvageReader;
use self::space::{OPENING_BYTES, SCARCE_ROOM, Space};
use self::syncer::Syncer;
use self::tree::EPOCH_KEY;
pub use self::tree::PART_BYTES;
use super::{Key, Result, Store, Visitor, Writes, damaged};
use crate::model::Epoch;

/// A log is also replaced at this age, so that deletions free their space under light traffic too.
const LOG_AGE: Duration = Duration::from_secs(10);
/// The longest that a checkpoint is held back for its messages to be consumed.
const LONGEST_HOLD: Duration = Duration::from_millis(200);
/// The [`weight`] and age at which a log is replaced while disk space is scarce.
const SHORT_LOG: (usize, Duration) = (1 << 20, Duration::from_secs(1));

/// The [`Store`] in a local directory.
pub struct SledStore {
    log: Log,
    /// The writes that the current log holds.
    recent: Writes,
    /// About how many bytes all writes to the current log take in memory, counting those that later ones
    /// have replaced. It decides when the log is full.
    weight: usize,
    log_started: Instant,
    syncer: Syncer,
    checkpoints: Checkpoints,
    space: Arc<Space>,
    /// The directory's lock. It is the last field, so that it is released last.
    _lock: File,
}

/// Where a key's value is.
enum Value<'a> {
    /// The whole value, from the writes of a log.
    Logged(&'a [u8]),
    /// The value's first part, from sled. [`tree::Tree::whole`] reads the rest.
    Stored(&'a [u8]),
}

impl SledStore {
    pub fn open(directory: &Path) -> Result<Self> {
        let (lock, space) = (lock(directory)?, Arc::new(Space::open(directory)?));
        space.claim(OPENING_BYTES)?;
        let tree = recover::examine(directory)?;
        let first = tree.seal.next_log;
        let ((older, old_writes), (newer, new_writes)) =
            (Log::open(directory, first)?, Log::open(directory, first.wrapping_add(1))?);
        File::open(directory)?.sync_all()?;

        let mut checkpoints = Checkpoints::start(tree.open(directory, &space)?, space.clone())?;
        // If the newer log is in use, the older one's checkpoint had not finished, so it is run again.
        let (log, recent) = if newer.is_empty() {
            checkpoints.add_spare(newer);
            (older, old_writes)
        } else {
            checkpoints.hold(older, old_writes);
            checkpoints.release();
            (newer, new_writes)
        };
        let (weight, syncer) = (weight(&recent).max(log.len()), Syncer::start()?);
        Ok(Self { log, recent, weight, log_started: Instant::now(), syncer, checkpoints, space, _lock: lock })
    }

    /// Makes a store of a sled database that has had no log, as in format 1.
    pub fn adopt(sled: &Path, directory: &Path) -> Result<()> {
        tree::open_file(sled)?.try_lock().map_err(in_use)?;
        std::fs::rename(sled, directory.join("sled.0"))?;
        Ok(File::open(directory.join(".."))?.sync_all()?)
    }

    /// Prepares for a commit: paces it by the checkpoint, replaces a log that is full or old, and adjusts
    /// the disk reserve.
    fn make_room(&mut self) -> Result<()> {
        let (weight, age) = if self.room()? < SCARCE_ROOM { SHORT_LOG } else { (LOG_WEIGHT, LOG_AGE) };
        if 2 * self.weight >= weight || self.log_started.elapsed() >= LONGEST_HOLD {
            self.checkpoints.release();
        }
        // If the log fills faster than the checkpoint runs, slow every commit a little, not one for long.
        // The fraction of the checkpoint to wait for rises from 0 at a half-full log to 1 at a full one.
        self.checkpoints.wait_for_progress(2.0 * self.weight as f64 / weight as f64 - 1.0)?;
        if self.weight >= weight || self.log_started.elapsed() >= age && !self.log.is_idle() {
            let written = self.weight;
            self.replace_log();
            // If much of a full log has been deleted already, more is about to be, and need never reach sled.
            if written < LOG_WEIGHT || self.checkpoints.weight > written / 4 * 3 {
                self.checkpoints.release();
            }
        }
        let log = self.log.capacity().max(self.checkpoints.weight);
        self.space.reserve_for(self.checkpoints.tree().live_bytes(), log as u64)?;
        Ok(())
    }

    fn remember(&mut self, writes: Writes) {
        self.weight += weight(&writes);
        self.checkpoints.cancel(&writes);
        self.recent.extend(writes);
    }

    /// Switches to the spare log, and holds the old one's checkpoint. Does nothing while the previous
    /// checkpoint is unfinished.
    fn replace_log(&mut self) {
        if let Some(spare) = self.checkpoints.take_spare() {
            self.checkpoints.hold(std::mem::replace(&mut self.log, spare), std::mem::take(&mut self.recent));
            (self.weight, self.log_started) = (0, Instant::now());
        }
    }

    /// Visits each key of the range that has a value. A newer write hides an older one.
    fn merge(
        &self,
        range: Range<Key>,
        mut visit: impl FnMut(&[u8], Value, &tree::Tree) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let tree = self.checkpoints.tree();
        let bounds = &range.start..&range.end;
        let logged = (self.recent.range::<Key, _>(bounds.clone()))
            .merge_join_by(self.checkpoints.writes().range::<Key, _>(bounds.clone()), |new, old| {
                new.0.cmp(old.0)
            })
            .map(EitherOrBoth::into_left);
        let all = logged.merge_join_by(tree.range(bounds), |(key, _), stored| {
            stored.as_ref().map_or(Ordering::Greater, |(other, _)| key[..].cmp(other))
        });
        for item in all {
            let flow = match item {
                EitherOrBoth::Left((key, value)) | EitherOrBoth::Both((key, value), _) => match value {
                    Some(value) => visit(key, Value::Logged(value), &tree)?,
                    // The key is deleted. Passing it counts as a read, so that sled goes on evicting pages.
                    None => tree.count_as_read(key, 1).map(ControlFlow::Continue)?,
                },
                EitherOrBoth::Right(stored) => {
                    let (key, head) = stored?;
                    visit(&key, Value::Stored(&head), &tree)?
                }
            };
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Store for SledStore {
    /// Only advances the epoch, because the directory's lock already keeps other writers out.
    fn acquire(&mut self, floor: Epoch) -> Result<Epoch> {
        let last = self.get(EPOCH_KEY)?.map_or(Ok([0; 4]), |bytes| bytes.try_into());
        let epoch =
            Epoch::from_be_bytes(last.map_err(|_| damaged("the epoch is not a number"))?).max(floor) + 1;
        self.commit(Writes::from([(EPOCH_KEY.to_vec(), Some(epoch.to_be_bytes().to_vec()))]))?;
        Ok(epoch)
    }

    fn commit(&mut self, writes: Writes) -> Result<()> {
        self.make_room()?;
        if !writes.is_empty() {
            self.log.append(&writes, &self.space)?;
            self.remember(writes);
        }
        Ok(())
    }

    fn begin_commit(&mut self, writes: Writes) -> Result<()> {
        self.make_room()?;
        if !writes.is_empty() {
            self.syncer.begin(self.log.write(&writes, &self.space)?.clone())?;
            self.remember(writes);
        }
        Ok(())
    }

    fn end_commit(&mut self) -> Result<()> {
        Ok(self.syncer.wait().map_or(Ok(()), |synced| synced.and_then(|()| self.log.note_synced()))?)
    }

    fn room(&self) -> Result<i64> {
        Ok(self.space.room((self.weight + self.checkpoints.weight) as u64)?)
    }

    fn scan(&self, range: Range<Key>, visit: &mut Visitor) -> Result<()> {
        self.merge(range, |key, value, tree| match value {
            Value::Logged(value) => visit(key, value),
            Value::Stored(head) => visit(key, &tree.whole(key, head)?),
        })
    }

    fn keys(&self, range: Range<Key>, limit: usize) -> Result<Vec<Key>> {
        let mut keys = Vec::new();
        self.merge(range, |key, _, _| {
            keys.push(key.to_vec());
            Ok(if keys.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(keys)
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.recent.get(key).or_else(|| self.checkpoints.writes().get(key)) {
            Some(logged) => Ok(logged.clone()),
            None => self.checkpoints.tree().get(key),
        }
    }

    /// Leaks the store, because dropping sled would sync again, and panic if that failed too.
    fn abandon(self: Box<Self>) {
        std::mem::forget(self);
    }
}
