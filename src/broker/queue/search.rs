//! Takes out the waiting messages that an operator's request selects, a page at a time.

use super::next::{NotReady, Purpose};
use super::views::ViewFilter;
use super::{Queue, RemovalReason};
use crate::broker::context::{Context, Event};
use crate::broker::entry::Entry;
use crate::model::{ConnectionId, MessageFilter};

impl Queue {
    /// Starts to take out the messages that are in the queue now and match `selection`. Each is reported by
    /// an [`Event::Selected`], and the end by [`Event::SearchFinished`].
    pub fn start_search(&mut self, operator: ConnectionId, selection: MessageFilter) {
        let positions = selection.positions();
        let view =
            self.open_sweep(ViewFilter::Selected(selection.into(), self.seqs_in_use().collect()), positions);
        self.searches.push((operator, view));
    }

    pub fn end_search(&mut self, operator: ConnectionId) {
        self.searches
            .extract_if(.., |(other, _)| *other == operator)
            .for_each(|(_, view)| _ = self.views.close(view, false));
    }

    /// The operator whose search selects a message that a consumer has reached first. The message then goes
    /// to the operator. Otherwise, a purge that takes a failing message would let those behind it through to
    /// the consumer.
    pub(super) fn selecting_operator(&self, entry: &Entry) -> Option<ConnectionId> {
        self.searches.iter().find(|(_, view)| self.views.admits(*view, entry)).map(|&(operator, _)| operator)
    }

    /// Advances each search until it ends or has to wait.
    pub(super) fn search(&mut self, cx: &mut Context) {
        for (operator, view) in self.searches.clone() {
            while self.may_change(cx) {
                match self.take(view, Purpose::Sweep, cx) {
                    Ok(entry) if self.is_replaced(entry.seq, &entry.message) => {
                        self.remove_replaced(entry, cx)
                    }
                    Ok(entry) => self.remove_as(RemovalReason::Selected(operator), entry, cx),
                    Err(NotReady::Waiting) => break,
                    Err(NotReady::Empty) => {
                        cx.emit(Event::SearchFinished(operator));
                        break;
                    }
                }
            }
        }
    }
}
