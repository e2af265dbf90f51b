//! Counts the messages that a deletion, move or replay would take. The count comes with a snapshot, which
//! limits the later request to the messages that were counted.

use std::ops::ControlFlow;

use super::Inspector;
use crate::broker::context::Context;
use crate::broker::queue::Queue;
use crate::broker::queues::Queues;
use crate::broker::walk::Walk;
use crate::model::{
    AdminError, BrokerError, ConnectionId, MessageFilter, QueuePage, QueueRef, Read, Reader, Report,
    RetryKey, Snapshot,
};

/// A count that is under way.
pub struct Counting {
    selection: MessageFilter,
    snapshot: Snapshot,
    walk: Walk,
    count: u64,
}

impl Counting {
    pub fn next_read(&self, reader: Reader) -> Option<Read> {
        self.walk.next_read(reader)
    }

    /// Takes the page that answers [`Self::next_read`].
    pub fn load(&mut self, page: QueuePage, queues: &Queues, cx: &Context) {
        let matches = self.walk.step(page, queues, &[], cx).into_iter().filter(|entry| {
            self.snapshot.contains(entry.seq)
                && self.selection.includes(
                    entry.seq,
                    &entry.message,
                    entry.redelivered,
                    entry.attempts.failures,
                )
        });
        self.count += matches.count() as u64;
    }

    pub fn into_report(self) -> Report {
        Report::Counted(self.count, self.snapshot)
    }
}

impl Inspector<'_> {
    /// Answers a count at once if that needs no read, and otherwise returns the task for it.
    pub(super) fn start_counting(
        &self,
        id: ConnectionId,
        name: &QueueRef,
        selection: MessageFilter,
    ) -> Result<ControlFlow<Report, Counting>, BrokerError> {
        let queue = self.find_queue(id, name)?;
        let queue = if self.is_snapshot_of(selection.as_of.as_ref(), queue)? { queue } else { None };
        let (snapshot, mut walk) = (self.snapshot(queue), Walk::default());
        if let Some(queue) = queue {
            if selection == MessageFilter::default() {
                return Ok(ControlFlow::Break(Report::Counted(queue.counts().waiting(), snapshot)));
            }
            walk.add_retries(queue, RetryKey::default());
            walk.add_lanes(queue, 0);
        }
        if walk.location().is_none() {
            return Ok(ControlFlow::Break(Report::Counted(0, snapshot)));
        }
        Ok(ControlFlow::Continue(Counting { selection, snapshot, walk, count: 0 }))
    }

    /// Whether the snapshot, if there is one, applies to this queue. It does not if the queue was created
    /// after the snapshot was taken. A snapshot from before a restart, or of another queue that still exists,
    /// is an error.
    pub(super) fn is_snapshot_of(
        &self,
        snapshot: Option<&Snapshot>,
        queue: Option<&Queue>,
    ) -> Result<bool, BrokerError> {
        let Some(snapshot) = snapshot else { return Ok(true) };
        if snapshot.epoch != self.cx.last_serial().epoch {
            return Err(AdminError::RestartedSinceCount.into());
        }
        let is_same = snapshot.queue == queue.map(|queue| queue.id());
        if !is_same && snapshot.queue.is_some_and(|other| self.queues.get(other).is_some()) {
            return Err(AdminError::CountOfAnotherQueue.into());
        }
        Ok(is_same)
    }
}
