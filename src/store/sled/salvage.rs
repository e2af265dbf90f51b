//! Reads what is intact in a store that may be damaged, without changing its files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use super::encoding::Value;
use super::index::block::{self, Block};
use super::index::metadata::{self, Metadata};
use super::legacy::{self, OldStore, OldValue};
use super::lock::{in_use, lock};
use super::log::{Lengths, LogDir, Position, Reader, Replay, SegmentId};
use super::tree::recover::describe_damage;
use super::tree::scan::{Extent, SegmentScan};
use super::{EPOCH_KEY, if_exists, index};
use crate::model::Epoch;
use crate::store::{Error, Key, Result, Store, Visitor, Writes, damaged};

/// The most faults that are listed one by one.
const MOST_FAULTS: usize = 20;

/// A read-only [`Store`] that parses the files itself, and so works where sled would not open.
pub struct SalvageReader {
    /// Descriptions of the damage that keeps a broker from starting, or would stop it later.
    pub faults: Vec<String>,
    /// A description of damage that has hit no data, if there is any.
    pub harmless_fault: Option<String>,
    values: BTreeMap<Key, Source>,
    reader: Reader,
    /// sled's file of a store of an earlier format.
    old_file: Option<File>,
    _lock: File,
}

/// Where a value is read from.
enum Source {
    Current(Value),
    Old(OldValue),
}

/// What the index's file holds.
#[derive(Default)]
struct IndexContents {
    values: BTreeMap<Key, Value>,
    metadata: Metadata,
    fault: Option<String>,
    harmless_fault: Option<String>,
}

impl SalvageReader {
    /// Reads a store of format 2 or later, and checks every value.
    pub fn open(store: &Path) -> Result<Self> {
        let mut salvage = Self::empty(store, lock(store)?);
        match legacy::old_tree(store)? {
            Some(tree) => salvage.add_old(OldStore::read(store, &tree)?),
            None => salvage.read_current(store)?,
        }
        Ok(salvage)
    }

    /// Reads a store of format 1, which is sled's directory alone.
    pub fn open_format_1(tree: &Path) -> Result<Self> {
        let lock = File::open(tree.join("db"))?;
        lock.try_lock_shared().map_err(in_use)?;
        let mut salvage = Self::empty(tree, lock);
        salvage.add_old(OldStore::read(tree, tree)?);
        Ok(salvage)
    }

    fn empty(store: &Path, lock: File) -> Self {
        let reader = Reader::new(LogDir::of(store));
        Self {
            faults: Vec::new(),
            harmless_fault: None,
            values: BTreeMap::new(),
            reader,
            old_file: None,
            _lock: lock,
        }
    }

    fn add_old(&mut self, OldStore { faults, harmless_fault, file, stored, logged, .. }: OldStore) {
        (self.faults, self.harmless_fault, self.old_file) = (faults, harmless_fault, file);
        self.values.extend(stored.into_iter().map(|(key, value)| (key, Source::Old(value))));
        self.values
            .extend(logged.into_iter().map(|(key, value)| (key, Source::Current(Value::Inline(value)))));
    }

    fn read_current(&mut self, store: &Path) -> Result<()> {
        let (log, mut index) = (LogDir::of(store), IndexContents::read(&index::directory(store)?)?);
        let (lengths, checkpoint) = (log.list()?, index.metadata.checkpoint);
        self.faults.extend(index.fault.clone());
        self.faults.extend(index.metadata.check_segments(&log, &lengths));

        // The commits that follow the last gap in the log are all there, so they can replace what a damaged
        // index has lost.
        let start = match checkpoint {
            Some(checkpoint) if index.fault.is_none() => checkpoint.position,
            _ => {
                let last = checkpoint.map(|checkpoint| checkpoint.position.segment);
                Position { segment: start_of_unbroken_run(&lengths, last), offset: 0 }
            }
        };
        let replay = Replay::tail(&log, &lengths, start, checkpoint.map(|checkpoint| checkpoint.salt))?;
        self.faults.extend(replay.faults);
        if !self.faults.is_empty() {
            index.add_lost_pointers(&log, &lengths)?;
        }
        self.harmless_fault = index.harmless_fault;
        self.values.extend(index.values.into_iter().map(|(key, value)| (key, Source::Current(value))));
        for (key, value) in replay.table.changes {
            match value {
                Some(value) => self.values.insert(key, Source::Current(value)),
                None => self.values.remove(&key),
            };
        }
        self.drop_bad_values()?;

        // An upgrade that was interrupted has left some values in the old file.
        let (old_file, unmoved) = legacy::unmoved_values(store, self)?;
        if old_file.is_some() {
            self.old_file = old_file;
            self.values.extend(unmoved.into_iter().map(|(key, value)| (key, Source::Old(value))));
            self.drop_bad_values()?;
        }
        if self.faults.len() > MOST_FAULTS {
            let more = self.faults.drain(MOST_FAULTS..).count();
            self.faults.push(format!("{more} more places"));
        }
        Ok(())
    }

    /// Reads every value. It lists those that are damaged as faults, and forgets their keys.
    fn drop_bad_values(&mut self) -> Result<()> {
        let mut bad = Vec::new();
        let mut faults: BTreeSet<_> = self.faults.iter().cloned().collect();
        for (key, source) in &self.values {
            match self.read(source) {
                Err(Error::Damaged(fault)) => {
                    self.faults.extend(faults.insert(fault.clone()).then_some(fault));
                    bad.push(key.clone());
                }
                other => _ = other?,
            }
        }
        bad.iter().for_each(|key| _ = self.values.remove(key));
        Ok(())
    }

    fn read(&self, source: &Source) -> Result<Vec<u8>> {
        match source {
            Source::Current(Value::Inline(bytes)) => Ok(bytes.clone()),
            Source::Current(Value::Pointer(pointer)) => self.reader.read(*pointer),
            Source::Old(value) => {
                value.read(self.old_file.as_ref().ok_or_else(|| damaged("sled's file is missing"))?)
            }
        }
    }

    /// The store's last epoch, or zero if that is lost.
    pub fn epoch(&self) -> Epoch {
        let bytes = self.get(EPOCH_KEY).ok().flatten().and_then(|bytes| bytes.try_into().ok());
        bytes.map_or(0, Epoch::from_be_bytes)
    }
}

/// The first of the consecutive segments of commits that lead up to `last`, or else to the log's last segment.
fn start_of_unbroken_run(lengths: &Lengths, last: Option<SegmentId>) -> SegmentId {
    let commits = || lengths.keys().copied().filter(|segment| !segment.is_compacted()).rev();
    let last = last.or(commits().next()).unwrap_or_default();
    commits().fold(last, |first, segment| if segment.next() == first { segment } else { first })
}

impl IndexContents {
    fn read(directory: &Path) -> Result<Self> {
        let (path, mut contents) = (directory.join("db"), Self::default());
        let Some(file) = if_exists(File::open(&path))? else {
            return Ok(Self { fault: Some(format!("{} is missing", path.display())), ..contents });
        };
        let wanted = |key: &[u8]| block::is_name(key) || metadata::is_key(key);
        let mut scan = SegmentScan::new(&file, Extent::ToSeal, wanted)?;
        let entries = if scan.confirmed_seal().is_some() {
            contents.harmless_fault = (!scan.faults.is_empty()).then(|| describe_damage(&path, &scan));
            scan.take_entries()
        } else {
            scan = SegmentScan::new(&file, Extent::Everything, wanted)?;
            contents.fault = Some(describe_damage(&path, &scan));
            scan.into_entries_of_any_leaf()
        };
        let mut is_valid = true;
        for (key, location) in entries {
            let value = location.read(&file)?;
            let added = match block::is_name(&key) {
                true => Block::decode(&key, &value).map(|block| contents.values.extend(block.entries)),
                false => contents.metadata.add(&key, &value),
            };
            is_valid &= added.is_some();
        }
        if !is_valid || contents.metadata.checkpoint.is_none() {
            contents.fault.get_or_insert_with(|| metadata::describe_bad(directory));
        }
        Ok(contents)
    }

    /// Restores from the log's records the pointers that damage has taken from the index.
    ///
    /// A segment whose live bytes equal those of the remaining pointers has lost none. From the other segments
    /// it takes each value that the index lacks and no record deletes, which may bring back a deleted one.
    fn add_lost_pointers(&mut self, log: &LogDir, lengths: &Lengths) -> Result<()> {
        self.values
            .retain(|_, value| value.pointer().is_none_or(|pointer| lengths.contains_key(&pointer.segment)));
        let mut found = BTreeMap::<SegmentId, u64>::new();
        for pointer in self.values.values().filter_map(Value::pointer) {
            let bytes = found.entry(pointer.segment).or_default();
            *bytes = bytes.saturating_add(pointer.length);
        }
        let is_complete = |segment: SegmentId| match self.metadata.usage.get(&segment) {
            Some(usage) => found.get(&segment) == Some(&usage.live_bytes),
            // An index that has lost its end can match an earlier seal, and then knows no later compaction.
            None => self.fault.is_none() && !segment.is_compacted(),
        };
        let salt = self.metadata.checkpoint.map(|checkpoint| checkpoint.salt);
        for (key, value) in Replay::everything(log, lengths, salt)?.changes {
            if let Some(Value::Pointer(pointer)) = value
                && !is_complete(pointer.segment)
            {
                self.values.entry(key).or_insert(Value::Pointer(pointer));
            }
        }
        Ok(())
    }
}

impl Store for SalvageReader {
    fn acquire(&mut self, _: Epoch) -> Result<Epoch> {
        Err(damaged("it can only be read"))
    }

    fn commit(&mut self, _: Writes) -> Result<()> {
        Err(damaged("it can only be read"))
    }

    fn scan(&self, range: Range<Key>, visit: &mut Visitor) -> Result<()> {
        for (key, source) in self.values.range(range) {
            if visit(key, &self.read(source)?)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn keys(&self, range: Range<Key>, limit: usize) -> Result<Vec<Key>> {
        Ok(self.values.range(range).map(|(key, _)| key.clone()).take(limit).collect())
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.values.get(key).map(|source| self.read(source)).transpose()
    }
}
