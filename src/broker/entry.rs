//! One queue's copy of a message.

use std::sync::Arc;

use super::journal::BatchNumber;
use crate::model::{Attempts, Message, Place, Retry, Seq};

#[derive(Debug)]
pub struct Entry {
    pub seq: Seq,
    pub message: Arc<Message>,
    /// `None` while it is in memory only.
    pub place: Option<Place>,
    /// Nobody sees it until this batch is synced, so a crash cannot undo what a consumer has seen.
    pub visible_after: BatchNumber,
    pub redelivered: bool,
    pub attempts: Attempts,
    /// In the ordered mode: the rest of its group waits for it.
    pub holds_group: bool,
}

impl Entry {
    pub fn new(seq: Seq, message: Arc<Message>) -> Self {
        let attempts = Attempts::default();
        Self { seq, message, place: None, visible_after: 0, redelivered: false, attempts, holds_group: false }
    }
}

impl From<Retry> for Entry {
    fn from(Retry { key, message, attempts, holds_group }: Retry) -> Self {
        Self {
            place: Some(Place::Retry(key)),
            redelivered: true,
            attempts,
            holds_group,
            ..Self::new(key.seq, message)
        }
    }
}
