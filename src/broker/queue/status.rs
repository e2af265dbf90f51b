//! What a queue can tell an operator without reading the store.

use std::time::Duration;

use super::Queue;
use super::lane::Lane;
use crate::model::{Contents, HoldUp, Timestamp};

const LATELY: Duration = Duration::from_secs(10 * 60);

impl Queue {
    pub fn add_contents_to(&self, contents: &mut Contents) {
        contents.size += self.tally.held;
        contents.bytes += self.tally.held_bytes;
        contents.in_flight += self.tally.out;
        contents.retries += self.waiting_retries();
    }

    pub fn has_failed_lately(&self, now: Timestamp) -> bool {
        self.tally.last_failure.is_some_and(|last| now.since(last) < LATELY)
    }

    pub fn waiting_retries(&self) -> u64 {
        self.stored_retries - self.retries_out.len() as u64
    }

    /// When the oldest waiting message entered. For one that is on disk only, this is the time of
    /// the message before it.
    pub fn waiting_since(&self) -> Option<Timestamp> {
        let front = self.front.values().next().map(|entry| entry.message.entered);
        let retry = self.views.first_retry().map(|retry| retry.message.entered);
        let known = self
            .lanes
            .iter()
            .filter_map(Lane::waiting_since)
            .chain(front)
            .chain(retry)
            .chain(self.groups.waiting_since());
        known.min().filter(|_| self.tally.waiting() > 0)
    }

    /// Why a consumer that is ready gets none of the waiting messages.
    pub fn own_hold_up(&self, now: Timestamp, awaits_sync: bool) -> Option<HoldUp> {
        if self.pace.as_ref().is_some_and(|pace| pace.is_waiting(now)) {
            Some(HoldUp::Rate)
        } else if self.groups.has_ordered_holds() && self.waiting_retries() > 0 {
            Some(HoldUp::OrderedRetry)
        } else if self.tally.waiting() == self.waiting_retries() {
            Some(HoldUp::RetryDelay)
        } else if self.groups.holds_any() {
            Some(HoldUp::Group)
        } else {
            (self.views.are_all_selective() && !awaits_sync).then_some(HoldUp::Selector)
        }
    }
}
