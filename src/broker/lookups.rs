//! What a request has to know from the store before it can run: jobs by id, and duplicate ids.
//!
//! The answers are kept only for the turn in which they arrive, so memory does not follow the ids.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Change, DedupEntry, DuplicateKey, JobId, JobSummary, Message, Read, Serial, Step};

#[derive(Default)]
pub struct Lookups {
    pub jobs: HashMap<JobId, Option<JobSummary>>,
    pub dedup_entries: HashMap<DuplicateKey, Option<DedupEntry>>,
}

#[derive(Default)]
pub struct LookupKeys {
    jobs: Vec<JobId>,
    dedup_entries: Vec<DuplicateKey>,
}

impl LookupKeys {
    pub fn add_step(&mut self, step: &Step) {
        match step {
            Step::Send(message) => self.add(None, Some(message)),
            Step::Schedule(job) => self.add(job.id.as_ref(), Some(&job.message)),
            Step::RemoveJob(id, _) => self.add(Some(id), None),
            Step::Settle(..) => {}
        }
    }

    pub fn into_reads(mut self) -> impl Iterator<Item = Read> {
        self.jobs.sort();
        self.jobs.dedup();
        [Read::JobSummaries(self.jobs), Read::DedupEntries(self.dedup_entries)].into_iter()
    }

    /// `job` is one that a step may replace or remove.
    pub fn add(&mut self, job: Option<&JobId>, message: Option<&Message>) {
        if let Some(job) = job {
            self.jobs.push(job.clone());
        }
        if let Some(message) = message.filter(|message| message.duplicate_id.is_some()) {
            self.dedup_entries
                .extend(duplicate_keys(message).flat_map(|(key, former)| former.into_iter().chain([key])));
        }
    }
}

/// A key for each destination, if the message has a duplicate id.
///
/// Releases that ignored `message-id` stored the duplicate id alone, and that is the second key. It is
/// left out if the `message-id` could be this broker's, since a consumer may be sending a message back.
pub fn duplicate_keys(message: &Message) -> impl Iterator<Item = (DuplicateKey, Option<DuplicateKey>)> {
    message.duplicate_id.iter().flat_map(|id| {
        let (key, is_foreign) =
            (id.key(), id.message_id.as_deref().is_some_and(|text| Serial::parse(text).is_none()));
        message.destinations().map(move |destination| {
            let for_destination = |text: &Arc<str>| DuplicateKey(destination.clone(), text.clone());
            (for_destination(&key), is_foreign.then(|| for_destination(&id.id)))
        })
    })
}

impl Lookups {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.dedup_entries.is_empty()
    }

    pub fn answers(&self, keys: &LookupKeys) -> bool {
        keys.jobs.iter().all(|id| self.jobs.contains_key(id))
            && keys.dedup_entries.iter().all(|key| self.dedup_entries.contains_key(key))
    }

    pub fn job(&self, id: &JobId) -> Option<&JobSummary> {
        self.jobs.get(id)?.as_ref()
    }

    pub fn dedup_entry(&self, key: &DuplicateKey) -> Option<&DedupEntry> {
        self.dedup_entries.get(key)?.as_ref()
    }

    /// Keeps the answers true.
    pub fn note(&mut self, change: &Change) {
        match change {
            Change::PutJob(job) => correct(&mut self.jobs, &job.id, || Some(job.summary())),
            Change::DeleteJob(id, _) => correct(&mut self.jobs, id, || None),
            Change::PutDedupEntry(key, seen) => correct(&mut self.dedup_entries, key, || Some(seen.clone())),
            _ => {}
        }
    }
}

fn correct<K: Eq + std::hash::Hash, V>(answers: &mut HashMap<K, V>, key: &K, truth: impl FnOnce() -> V) {
    if let Some(answer) = answers.get_mut(key) {
        *answer = truth();
    }
}
