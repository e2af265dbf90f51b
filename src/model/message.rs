//! A message, as every queue that holds it shares it.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    ConnectionId, Destination, ForwardingHeader, Headers, MessageId, ORIGIN_HEADER, Redelivery, Timestamp,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub id: MessageId,
    pub destination: Destination,
    /// The further members of a composite destination, until the message is routed.
    pub also_to: Option<Arc<[Destination]>>,
    pub sender: Option<ConnectionId>,
    /// When the broker received it.
    pub timestamp: Timestamp,
    /// When it was sent, fired, dead-lettered or moved.
    pub entered: Timestamp,
    pub expires: Option<Timestamp>,
    pub priority: u8,
    pub persistence: Persistence,
    /// The sender gave a `content-length`, by which clients tell bytes from text.
    pub sized: bool,
    /// A dead letter has nowhere further to go, so it is retried without limit.
    pub dead_letter: bool,
    /// Its `JMSXGroupID`.
    pub group: Option<Arc<str>>,
    /// Its `_AMQ_LVQ_NAME`.
    pub last_value: Option<Arc<str>>,
    /// Only the SEND looks at it, so it is not stored with the message.
    pub duplicate_id: Option<Arc<DuplicateId>>,
    /// Its duplicate id is only to be noted. This is not stored either.
    pub is_surely_new: bool,
    /// What the SEND said about retries.
    pub redelivery: Option<Arc<Redelivery>>,
    /// If the sender may not use the dead-letter queue that it names, the policy's applies and the
    /// SEND is not refused. This is not stored.
    pub dead_letter_queue_is_optional: bool,
    /// If it is on its way to another broker, or has come from one.
    pub forwarding: Option<Arc<ForwardingHeader>>,
    /// What passes through to the consumer.
    pub headers: Headers,
    pub body: Bytes,
}

/// What a SEND has in common with its retries, and with no other SEND.
#[derive(Debug, PartialEq)]
pub struct DuplicateId {
    /// The `_AMQ_DUPL_ID`.
    pub id: Arc<str>,
    /// The `message-id` of the message that the SEND passes on, if it carries one. It tells a message
    /// that a consumer sends back, with all its headers, from the SEND that first brought it.
    pub message_id: Option<Box<str>>,
}

impl DuplicateId {
    pub const MAX_MESSAGE_ID_BYTES: usize = 1000;
    pub const MAX_KEY_BYTES: usize = 255 + 1 + Self::MAX_MESSAGE_ID_BYTES;

    /// The text under which it is stored. ASCII's unit separator joins the two ids.
    pub fn key(&self) -> Arc<str> {
        match &self.message_id {
            Some(message_id) => format!("{}\x1f{message_id}", self.id).into(),
            None => self.id.clone(),
        }
    }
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
    /// A constant, because sums of sizes are stored and must not change with the compiler.
    pub const OVERHEAD: usize = 256;

    /// An empty message, which the broker has yet to give an id.
    pub fn new(destination: Destination, timestamp: Timestamp) -> Self {
        Self {
            id: MessageId::default(),
            destination,
            timestamp,
            entered: timestamp,
            expires: None,
            priority: Self::DEFAULT_PRIORITY,
            persistence: Persistence::Implied,
            sized: false,
            dead_letter: false,
            also_to: None,
            sender: None,
            group: None,
            last_value: None,
            duplicate_id: None,
            is_surely_new: false,
            redelivery: None,
            dead_letter_queue_is_optional: false,
            forwarding: None,
            headers: Headers::default(),
            body: Bytes::new(),
        }
    }

    pub fn destinations(&self) -> impl Iterator<Item = &Destination> + Clone {
        std::iter::once(&self.destination).chain(self.also_to.iter().flat_map(|more| more.iter()))
    }

    /// One of the broker's own, with a body in JSON.
    pub fn json(destination: Destination, body: &impl serde::Serialize, timestamp: Timestamp) -> Self {
        Self {
            persistence: Persistence::Transient,
            headers: [("content-type", "application/json")].into_iter().collect(),
            body: serde_json::to_vec(body).expect("the broker's reports are plain data").into(),
            ..Self::new(destination, timestamp)
        }
    }

    pub fn address_to(&mut self, first: &Destination, others: &[Destination]) {
        (self.destination, self.also_to) = (first.clone(), (!others.is_empty()).then(|| others.into()));
    }

    /// A copy for another destination, which says where the message was first sent.
    pub fn redirected(&self, destination: &Destination) -> Self {
        let mut copy = Self { destination: destination.clone(), also_to: None, ..self.clone() };
        if copy.headers.get(ORIGIN_HEADER).is_none() {
            copy.headers.push(ORIGIN_HEADER, &super::join(self.destinations()));
        }
        copy
    }

    /// Whether it is the last of its group, by a negative `JMSXGroupSeq`.
    pub fn closes_group(&self) -> bool {
        self.headers
            .iter()
            .any(|(name, value)| name.eq_ignore_ascii_case("JMSXGroupSeq") && value.trim().starts_with('-'))
    }

    pub fn is_persistent(&self) -> bool {
        self.persistence != Persistence::Transient
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// About how much memory it takes while it waits. Every byte budget counts in this unit.
    pub fn size(&self) -> usize {
        Self::OVERHEAD + self.headers.packed().len() + self.body.len()
    }
}
