//! The receipts that a connection's peer waits for.

use std::collections::VecDeque;

use crate::model::RequestId;

/// The room for receipts that an idle connection keeps.
const IDLE_CAPACITY: usize = 4;

/// Keeps the text with which the peer has named each request, until the broker has answered it.
#[derive(Default)]
pub struct Receipts {
    last_id: u64,
    /// Oldest first, which is the order in which the broker answers.
    waiting: VecDeque<(RequestId, Box<str>)>,
}

impl Receipts {
    /// Returns the id for a request that the peer calls `text`.
    pub fn add(&mut self, text: &str) -> RequestId {
        self.last_id += 1;
        self.waiting.push_back((RequestId(self.last_id), text.into()));
        RequestId(self.last_id)
    }

    /// Returns the text of a request that has been answered, and forgets it and all earlier ones.
    pub fn take(&mut self, id: RequestId) -> Option<Box<str>> {
        let mut answered = std::iter::from_fn(|| self.waiting.pop_front_if(|(other, _)| *other <= id));
        let text = answered.find(|(other, _)| *other == id).map(|(_, text)| text);
        if self.waiting.is_empty() {
            self.waiting.shrink_to(IDLE_CAPACITY);
        }
        text
    }
}
