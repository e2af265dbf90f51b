//! The stored jobs, in the order of their due times.
//!
//! Due times come in no order, and a key for each job would cost a random read and write. So a job
//! has a key of its own, and is *loose*, only until there are enough new ones for a sorted run of
//! blocks. Each run holds the jobs of one range of serials, so a job's key tells which run to look in.
//! A job stays loose if it is too large for a block, if the broker restarts before its run is written, or if
//! it repeats or is moved once its run has been written.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::{ControlFlow, Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;

use super::key::{self, Fields};
use super::released::Released;
use super::sorted_run::{self, BLOCK_BYTES, RunFormat};
use super::{Key, Result, Store, Writes, damaged, record};
use crate::model::{Job, JobId, JobKey, Serial, Span, Timestamp};

const RUN_BYTES: usize = if cfg!(test) { 1000 } else { 4 << 20 };

/// Encoded jobs, in the order of their due times.
type Records = BTreeMap<JobKey, Bytes>;

/// Room for the key and the length that precede a job in a block.
const RECORD_OVERHEAD: usize = 30;

/// How jobs are stored in sorted runs: each has its key, its length and then its encoding.
struct JobFormat;

impl RunFormat for JobFormat {
    type SortKey = JobKey;
    type Record<'a> = (JobKey, &'a [u8]);

    fn sort_key<'r>((key, _): &'r (JobKey, &[u8])) -> &'r JobKey {
        key
    }

    fn block_key(run: Serial, last: &JobKey) -> Key {
        key::job_block(run, *last)
    }

    fn blocks_from(run: Serial, from: &JobKey) -> Range<Key> {
        key::job_block(run, JobKey::MAX.min(*from))..key::after(&key::job_block(run, JobKey::MAX))
    }

    fn is_full(bytes: usize, (_, next): &(JobKey, &[u8])) -> bool {
        bytes + next.len() + RECORD_OVERHEAD > BLOCK_BYTES
    }

    fn append((JobKey { due, serial }, value): &(JobKey, &[u8]), block: &mut Vec<u8>) {
        record::append(&(due.0, serial.epoch, serial.number, value.len()), block);
        block.extend_from_slice(value);
    }

    fn take<'a>(block: &mut &'a [u8]) -> Result<(JobKey, &'a [u8])> {
        let (due, epoch, number, length) = record::take(block)?;
        let value = block.split_off(..length).ok_or_else(|| damaged("a job is cut short"))?;
        Ok((JobKey { due: Timestamp(due), serial: Serial { epoch, number } }, value))
    }
}

/// Writes, reads and deletes jobs.
#[derive(Default)]
pub struct Jobs {
    pub count: u64,
    /// The count that the store holds, which [`Self::write`] brings up to date.
    stored_count: u64,
    /// The loose jobs that will make up the next run.
    fresh: Records,
    fresh_bytes: usize,
    /// The runs, by their ids. A run's id is the greatest serial that it may hold.
    runs: BTreeMap<Serial, RunSummary>,
    /// The jobs that the current batch deletes from runs, each with its run's id.
    pending_deletes: BTreeSet<(Serial, JobKey)>,
}

/// What is known of a run without reading it: its number of blocks and its range of due times.
struct RunSummary {
    blocks: u64,
    due: RangeInclusive<Timestamp>,
}

impl RunSummary {
    fn encode(&self) -> Vec<u8> {
        record::encode(&(self.blocks, self.due.start().0, self.due.end().0))
    }
}

impl Jobs {
    pub fn recover(store: &dyn Store) -> Result<Self> {
        let mut runs = BTreeMap::new();
        store.scan(key::under(key::JOB_RUNS), &mut |key, mut value| {
            let (blocks, first, last) = record::take(&mut value)?;
            runs.insert(
                Fields(key).serial()?,
                RunSummary { blocks, due: Timestamp(first)..=Timestamp(last) },
            );
            Ok(ControlFlow::Continue(()))
        })?;
        let count = store.get(key::JOB_COUNT)?.map_or(Ok(0), |value| record::take(&mut &*value))?;
        Ok(Self { count, stored_count: count, runs, ..Self::default() })
    }

    /// Adds a job as a loose one. Call [`Self::write`] before the batch is committed.
    pub fn put(&mut self, job: &Job, writes: &mut Writes) {
        let (key, value) = (job.key(), record::encode_job(job));
        self.count += 1;
        if value.len() < BLOCK_BYTES && self.run_of(key).is_none() {
            self.fresh_bytes += value.len();
            self.fresh.insert(key, Bytes::copy_from_slice(&value));
        }
        writes.insert(key::job(key), Some(value));
        writes.extend(index_key(&job.id, key).map(|index| (index, Some(key::job(key)))));
    }

    /// Deletes a job. Call [`Self::write`] before the batch is committed.
    pub fn delete(
        &mut self,
        store: &dyn Store,
        id: &JobId,
        key: JobKey,
        released: &mut Released,
        writes: &mut Writes,
    ) -> Result<()> {
        self.count = self.count.checked_sub(1).ok_or_else(|| damaged("a job has not been counted"))?;
        self.fresh_bytes -= self.fresh.remove(&key).map_or(0, |value| value.len());
        writes.extend(index_key(id, key).map(|index| (index, None)));
        let loose = key::job(key);
        match self.run_of(key) {
            Some(run) if !writes.contains_key(&loose) && store.get(&loose)?.is_none() => {
                self.pending_deletes.insert((run, key));
            }
            _ => released.delete(loose, record::message_of_job, writes)?,
        }
        Ok(())
    }

    /// Ends a batch: updates the count, rewrites the blocks that lose jobs, and makes a run if one is
    /// due.
    pub fn write(&mut self, store: &dyn Store, released: &mut Released, writes: &mut Writes) -> Result<()> {
        if std::mem::replace(&mut self.stored_count, self.count) != self.count {
            writes.insert(key::JOB_COUNT.into(), (self.count > 0).then(|| record::encode(&self.count)));
        }
        while let Some(&(id, first)) = self.pending_deletes.first() {
            let (block, mut records) = read_block(store, id, first)?.ok_or_else(lost)?;
            let last = Fields(&block).job_key()?;
            for (_, key) in self.pending_deletes.extract_if(..=(id, last), |_| true) {
                released.add(&record::message_of_job(&records.remove(&key).ok_or_else(lost)?)?);
            }
            writes.insert(block, (!records.is_empty()).then(|| encode_block(&records)));
            if records.is_empty() {
                self.forget_block(id, writes);
            }
        }
        if self.fresh_bytes >= RUN_BYTES {
            self.write_run(writes);
        }
        Ok(())
    }

    fn forget_block(&mut self, id: Serial, writes: &mut Writes) {
        let run = self
            .runs
            .remove(&id)
            .map(|run| RunSummary { blocks: run.blocks.saturating_sub(1), ..run })
            .filter(|run| run.blocks > 0);
        writes.insert(key::job_run(id), run.as_ref().map(RunSummary::encode));
        self.runs.extend(run.map(|run| (id, run)));
    }

    fn write_run(&mut self, writes: &mut Writes) {
        let fresh = std::mem::take(&mut self.fresh);
        self.fresh_bytes = 0;
        let id = fresh.keys().map(|key| key.serial).max();
        let (Some(id), Some(first), Some(last)) = (id, fresh.keys().next(), fresh.keys().next_back()) else {
            return;
        };
        writes.extend(fresh.keys().map(|&key| (key::job(key), None)));
        let records = fresh.iter().map(|(&key, value)| (key, &value[..]));
        let run = RunSummary {
            blocks: sorted_run::write::<JobFormat>(id, records, writes),
            due: first.due..=last.due,
        };
        writes.insert(key::job_run(id), Some(run.encode()));
        self.runs.insert(id, run);
    }

    /// The run whose range of serials covers the job. The job may be loose all the same.
    fn run_of(&self, key: JobKey) -> Option<Serial> {
        self.runs.range(key.serial..).next().map(|(&id, _)| id)
    }

    pub fn get(&self, store: &dyn Store, id: &JobId) -> Result<Option<Job>> {
        let indexed = store.get(&key::job_index(id))?.map(|key| Fields(&key).job_key()).transpose()?;
        let Some(key) = indexed.or(id.first_key()) else { return Ok(None) };
        let decode = |value: &[u8]| record::decode_job(key.serial, value);
        let job = match (store.get(&key::job(key))?, self.run_of(key)) {
            (None, Some(run)) => {
                sorted_run::get::<JobFormat, _>(store, run, &key, |(_, value)| decode(value))?
            }
            (loose, _) => loose.as_deref().map(decode).transpose()?,
        };
        Ok(job.filter(|job| job.id == *id))
    }

    /// Reads the jobs among `keys` in order, and stops once their size reaches `bytes`.
    pub fn span(
        &self,
        store: &dyn Store,
        keys: RangeInclusive<JobKey>,
        bytes: usize,
    ) -> Result<Span<JobKey, Arc<Job>>> {
        let from = *keys.start();
        let runs = self.runs.iter().filter(|(_, run)| from.due <= *run.due.end());
        let runs = runs
            .map(|(&id, run)| (from.max(JobKey { due: *run.due.start(), ..JobKey::default() }), Some(id)));
        // Merge the runs and the loose jobs. The heap has the key at which each of them goes on.
        let mut sources: BinaryHeap<_> = runs.chain([(from, None)]).map(Reverse).collect();
        let (mut candidates, mut items, mut total) = (Records::new(), BTreeMap::new(), 0);
        loop {
            while let Some(&Reverse((start, run))) = sources.peek()
                && start <= candidates.keys().next().copied().unwrap_or(JobKey::MAX).min(*keys.end())
            {
                sources.pop();
                if let Some((last, records)) = read_next(store, run, start)? {
                    candidates.extend(records.into_iter().filter(|(key, _)| *key >= start));
                    sources.push(Reverse((last.successor(), run)));
                }
            }
            match candidates.pop_first().filter(|(key, _)| keys.contains(key)) {
                Some((key, value)) if total < bytes.max(1) => {
                    let job = record::decode_job(key.serial, &value)?;
                    total += job.message.size();
                    items.insert(key, Arc::new(job));
                }
                next => return Ok(Span { from, items, next: next.map(|(key, _)| key) }),
            }
        }
    }
}

/// The job's key in the index by id, if it needs one. Most jobs fire once under a generated id, from
/// which their key follows.
fn index_key(id: &JobId, key: JobKey) -> Option<Key> {
    (id.first_key() != Some(key)).then(|| key::job_index(id))
}

/// Reads the next few jobs of a run, or loose ones if `run` is `None`. Also returns the key up to which
/// no job has been left out.
fn read_next(store: &dyn Store, run: Option<Serial>, from: JobKey) -> Result<Option<(JobKey, Records)>> {
    if let Some(run) = run {
        let block = read_block(store, run, from)?;
        return block.map(|(key, records)| Ok((Fields(&key).job_key()?, records))).transpose();
    }
    let (mut records, mut bytes) = (Records::new(), 0);
    store.scan(key::job(from)..key::under(key::LOOSE_JOBS).end, &mut |key, value| {
        records.insert(checked_job_key(key, key::job)?, Bytes::copy_from_slice(value));
        bytes += value.len();
        Ok(if bytes < BLOCK_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(records.keys().next_back().copied().map(|last| (last, records)))
}

/// The first block of the run that ends at or after `from`, with its key.
fn read_block(store: &dyn Store, run: Serial, from: JobKey) -> Result<Option<(Key, Records)>> {
    sorted_run::read_block::<JobFormat, _>(store, run, &from, |key, block| {
        checked_job_key(key, |last| key::job_block(run, last))?;
        Ok((key.to_vec(), decode_block(block)?))
    })
}

/// Parses the job key at the end of a stored key, and checks that `make` gives the stored key back. A
/// read resumes after that job key, so a damaged one could make it loop for ever.
fn checked_job_key(stored: &[u8], make: impl Fn(JobKey) -> Key) -> Result<JobKey> {
    let job = Some(Fields(stored).job_key()?).filter(|&job| make(job) == stored && job < job.successor());
    job.ok_or_else(|| damaged("a job's key is wrong"))
}

fn decode_block(block: &[u8]) -> Result<Records> {
    let block = Bytes::copy_from_slice(block);
    sorted_run::records::<JobFormat>(&block).map_ok(|(key, value)| (key, block.slice_ref(value))).collect()
}

fn encode_block(records: &Records) -> Vec<u8> {
    let mut block = Vec::new();
    records.iter().for_each(|(&key, value)| JobFormat::append(&(key, value), &mut block));
    block
}

/// Decodes all the jobs of a block.
pub fn in_block(block: &[u8]) -> Result<Vec<Job>> {
    let records = decode_block(block)?;
    records.into_iter().map(|(key, value)| record::decode_job(key.serial, &value)).collect()
}

fn lost() -> super::Error {
    damaged("a job that has been counted is missing")
}
