//! What can be read of a store that may be damaged. Its files are not changed.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use super::log::{Content, Tag};
use super::scan::{Extent, SegmentScan, Spot};
use super::{EPOCH_KEY, lock, recover, tree};
use crate::model::Epoch;
use crate::store::{Key, Result, Store, Visitor, damaged};

pub struct SalvageReader {
    /// Each of these keeps a broker from starting.
    pub faults: Vec<String>,
    /// A fault that has hit no data.
    pub blemish: Option<String>,
    file: Option<File>,
    is_confirmed: bool,
    values: BTreeMap<Key, Value>,
    _lock: File,
}

enum Value {
    Stored(Spot),
    Logged(Vec<u8>),
}

impl SalvageReader {
    pub fn open(store: &Path) -> Result<Self> {
        let mut salvage = Self {
            faults: Vec::new(),
            blemish: None,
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
            salvage.blemish = (!scan.faults.is_empty()).then(|| recover::complaint(&path, &scan));
        } else {
            scan = SegmentScan::with_entries(&file, Extent::Everything)?;
            if tree::is_sealed(&directory)? || !scan.faults.is_empty() {
                salvage.faults.push(recover::complaint(&path, &scan));
            }
        }
        let entries =
            if salvage.faults.is_empty() { scan.into_entries() } else { scan.into_entries_of_any_leaf() };
        salvage.values = entries.into_iter().map(|(key, spot)| (key, Value::Stored(spot))).collect();
        salvage.file = Some(file);
        let noted =
            salvage.raw(tree::NEXT_LOG_KEY)?.and_then(|bytes| bytes.try_into().ok()).map(Tag::from_be_bytes);
        salvage.replay(store, noted).map(|()| salvage)
    }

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
            (Some(Value::Stored(spot)), Some(file)) => {
                // Where a record is lost, what had been reserved for it shows through.
                Ok(Some(spot.read(file)?).filter(|part| self.is_confirmed || part != tree::PLACEHOLDER))
            }
            _ => Ok(None),
        }
    }

    /// Zero if it is lost.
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
