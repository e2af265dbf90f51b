//! The ids of queues, sessions, consumers, jobs and positions. Those that the broker generates hold no colon
//! or backslash, which STOMP clients differ in unescaping.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{JobKey, Serial, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub Serial);

/// Identifies a consumer within one run of the broker. An older consumer has a lower id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub u64);

/// Identifies a session within its connection. A session is a group of subscriptions and transactions that can
/// be closed together. The front end chooses the id, and needs no request to open one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// A message's position in its queue. The top byte is its lane, so that higher priorities sort first.
pub type Seq = u64;

/// The range of positions, called a lane, that holds the messages of one priority.
pub fn lane_of_priority(priority: u8) -> Range<Seq> {
    lane_of(Seq::from(9 - priority.min(9)) << 56)
}

/// The lane that a position is in.
pub fn lane_of(seq: Seq) -> Range<Seq> {
    let start = seq >> 56 << 56;
    start..start.saturating_add(1 << 56)
}

/// Numbers the deliveries in one run of the broker, so that settling an earlier attempt is seen to be stale.
pub type DeliveryTag = u64;

/// A job's id, which is the sender's `schedule-id` or else one that the broker has generated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub Arc<str>);

impl JobId {
    pub const MAX_BYTES: usize = 255;

    /// Generates an id from a job's first key, so that finding the job needs no index until its key
    /// changes.
    pub fn generate(key: JobKey) -> Self {
        Self(format!("job-{key}").into())
    }

    /// The key that this id was generated from, or `None` if it is not a generated id.
    pub fn first_key(&self) -> Option<JobKey> {
        JobKey::parse(self.0.strip_prefix("job-")?)
    }
}

impl JobKey {
    pub fn parse(text: &str) -> Option<Self> {
        let (due, serial) = text.split_once('-')?;
        Some(Self { due: Timestamp::from_millis(due.parse().ok()?), serial: Serial::parse(serial)? })
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.due.millis(), self.serial)
    }
}
