//! `_AMQ_DUPL_ID`: a destination takes a message with the same id once in a window of time.

use std::time::Duration;

use foldhash::HashMap;

use super::lookups::duplicate_keys;
use super::{Broker, Timer};
use crate::model::{Change, DedupEntry, DuplicateKey, JobId, Message};

const DEFAULT_WINDOW: Duration = Duration::from_secs(10 * 60);
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

/// The ids of the steps that are about to take effect together, each with the job that it makes.
pub type NewIds = HashMap<DuplicateKey, Option<JobId>>;

/// Every destination has seen the id. With the job that the first SEND made.
pub struct Duplicate(pub Option<JobId>);

impl Broker {
    /// Takes from a message the destinations that have seen its id, and notes it for the others.
    pub(super) fn screen(
        &self,
        message: &mut Message,
        job: Option<&JobId>,
        new: &mut NewIds,
    ) -> Result<(), Duplicate> {
        let (mut unseen, mut first_job) = (Vec::new(), None);
        for (key, former_key) in duplicate_keys(message) {
            let stored = self.unexpired(&key).or_else(|| self.stored_before_this_start(&former_key?));
            match stored
                .map(|dedup_entry| &dedup_entry.job)
                .or(new.get(&key))
                .filter(|_| !message.is_surely_new)
            {
                Some(earlier) => first_job.clone_from(earlier),
                None => {
                    unseen.push(key.0.clone());
                    new.insert(key, job.cloned());
                }
            }
        }
        let (first, rest) = unseen.split_first().ok_or(Duplicate(first_job))?;
        message.address_to(first, rest);
        Ok(())
    }

    fn unexpired(&self, key: &DuplicateKey) -> Option<&DedupEntry> {
        self.journal.lookups.dedup_entry(key).filter(|dedup_entry| dedup_entry.until > self.now)
    }

    /// Only an entry from before this start can have been stored by an earlier release.
    fn stored_before_this_start(&self, key: &DuplicateKey) -> Option<&DedupEntry> {
        self.unexpired(key).filter(|dedup_entry| dedup_entry.until < self.schedule.started + self.window(key))
    }

    fn window(&self, DuplicateKey(destination, _): &DuplicateKey) -> Duration {
        self.rules.policies.get(destination, |policy| policy.duplicate_window).unwrap_or(DEFAULT_WINDOW)
    }

    pub(super) fn remember(&mut self, ids: NewIds) {
        for (key, job) in ids {
            let until = self.now + self.window(&key);
            self.journal.write(Change::PutDedupEntry(key, DedupEntry { until, job }));
            if !std::mem::replace(&mut self.has_dedup_entries, true) {
                self.prune_later();
            }
        }
    }

    pub(super) fn prune_later(&mut self) {
        self.timers.insert((self.now + PRUNE_INTERVAL, Timer::Prune));
    }
}
