//! What a queue can tell an operator without reading the store.

use std::time::Duration;

use super::Queue;
use super::lane::Lane;
use crate::model::{Contents, HoldUp, Timestamp};

const LATELY: Duration = Duration::from_secs(10 * 60);

impl Queue {
    pub fn add_contents_to(&self, contents: &mut Contents) {
        contents.size += self.counts.held;
        contents.bytes += self.counts.held_bytes;
        contents.in_flight += self.counts.out;
        contents.retries += self.waiting_retries();
    }

    pub fn has_failed_lately(&self, now: Timestamp) -> bool {
        self.counts.last_failure.is_some_and(|last| now.since(last) < LATELY)
    }

    pub fn waiting_retries(&self) -> u64 {
        self.stored_retries - self.retries_out.len() as u64
    }

    /// When the oldest waiting message entered. For one that is on disk only, this is the time of
    /// the message before it.
    pub fn waiting_since(&self) -> Option<Timestamp> {
        let requeued = self.requeued.values().next().map(|entry| entry.message.entered);
        let retry = self.views.first_retry().map(|retry| retry.message.entered);
        let known = self
            .lanes
            .iter()
            .filter_map(Lane::waiting_since)
            .chain(requeued)
            .chain(retry)
            .chain(self.groups.waiting_since());
        known.min().filter(|_| self.counts.waiting() > 0)
    }

    /// Why a consumer that is ready gets none of the waiting messages.
    pub fn own_hold_up(&self, now: Timestamp, awaits_sync: bool) -> Option<HoldUp> {
        if self.rate_limiter.as_ref().is_some_and(|rate_limiter| rate_limiter.is_waiting(now)) {
            Some(HoldUp::Rate)
        } else if self.groups.has_ordered_holds() && self.waiting_retries() > 0 {
            Some(HoldUp::OrderedRetry)
        } else if self.counts.waiting() == self.waiting_retries() {
            Some(HoldUp::RetryDelay)
        } else if self.groups.holds_any() {
            Some(HoldUp::Group)
        } else {
            (self.views.are_all_selective() && !awaits_sync).then_some(HoldUp::Selector)
        }
    }
}
