//! Takes back the messages that consumers have not settled.
//!
//! A consumer may leave with more messages than one turn can take back. The rest wait here, and the queue
//! delivers nothing until they are back, since they go before all others.

use std::collections::VecDeque;

use super::Queue;
use crate::broker::context::Context;
use crate::broker::entry::Entry;
use crate::broker::work::CHANGE_STEPS;
use crate::model::Timestamp;

/// The messages that a queue has yet to take back. They still count as being out.
#[derive(Default)]
pub struct Returning {
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl Returning {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }
}

impl Queue {
    /// Takes back a message that was out with a consumer. It goes ahead of the lanes, in its original order.
    pub fn give_back(&mut self, entry: Entry, cx: &mut Context) {
        self.charge_views(cx);
        if self.returning.is_none() && !cx.work.is_spent() {
            return self.take_back(entry, cx);
        }
        let returning = self.returning.get_or_insert_default();
        returning.bytes += entry.message.memory();
        returning.entries.push_back(entry);
    }

    /// As [`Self::give_back`], but at once, whatever is left of the turn.
    pub fn take_back(&mut self, mut entry: Entry, cx: &mut Context) {
        let size = entry.message.unstored_size();
        let is_over = self.requeued.bytes() + entry.message.memory() > self.allowance.or_reserve();
        if is_over && self.may_page_returned(size, cx) {
            // Page it out as a retry that is already due, which has the same place in the order.
            cx.work.note_change(size, &mut cx.journal);
            return self.retry_at(Timestamp::ZERO, entry, cx);
        }
        cx.work.spend(CHANGE_STEPS);
        self.recall(&mut entry, cx);
        self.lane(entry.seq).mark.note_returned(entry.seq);
        self.requeue(Entry { redelivered: true, ..entry });
    }

    /// Whether a returned message that takes `size` bytes to store may become a retry.
    ///
    /// On a full disk it stays in memory, where it already is. An outbox never pages it either, since an export
    /// puts retries first, and the neighbour relies on the order.
    pub(super) fn may_page_returned(&self, size: usize, cx: &Context) -> bool {
        cx.journal.fits_on_disk(size) && !self.is_outbox()
    }

    /// Takes back as many of the returning messages as the turn and the batch allow. Returns whether all are
    /// back.
    #[inline]
    pub(super) fn finish_returning(&mut self, cx: &mut Context) -> bool {
        while self.returning.is_some() && self.may_change(cx) {
            self.take_back_next(cx);
        }
        self.returning.is_none()
    }

    /// Takes back all returning messages, for a shutdown.
    pub fn take_back_all(&mut self, cx: &mut Context) {
        while self.returning.is_some() {
            self.take_back_next(cx);
        }
    }

    fn take_back_next(&mut self, cx: &mut Context) {
        let Some(returning) = &mut self.returning else { return };
        let entry = returning.entries.pop_front().inspect(|entry| returning.bytes -= entry.message.memory());
        self.returning.take_if(|returning| returning.entries.is_empty());
        entry.into_iter().for_each(|entry| self.take_back(entry, cx));
    }
}
