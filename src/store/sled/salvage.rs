//! Reads what is intact in a store that may be damaged, without changing its files.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use super::lock::lock;
use super::log::{Content, Tag};
use super::recover;
use super::scan::{Extent, SegmentScan, ValueLocation};
use super::tree::{self, EPOCH_KEY};
use crate::model::Epoch;
use crate::store::{Key, Result, Store, Visitor, damaged};

/// A read-only [`Store`] that parses the files itself, and so works where sled would not open.
pub struct SalvageReader {
    /// Descriptions of the damage that keeps a broker from starting.
    pub faults: Vec<String>,
    /// A description of damage that has hit no data, if there is any.
    pub harmless_fault: Option<String>,
    file: Option<File>,
    /// Whether the tree matches its seal, and the logs follow on from it.
    is_confirmed: bool,
    values: BTreeMap<Key, Value>,
    _lock: File,
}

enum Value {
    Stored(ValueLocation),
    Logged(Vec<u8>),
}

impl SalvageReader {
    pub fn open(store: &Path) -> Result<Self> {
        let mut salvage = Self {
            faults: Vec::new(),
            harmless_fault: None,
            file: None,
            is_confirmed: false,
            values: BTreeMap::new(),
            _lock: lock(store)?,
        };
        let directory = recover::current(store)?.unwrap_or_else(|| store.join("sled.0"));
        let path = directory.join("db");
        if !path.try_exists()? {
            salvage.faults.push(format!("{} is missing", path.display()));
            return salvage.replay(store, None).map(|()| salvage);
        }
        let file = File::open(&path)?;
        let mut scan = SegmentScan::with_entries(&file, Extent::ToSeal)?;
        let seal = scan.confirmed_seal();
        let are_logs_next = |next: Tag| -> Result<bool> {
            Ok(Content::read_both(store, Some(next))?.iter().all(|log| !log.is_ahead))
        };
        salvage.is_confirmed = seal.map_or(Ok(false), |seal| are_logs_next(seal.next_log))?;
        if salvage.is_confirmed {
            salvage.harmless_fault =
                (!scan.faults.is_empty()).then(|| recover::describe_damage(&path, &scan));
        } else {
            scan = SegmentScan::with_entries(&file, Extent::Everything)?;
            if tree::is_sealed(&directory)? || !scan.faults.is_empty() {
                salvage.faults.push(recover::describe_damage(&path, &scan));
            }
        }
        let entries =
            if salvage.faults.is_empty() { scan.into_entries() } else { scan.into_entries_of_any_leaf() };
        salvage.values = entries.into_iter().map(|(key, location)| (key, Value::Stored(location))).collect();
        salvage.file = Some(file);
        let noted =
            salvage.raw(tree::NEXT_LOG_KEY)?.and_then(|bytes| bytes.try_into().ok()).map(Tag::from_be_bytes);
        salvage.replay(store, noted).map(|()| salvage)
    }

    /// Applies the writes of both logs, of which `next` is the older's tag.
    fn replay(&mut self, store: &Path, next: Option<Tag>) -> Result<()> {
        for Content { writes, faults, .. } in Content::read_both(store, next)? {
            self.faults.extend(faults);
            for (key, value) in writes {
                match value {
                    Some(value) => self.values.insert(key, Value::Logged(value)),
                    None => self.values.remove(&key),
                };
            }
        }
        Ok(())
    }

    fn raw(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match (self.values.get(key), &self.file) {
            (Some(Value::Stored(location)), Some(file)) => {
                // If a part's record is lost, its placeholder shows instead, and must not pass for the
                // value.
                Ok(Some(location.read(file)?).filter(|part| self.is_confirmed || part != tree::PLACEHOLDER))
            }
            _ => Ok(None),
        }
    }

    /// The store's last epoch, or zero if that is lost.
    pub fn epoch(&self) -> Epoch {
        let bytes = self.get(EPOCH_KEY).ok().flatten().and_then(|bytes| bytes.try_into().ok());
        bytes.map_or(0, Epoch::from_be_bytes)
    }
}

impl Store for SalvageReader {
    fn acquire(&mut self, _: Epoch) -> Result<Epoch> {
        Err(damaged("it can only be read"))
    }

    fn commit(&mut self, _: crate::store::Writes) -> Result<()> {
        Err(damaged("it can only be read"))
    }

    fn scan(&self, range: Range<Key>, visit: &mut Visitor) -> Result<()> {
        for key in self.values.range(range).map(|(key, _)| key) {
            if visit(key, &self.get(key)?.ok_or_else(|| damaged("a value is lost"))?)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn keys(&self, range: Range<Key>, limit: usize) -> Result<Vec<Key>> {
        Ok(self.values.range(range).map(|(key, _)| key.clone()).take(limit).collect())
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Some(Value::Logged(value)) = self.values.get(key) {
            return Ok(Some(value.clone()));
        }
        self.raw(key)?.map(|head| Ok(tree::join(key, &head, |part| self.raw(part))?.into_owned())).transpose()
    }
}
