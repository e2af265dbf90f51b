//! A message, as every queue that holds it shares it.

use std::sync::Arc;

use bytes::Bytes;

use super::{Destination, Headers, MessageId, Redelivery, Timestamp};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub id: MessageId,
    pub destination: Destination,
    /// When the broker received it.
    pub timestamp: Timestamp,
    pub expires: Option<Timestamp>,
    pub priority: u8,
    pub persistence: Persistence,
    /// The sender gave a `content-length`, by which clients tell bytes from text.
    pub sized: bool,
    /// A dead letter has nowhere further to go, so it is retried without limit.
    pub dead_letter: bool,
    /// Its `JMSXGroupID`.
    pub group: Option<Arc<str>>,
    /// What the SEND said about retries.
    pub redelivery: Option<Arc<Redelivery>>,
    /// What passes through to the consumer.
    pub headers: Headers,
    pub body: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    Transient,
    /// The sender did not say. ActiveMQ would not have kept such a message, so its expiry is no
    /// reason for a dead letter.
    Implied,
    Requested,
}

impl Message {
    pub const DEFAULT_PRIORITY: u8 = 4;

    /// An empty message, which the broker has yet to give an id.
    pub fn new(destination: Destination, timestamp: Timestamp) -> Self {
        Self {
            id: MessageId::default(),
            destination,
            timestamp,
            expires: None,
            priority: Self::DEFAULT_PRIORITY,
            persistence: Persistence::Implied,
            sized: false,
            dead_letter: false,
            group: None,
            redelivery: None,
            headers: Headers::default(),
            body: Bytes::new(),
        }
    }

    pub fn is_persistent(&self) -> bool {
        self.persistence != Persistence::Transient
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// About how much memory it takes while it waits. Every byte budget counts in this unit.
    pub fn size(&self) -> usize {
        // A constant, because the sums are stored and must not change with the compiler.
        const OVERHEAD: usize = 256;
        OVERHEAD + self.headers.packed().len() + self.body.len()
    }
}
