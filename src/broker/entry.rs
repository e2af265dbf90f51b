//! One queue's copy of a message.

use std::sync::Arc;

use super::journal::BatchNumber;
use crate::model::{Attempts, Location, Message, Retry, Seq};

#[derive(Clone, Debug)]
pub struct Entry {
    pub seq: Seq,
    pub message: Arc<Message>,
    /// `None` while it is in memory only.
    pub location: Option<Location>,
    /// Nobody sees it until this batch is synced, if a crash could otherwise make it come twice.
    pub visible_after: BatchNumber,
    pub redelivered: bool,
    pub attempts: Attempts,
    pub hold: Hold,
    /// With a consumer.
    pub is_out: bool,
}

/// Why the rest of a message's group has to wait for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    None,
    /// It is the group's next, and on its way to a consumer.
    Turn,
    /// In the ordered mode, from its delivery until it leaves the queue.
    Order,
}

impl Entry {
    pub fn new(seq: Seq, message: Arc<Message>) -> Self {
        let past = message.arrival();
        let attempts =
            Attempts { failures: past.map_or(0, |forwarding| forwarding.failures), ..Attempts::default() };
        let redelivered = past.is_some_and(|forwarding| forwarding.redelivered);
        Self {
            seq,
            message,
            location: None,
            visible_after: 0,
            redelivered,
            attempts,
            hold: Hold::None,
            is_out: false,
        }
    }
}

impl From<Retry> for Entry {
    fn from(Retry { key, message, attempts, holds_group }: Retry) -> Self {
        Self {
            location: Some(Location::Retry(key)),
            redelivered: true,
            attempts,
            hold: if holds_group { Hold::Order } else { Hold::None },
            ..Self::new(key.seq, message)
        }
    }
}
