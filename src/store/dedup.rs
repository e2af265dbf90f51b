//! The stored deduplication entries: the duplicate ids that have been seen, and until when they count.
//!
//! Ids come in no order, and a key for each would cost a random read and write. So the recent ones
//! are in memory and in a log. When there are enough, they are stored as a sorted run, of which only
//! a Bloom filter stays in memory: two bytes an id. A run is deleted when all its windows have ended.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::{ControlFlow, Range};
use std::sync::LazyLock;

use fastbloom::BloomFilter;

use super::key;
use super::sorted_run::{self, BLOCK_BYTES, RunFormat, records};
use super::{Error, Key, Result, Store, Writes, damaged, record};
use crate::model::{DedupEntry, Destination, DuplicateKey, JobId, Serial, Timestamp};

/// The log becomes a sorted run when it has this size.
const RUN_BYTES: usize = 1 << 20;
/// The log's last record is written again with each id, until it has this size.
const LOG_RECORD_BYTES: usize = 2000;
const FILTER_BITS_PER_ID: usize = 16;

/// An entry as it is stored: its name, the end of its window, and the id of the job that it scheduled.
type DedupRecord<'a> = (&'a str, u64, Option<&'a str>);

/// How entries are stored in sorted runs. The log encodes them in the same way.
struct DedupFormat;

impl RunFormat for DedupFormat {
    type SortKey = str;
    type Record<'a> = DedupRecord<'a>;

    fn sort_key<'r>((name, ..): &'r DedupRecord) -> &'r str {
        name
    }

    fn block_key(run: Serial, last: &str) -> Key {
        key::dedup_block(run, last)
    }

    fn blocks_from(run: Serial, from: &str) -> Range<Key> {
        key::dedup_block(run, from)..all_blocks(run).end
    }

    fn is_full(bytes: usize, _: &DedupRecord) -> bool {
        bytes >= BLOCK_BYTES / 2
    }

    fn append(entry: &DedupRecord, block: &mut Vec<u8>) {
        record::append(entry, block);
    }

    fn take<'a>(block: &mut &'a [u8]) -> Result<DedupRecord<'a>> {
        record::take(block)
    }
}

/// Writes, finds and prunes deduplication entries.
#[derive(Default)]
pub struct DedupEntries {
    /// The entries that are in the log, by name.
    recent: BTreeMap<Box<str>, DedupEntry>,
    log_bytes: usize,
    log_keys: Vec<Key>,
    /// The log's last record, while that has room for more entries.
    log_tail: Vec<u8>,
    is_tail_written: bool,
    /// The runs, oldest first.
    runs: Vec<RunSummary>,
}

/// What is kept in memory of a run: a filter of its names, and when its last window ends.
struct RunSummary {
    id: Serial,
    names: BloomFilter,
    until: Timestamp,
}

impl RunSummary {
    fn new(id: Serial, entries: &BTreeMap<Box<str>, DedupEntry>) -> Self {
        let mut names = BloomFilter::with_num_bits(entries.len().max(4) * FILTER_BITS_PER_ID)
            .expected_items(entries.len().max(1));
        entries.keys().for_each(|name| _ = names.insert_hash(fingerprint(name)));
        Self { id, names, until: last_end(entries) }
    }
}

impl DedupEntries {
    pub fn recover(store: &dyn Store) -> Result<Self> {
        let mut entries = Self::default();
        let mut from = key::DEDUP_RUNS.to_vec();
        while let Some(first) = store.keys(from..key::under(key::DEDUP_RUNS).end, 1)?.pop() {
            let id = key::dedup_run_of(&first)?;
            let blocks = all_blocks(id);
            from = blocks.end.clone();
            entries.runs.push(RunSummary::new(id, &read_all(store, blocks)?));
        }
        entries.log_keys = store.keys(key::under(key::DEDUP_LOG), usize::MAX)?;
        entries.recent = read_all(store, key::under(key::DEDUP_LOG))?;
        entries.log_bytes = entries.recent.keys().map(|name| name.len()).sum();
        Ok(entries)
    }

    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.runs.is_empty()
    }

    /// The newest entry for a key, whether or not its window has ended.
    pub fn get(&self, store: &dyn Store, key: &DuplicateKey) -> Result<Option<DedupEntry>> {
        let name = name(key);
        if let Some(entry) = self.recent.get(&*name) {
            return Ok(Some(entry.clone()));
        }
        let fingerprint = fingerprint(&name);
        let candidates = self.runs.iter().rev().filter(|run| run.names.contains_hash(fingerprint));
        let find = |run: &RunSummary| {
            sorted_run::get::<DedupFormat, _>(store, run.id, &name, |record| Ok(dedup_entry(record)))
        };
        candidates.map(find).find_map(Result::transpose).transpose()
    }

    /// Visits every entry, older runs first, with only one run in memory at a time.
    pub fn each<E: From<Error>>(
        &self,
        store: &dyn Store,
        mut visit: impl FnMut(DuplicateKey, DedupEntry) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let runs = self.runs.iter().map(|run| read_all(store, all_blocks(run.id)));
        for entries in runs.chain([Ok(self.recent.clone())]) {
            for (name, entry) in entries? {
                visit(parse_name(&name)?, entry)?;
            }
        }
        Ok(())
    }

    /// Adds an entry. Call [`Self::write`] before the batch is committed.
    pub fn put(&mut self, key: &DuplicateKey, entry: DedupEntry, serial: &mut Serial, writes: &mut Writes) {
        if self.log_tail.is_empty() {
            self.log_keys.push(key::dedup_log(serial.advance()));
        }
        let (name, before) = (name(key), self.log_tail.len());
        DedupFormat::append(&to_record(&name, &entry), &mut self.log_tail);
        self.log_bytes += self.log_tail.len() - before;
        self.recent.insert(name, entry);
        self.is_tail_written = false;
        if self.log_tail.len() >= LOG_RECORD_BYTES {
            self.write(writes);
            self.log_tail.clear();
        }
        if self.log_bytes >= RUN_BYTES {
            self.write_run(serial.advance(), writes);
        }
    }

    /// Writes the log's last record, if that has changed.
    pub fn write(&mut self, writes: &mut Writes) {
        if !std::mem::replace(&mut self.is_tail_written, true) && !self.log_tail.is_empty() {
            writes.extend(self.log_keys.last().map(|key| (key.clone(), Some(self.log_tail.clone()))));
        }
    }

    fn write_run(&mut self, id: Serial, writes: &mut Writes) {
        let records = self.recent.iter().map(|(name, entry)| to_record(name, entry));
        sorted_run::write::<DedupFormat>(id, records, writes);
        self.runs.push(RunSummary::new(id, &self.recent));
        self.clear_log(writes);
    }

    fn clear_log(&mut self, writes: &mut Writes) {
        writes.extend(self.log_keys.drain(..).map(|key| (key, None)));
        *self = Self { runs: std::mem::take(&mut self.runs), ..Self::default() };
    }

    /// Deletes the log and at most one run, if all their windows have ended. Returns true when there is
    /// nothing more to delete.
    pub fn prune(&mut self, store: &dyn Store, now: Timestamp, writes: &mut Writes) -> Result<bool> {
        if last_end(&self.recent) <= now {
            self.clear_log(writes);
        }
        let Some(index) = self.runs.iter().position(|run| run.until <= now) else { return Ok(true) };
        let blocks = all_blocks(self.runs.remove(index).id);
        writes.extend(store.keys(blocks, usize::MAX)?.into_iter().map(|key| (key, None)));
        Ok(false)
    }
}

/// The text by which an entry is sorted: its destination, a NUL and its id.
fn name(DuplicateKey(destination, id): &DuplicateKey) -> Box<str> {
    format!("{destination}\0{id}").into()
}

fn parse_name(name: &str) -> Result<DuplicateKey> {
    let (destination, id) =
        name.split_once('\0').ok_or_else(|| damaged("a duplicate id has no destination"))?;
    Ok(DuplicateKey(Destination::parse(destination, None).map_err(damaged)?, id.into()))
}

/// Decodes all the entries of a run's block or of a log record.
pub fn in_block(block: &[u8]) -> Result<Vec<(DuplicateKey, DedupEntry)>> {
    records::<DedupFormat>(block)
        .map(|record| record.and_then(|record| Ok((parse_name(record.0)?, dedup_entry(record)))))
        .collect()
}

/// Hashes a name for the Bloom filters. They share one hash, so that a lookup computes it once.
fn fingerprint(name: &str) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(name)
}

fn last_end(entries: &BTreeMap<Box<str>, DedupEntry>) -> Timestamp {
    entries.values().map(|entry| entry.until).max().unwrap_or_default()
}

/// The keys of all the blocks of a run.
fn all_blocks(run: Serial) -> Range<Key> {
    key::under(&key::dedup_block(run, ""))
}

fn to_record<'a>(name: &'a str, DedupEntry { until, job }: &'a DedupEntry) -> DedupRecord<'a> {
    (name, until.0, job.as_ref().map(|job| &*job.0))
}

fn dedup_entry((_, until, job): DedupRecord) -> DedupEntry {
    DedupEntry { until: Timestamp(until), job: job.map(|job| JobId(job.into())) }
}

/// Reads the entries under a range of keys. Of two with one name, the later is kept.
fn read_all(store: &dyn Store, range: Range<Key>) -> Result<BTreeMap<Box<str>, DedupEntry>> {
    let mut all = BTreeMap::new();
    store.scan(range, &mut |_, value| {
        for record in records::<DedupFormat>(value) {
            let record = record?;
            all.insert(record.0.into(), dedup_entry(record));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(all)
}
