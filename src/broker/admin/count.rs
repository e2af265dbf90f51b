//! Counts the messages that a deletion, move or replay would take, and checks the snapshot that
//! keeps it to those.

use super::{AdminTask, Progress, Work};
use crate::broker::Broker;
use crate::broker::queue::Queue;
use crate::broker::walk::Walk;
use crate::model::{
    ConnectionId, ErrorKind, MessageFilter, QueuePage, QueueRef, Reader, Report, RequestError, RetryKey,
    Snapshot,
};

pub struct Counting {
    selection: MessageFilter,
    snapshot: Snapshot,
    walk: Walk,
    count: u64,
}

impl Broker {
    pub(super) fn start_counting(
        &mut self,
        id: ConnectionId,
        name: &QueueRef,
        selection: MessageFilter,
    ) -> Result<Progress, RequestError> {
        let queue = self.find_queue(id, name)?;
        let queue = if self.is_snapshot_of(selection.as_of.as_ref(), queue)? { queue } else { None };
        let (snapshot, mut walk) = (self.snapshot(queue), Walk::default());
        if let Some(queue) = queue {
            if selection == MessageFilter::default() {
                return Ok(Progress::Answered(Report::Counted(queue.counts.waiting(), snapshot)));
            }
            walk.add_retries(queue, RetryKey::default());
            walk.add_lanes(queue, 0);
        }
        let Some(read) = walk.next_read(Reader::Operator(id)) else {
            return Ok(Progress::Answered(Report::Counted(0, snapshot)));
        };
        self.journal.read(read);
        Ok(Progress::Begun(Work::Counting(Counting { selection, snapshot, walk, count: 0 })))
    }

    pub(super) fn count_page(&mut self, id: ConnectionId, page: QueuePage) {
        let Some(AdminTask { work: Work::Counting(Counting { selection, snapshot, walk, count }), .. }) =
            self.admin_tasks.get_mut(&id)
        else {
            return;
        };
        let matches = walk.step(page, &self.queues, &[], self.now).into_iter().filter(|entry| {
            snapshot.contains(entry.seq)
                && selection.includes(entry.seq, &entry.message, entry.redelivered, entry.attempts.failures)
        });
        *count += matches.count() as u64;
        match walk.next_read(Reader::Operator(id)) {
            Some(read) => self.journal.read(read),
            None => {
                let report = Report::Counted(*count, snapshot.clone());
                self.finish_admin_task(id, report);
            }
        }
    }

    /// Whether the snapshot's positions are this queue's. They are not if the queue was made after
    /// the snapshot was taken, and then none of its messages belongs to it.
    pub(super) fn is_snapshot_of(
        &self,
        snapshot: Option<&Snapshot>,
        queue: Option<&Queue>,
    ) -> Result<bool, RequestError> {
        let Some(snapshot) = snapshot else { return Ok(true) };
        let advice = "Nothing was changed. Count the messages again.";
        if snapshot.epoch != self.serial.epoch {
            let error = RequestError::new("the broker has restarted since the messages were counted", advice);
            return Err(error.with_kind(ErrorKind::State));
        }
        let is_same = snapshot.queue == queue.map(|queue| queue.id);
        if !is_same && snapshot.queue.is_some_and(|other| self.queues.get(other).is_some()) {
            return Err(RequestError::new("as_of is from a count of another queue", advice));
        }
        Ok(is_same)
    }
}
