//! The duplicate ids that have been seen.
//!
//! Ids come in no order, and a key for each would cost a random read and write. So the recent ones
//! are in memory and in a log. When there are enough, they are stored as a sorted run, of which only
//! a Bloom filter stays in memory: two bytes an id. A run is deleted when all its windows have ended.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;
use std::sync::LazyLock;

use fastbloom::BloomFilter;

use super::key;
use super::sled::PART_BYTES;
use super::{Error, Key, Result, Store, Writes, damaged, record};
use crate::model::{DedupEntry, Destination, DuplicateKey, JobId, Serial, Timestamp};

const RUN_BYTES: usize = 1 << 20;
/// The log's last record is written again with each id, until it has this size.
const LOG_RECORD_BYTES: usize = 2000;
const FILTER_BITS_PER_ID: usize = 16;

/// Destination and id, the end of the window, and the job.
type DedupRecord<'a> = (&'a str, u64, Option<&'a str>);

#[derive(Default)]
pub struct DedupEntries {
    recent: BTreeMap<Box<str>, DedupEntry>,
    log_bytes: usize,
    log_keys: Vec<Key>,
    /// The value of the last of `log_keys`, if that has room.
    log_tail: Vec<u8>,
    is_tail_written: bool,
    /// Oldest first.
    runs: Vec<SortedRun>,
}

struct SortedRun {
    id: Serial,
    names: BloomFilter,
    until: Timestamp,
}

impl SortedRun {
    fn new(id: Serial, dedup_entries: &BTreeMap<Box<str>, DedupEntry>) -> Self {
        let mut names = BloomFilter::with_num_bits(dedup_entries.len().max(4) * FILTER_BITS_PER_ID)
            .expected_items(dedup_entries.len().max(1));
        dedup_entries.keys().for_each(|name| _ = names.insert_hash(fingerprint(name)));
        Self { id, names, until: last_end(dedup_entries) }
    }
}

impl DedupEntries {
    pub fn recover(store: &dyn Store) -> Result<Self> {
        let mut dedup_entries = Self::default();
        let mut from = key::DEDUP_RUNS.to_vec();
        while let Some(first) = store.keys(from..key::under(key::DEDUP_RUNS).end, 1)?.pop() {
            let id = key::dedup_run_of(&first)?;
            let blocks = key::under(&key::dedup_block(id, ""));
            from = blocks.end.clone();
            dedup_entries.runs.push(SortedRun::new(id, &read_all(store, blocks)?));
        }
        dedup_entries.log_keys = store.keys(key::under(key::DEDUP_LOG), usize::MAX)?;
        dedup_entries.recent = read_all(store, key::under(key::DEDUP_LOG))?;
        dedup_entries.log_bytes = dedup_entries.recent.keys().map(|name| name.len()).sum();
        Ok(dedup_entries)
    }

    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.runs.is_empty()
    }

    /// The latest, whether or not its window has ended.
    pub fn get(&self, store: &dyn Store, key: &DuplicateKey) -> Result<Option<DedupEntry>> {
        let name = name(key);
        let mut found = self.recent.get(&*name).cloned();
        let fingerprint = fingerprint(&name);
        for run in self.runs.iter().rev().filter(|run| run.names.contains_hash(fingerprint)) {
            if found.is_some() {
                break;
            }
            let blocks = key::dedup_block(run.id, &name)..key::under(&key::dedup_block(run.id, "")).end;
            store.scan(blocks, &mut |_, block| {
                found = records(block)
                    .find(|record| !matches!(record, Ok((other, ..)) if *other != &*name))
                    .transpose()?
                    .map(dedup_entry);
                Ok(ControlFlow::Break(()))
            })?;
        }
        Ok(found)
    }

    /// Visits them all, oldest first, with only a run in memory at a time.
    pub fn each<E: From<Error>>(
        &self,
        store: &dyn Store,
        mut visit: impl FnMut(DuplicateKey, DedupEntry) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let runs = self.runs.iter().map(|run| read_all(store, key::under(&key::dedup_block(run.id, ""))));
        for dedup_entries in runs.chain([Ok(self.recent.clone())]) {
            for (name, seen) in dedup_entries? {
                visit(parse_name(&name)?, seen)?;
            }
        }
        Ok(())
    }

    /// [`Self::write`] has to follow.
    pub fn put(&mut self, key: &DuplicateKey, seen: DedupEntry, serial: &mut Serial, writes: &mut Writes) {
        if self.log_tail.is_empty() {
            self.log_keys.push(key::dedup_log(serial.advance()));
        }
        let (name, before) = (name(key), self.log_tail.len());
        append(&name, &seen, &mut self.log_tail);
        self.log_bytes += self.log_tail.len() - before;
        self.recent.insert(name, seen);
        self.is_tail_written = false;
        if self.log_tail.len() >= LOG_RECORD_BYTES {
            self.write(writes);
            self.log_tail.clear();
        }
        if self.log_bytes >= RUN_BYTES {
            self.write_run(serial.advance(), writes);
        }
    }

    pub fn write(&mut self, writes: &mut Writes) {
        if !std::mem::replace(&mut self.is_tail_written, true) && !self.log_tail.is_empty() {
            writes.extend(self.log_keys.last().map(|key| (key.clone(), Some(self.log_tail.clone()))));
        }
    }

    fn write_run(&mut self, id: Serial, writes: &mut Writes) {
        let mut block = Vec::new();
        for (index, (name, seen)) in self.recent.iter().enumerate() {
            append(name, seen, &mut block);
            if block.len() >= PART_BYTES / 2 || index + 1 == self.recent.len() {
                writes.insert(key::dedup_block(id, name), Some(std::mem::take(&mut block)));
            }
        }
        self.runs.push(SortedRun::new(id, &self.recent));
        self.clear_log(writes);
    }

    fn clear_log(&mut self, writes: &mut Writes) {
        writes.extend(self.log_keys.drain(..).map(|key| (key, None)));
        *self = Self { runs: std::mem::take(&mut self.runs), ..Self::default() };
    }

    /// Forgets some of those whose window has ended, and returns whether that was all of them.
    pub fn prune(&mut self, store: &dyn Store, now: Timestamp, writes: &mut Writes) -> Result<bool> {
        if last_end(&self.recent) <= now {
            self.clear_log(writes);
        }
        let Some(index) = self.runs.iter().position(|run| run.until <= now) else { return Ok(true) };
        let blocks = key::under(&key::dedup_block(self.runs.remove(index).id, ""));
        writes.extend(store.keys(blocks, usize::MAX)?.into_iter().map(|key| (key, None)));
        Ok(false)
    }
}

fn name(DuplicateKey(destination, id): &DuplicateKey) -> Box<str> {
    format!("{destination}\0{id}").into()
}

fn parse_name(name: &str) -> Result<DuplicateKey> {
    let (destination, id) =
        name.split_once('\0').ok_or_else(|| damaged("a duplicate id has no destination"))?;
    Ok(DuplicateKey(Destination::parse(destination, None).map_err(damaged)?, id.into()))
}

pub fn in_block(block: &[u8]) -> Result<Vec<(DuplicateKey, DedupEntry)>> {
    records(block)
        .map(|record| record.and_then(|record| Ok((parse_name(record.0)?, dedup_entry(record)))))
        .collect()
}

/// The same for every run's filter, so that a lookup hashes its id once.
fn fingerprint(name: &str) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(name)
}

fn last_end(dedup_entries: &BTreeMap<Box<str>, DedupEntry>) -> Timestamp {
    dedup_entries.values().map(|seen| seen.until).max().unwrap_or_default()
}

fn append(name: &str, DedupEntry { until, job }: &DedupEntry, out: &mut Vec<u8>) {
    let record: DedupRecord = (name, until.0, job.as_ref().map(|job| &*job.0));
    record::append(&record, out);
}

fn records(mut value: &[u8]) -> impl Iterator<Item = Result<DedupRecord<'_>>> {
    std::iter::from_fn(move || (!value.is_empty()).then(|| record::take(&mut value)))
}

fn dedup_entry((_, until, job): DedupRecord) -> DedupEntry {
    DedupEntry { until: Timestamp(until), job: job.map(|job| JobId(job.into())) }
}

/// Of two with one name, the later counts.
fn read_all(store: &dyn Store, range: std::ops::Range<Key>) -> Result<BTreeMap<Box<str>, DedupEntry>> {
    let mut all = BTreeMap::new();
    store.scan(range, &mut |_, value| {
        for record in records(value) {
            let record = record?;
            all.insert(record.0.into(), dedup_entry(record));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(all)
}
