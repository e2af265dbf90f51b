//! What an operator asks of the broker.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

use super::{
    ConnectionId, Destination, JobFilter, JobId, JobKey, Message, MessageId, Place, QueueId, Seq, Timestamp,
};
use crate::selector::Selector;

pub const ORIGIN_HEADER: &str = "original-destination";
pub const CAUSE_HEADER: &str = "dlqDeliveryFailureCause";

#[derive(Debug)]
pub enum Order {
    Overview,
    /// With so many of the fullest queues.
    Metrics(usize),
    Queues(Query),
    Subscriptions(Query),
    Topics(Query),
    Connections(Query),
    Links,
    Queue(QueueRef),
    Peek(Peek),
    Dispose(QueueRef, Choice, Disposal),
    DeleteQueue(QueueRef),
    CloseConnection(ConnectionId),
    ListJobs {
        filter: JobFilter,
        after: Option<JobKey>,
        limit: usize,
    },
    CancelJobs(JobFilter),
    RunJob(JobId),
    RescheduleJob(JobId, Timestamp),
    /// Only checks that the user is an admin.
    Permit,
    /// Only checks the right to see everything. The store makes the backup.
    PermitBackup,
}

/// One page of a list.
#[derive(Debug, Deserialize, utoipa::IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Query {
    /// Only names that contain this, in any letter case.
    pub search: String,
    #[param(inline)]
    pub sort: Sort,
    /// Only queues that hold dead letters.
    pub dead_letters: bool,
    pub offset: usize,
    /// At most 1,000.
    pub limit: usize,
}

impl Default for Query {
    fn default() -> Self {
        Self { search: String::new(), sort: Sort::Name, dead_letters: false, offset: 0, limit: 100 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    Name,
    Size,
    Age,
    /// Queues that are failing, then those that are held up, each by age.
    Trouble,
}

#[derive(Clone, Debug, PartialEq)]
pub enum QueueRef {
    Name(Destination),
    /// The only way to name the queue of a topic subscription.
    Subscription(QueueId),
}

impl fmt::Display for QueueRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Subscription(id) => write!(f, "/subscription/{}", id.0),
        }
    }
}

/// Looks at a page of a queue's messages.
#[derive(Debug)]
pub struct Peek {
    pub queue: QueueRef,
    pub choice: Choice,
    pub only_retries: bool,
    pub from: Option<Place>,
    pub limit: usize,
}

/// The messages that match all of it. The default is every message.
#[derive(Debug, Default, PartialEq)]
pub struct Choice {
    /// An id stands for all of a queue's copies of a message, unless it comes with a position.
    pub ids: Option<BTreeSet<(MessageId, Option<Seq>)>>,
    pub selector: Option<Arc<Selector>>,
    pub origin: Option<String>,
    pub cause: Option<String>,
}

impl Choice {
    pub fn includes(&self, seq: Seq, message: &Message, redelivered: bool, failures: u32) -> bool {
        let has = |name, wanted: &Option<String>| {
            wanted.as_ref().is_none_or(|wanted| message.headers.get(name).unwrap_or_default() == wanted)
        };
        self.ids
            .as_ref()
            .is_none_or(|ids| [None, Some(seq)].iter().any(|&seq| ids.contains(&(message.id, seq))))
            && has(ORIGIN_HEADER, &self.origin)
            && has(CAUSE_HEADER, &self.cause)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(message, redelivered, failures))
    }

    /// Where the messages are, if that is known for all.
    pub fn positions(&self) -> Option<Vec<Seq>> {
        self.ids.as_ref()?.iter().map(|(_, seq)| *seq).collect()
    }
}

#[derive(Clone, Debug)]
pub enum Disposal {
    Delete,
    MoveTo(Destination),
    /// Moves dead letters to where they failed.
    Replay,
}
