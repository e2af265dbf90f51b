//! Opens a store, and turns the broker's changes into its writes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use super::key::{self, Fields};
use super::{Error, Result, Store, Writes, chunk, read, record};
use crate::model::{Batch, Change, Group, JobId, JobKey, Page, QueueId, Recovered};

/// Raise it with any change that an older stompede would misread, and migrate in [`Database::open`].
const FORMAT: u32 = 1;

const KEYS_PER_SWEEP: usize = 256;

pub struct Database {
    store: Box<dyn Store>,
    /// Ended queues, whose contents are deleted a little with each commit.
    discarded: Vec<QueueId>,
}

impl Database {
    pub fn open(mut store: Box<dyn Store>) -> Result<(Self, Recovered)> {
        match store.get(key::FORMAT)?.map(|value| record::take(&mut &*value)).transpose()? {
            None => store.commit(Writes::from([(key::FORMAT.into(), Some(record::encode(&FORMAT)))]))?,
            Some(FORMAT) => {}
            Some(other) => return Err(Error::NewerFormat(other)),
        }
        let mut recovered = Recovered { epoch: store.acquire()?, queues: Vec::new() };
        let mut records = Vec::new();
        store.scan(key::under(key::QUEUE_RECORDS), &mut |key, value| {
            records.push(record::decode_queue(QueueId(Fields(key).serial()?), value)?);
            Ok(ControlFlow::Continue(()))
        })?;
        let mut database = Self { store, discarded: Vec::new() };
        for record in records {
            if record.destination.is_none() {
                database.discarded.push(record.id);
            } else {
                let held =
                    if record.stored.retries > 0 { database.held_groups(record.id)? } else { Vec::new() };
                recovered.queues.push((record, held));
            }
        }
        Ok((database, recovered))
    }

    fn held_groups(&self, queue: QueueId) -> Result<Vec<Group>> {
        let mut groups = Vec::new();
        self.store.scan(key::under(&key::section(queue, key::HOLDS)), &mut |_, mut value| {
            groups.push(record::take::<Option<&str>>(&mut value)?.map(Into::into));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(groups)
    }

    /// After an error the store is in an unknown state, and must not be used again.
    pub fn execute(&mut self, batch: Batch) -> Result<Vec<Page>> {
        let mut writes = Writes::new();
        self.sweep(&mut writes)?;
        self.translate(batch.changes, &mut writes)?;
        if !writes.is_empty() {
            self.store.commit(writes)?;
        }
        batch.reads.into_iter().map(|request| read::answer(&*self.store, request)).collect()
    }

    /// Whether even an empty batch has work to do.
    pub fn has_garbage(&self) -> bool {
        !self.discarded.is_empty()
    }

    fn sweep(&mut self, writes: &mut Writes) -> Result<()> {
        while let Some(&queue) = self.discarded.last()
            && writes.len() < KEYS_PER_SWEEP
        {
            let keys = self.store.keys(key::under(&key::queue_contents(queue)), KEYS_PER_SWEEP)?;
            if keys.len() < KEYS_PER_SWEEP {
                // Last of all, so that a restart finds what is left.
                writes.insert(key::queue_record(queue), None);
                self.discarded.pop();
            }
            writes.extend(keys.into_iter().map(|key| (key, None)));
        }
        Ok(())
    }

    fn translate(&mut self, changes: Vec<Change>, writes: &mut Writes) -> Result<()> {
        let (mut added, mut removed) = (BTreeMap::new(), BTreeSet::new());
        for change in changes {
            match change {
                Change::PutQueue(queue) => {
                    _ = writes.insert(key::queue_record(queue.id), Some(record::encode_queue(&queue)))
                }
                Change::DeleteQueue(queue) => _ = writes.insert(key::queue_record(queue), None),
                Change::DiscardQueue(queue) => {
                    // It may have no record yet, and what is stored without one would never be found.
                    added.extract_if((queue, 0)..=(queue, u64::MAX), |_, _| true).count();
                    writes.extract_if(key::under(&key::queue_contents(queue)), |_, _| true).count();
                    self.discarded.push(queue);
                }
                Change::PutMessage(queue, seq, message) => _ = added.insert((queue, seq), message),
                Change::DeleteMessage(queue, seq) => {
                    if added.remove(&(queue, seq)).is_none() {
                        removed.insert((queue, seq));
                    }
                }
                Change::PutRetry(queue, retry) => {
                    writes.insert(key::retry(queue, retry.key), Some(record::encode_retry(&retry)));
                    if retry.holds_group {
                        writes.insert(
                            key::hold(queue, retry.key.seq),
                            Some(record::encode(&retry.message.group.as_deref())),
                        );
                    }
                }
                Change::DeleteRetry(queue, retry) => {
                    writes.extend([(key::retry(queue, retry), None), (key::hold(queue, retry.seq), None)])
                }
                Change::PutJob(job) => {
                    writes.insert(key::job(job.key()), Some(record::encode_job(&job)));
                    writes.extend(
                        index_key(&job.id, job.key()).map(|index| (index, Some(key::job(job.key())))),
                    );
                }
                Change::DeleteJob(id, job) => {
                    writes.insert(key::job(job), None);
                    writes.extend(index_key(&id, job).map(|index| (index, None)));
                }
            }
        }
        chunk::put(added, writes);
        chunk::delete(&*self.store, removed, writes)
    }
}

/// Most jobs fire once under a generated id, and need no index.
fn index_key(id: &JobId, key: JobKey) -> Option<super::Key> {
    (id.home() != Some(key)).then(|| key::job_index(id))
}
