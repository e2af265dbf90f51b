//! What the broker asks of its store, and what it gets back.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::{
    ConnectionId, Destination, Epoch, Job, JobId, JobKey, JobSummary, Message, QueueId, Seq, Timestamp,
};

/// The store commits the changes as one, syncs, and then answers the reads.
#[derive(Debug, Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    pub reads: Vec<Read>,
}

#[derive(Clone, Debug)]
pub enum Change {
    PutQueue(QueueRecord),
    /// Forgets a queue that has nothing stored.
    DeleteQueue(QueueId),
    /// Forgets a private queue with all that it holds.
    DiscardQueue(QueueId),
    PutMessage(QueueId, Seq, Arc<Message>),
    DeleteMessage(QueueId, Seq),
    PutRetry(QueueId, Retry),
    DeleteRetry(QueueId, RetryKey),
    PutJob(Arc<Job>),
    DeleteJob(JobId, JobKey),
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueRecord {
    pub id: QueueId,
    /// `None` for a private queue, which ends with its connection and is only paged to the store.
    pub destination: Option<Destination>,
    pub next_seq: Seq,
    /// Messages below this may have been delivered. None at or above it has been.
    pub delivery_mark: Seq,
    /// No message at or above this has a group.
    pub groups_below: Seq,
    pub stored: Tally,
}

/// What a queue has in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub messages: u64,
    pub retries: u64,
    /// Of both, by [`Message::size`].
    pub bytes: u64,
}

impl Tally {
    pub fn is_empty(&self) -> bool {
        self.messages == 0 && self.retries == 0
    }
}

/// A message that has failed, and waits for its next attempt.
#[derive(Clone, Debug, PartialEq)]
pub struct Retry {
    pub key: RetryKey,
    pub message: Arc<Message>,
    pub attempts: Attempts,
    /// The rest of its group waits for it.
    pub holds_group: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RetryKey {
    pub due: Timestamp,
    pub seq: Seq,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attempts {
    pub failures: u32,
    /// Before jitter. Zero if there has been none.
    pub last_wait: Duration,
}

/// A `JMSXGroupID`. The messages without one form a group too.
pub type Group = Option<Arc<str>>;

/// Where in its queue a message is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Backlog(Seq),
    Retry(RetryKey),
}

/// A read stops once it has `bytes`, by [`Message::size`], and never before its first item.
#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    Backlog {
        queue: QueueId,
        from: Seq,
        bytes: usize,
    },
    Retries {
        queue: QueueId,
        from: RetryKey,
        bytes: usize,
    },
    /// Messages that were set aside because their group had to wait.
    Parked {
        queue: QueueId,
        places: Vec<Place>,
        bytes: usize,
    },
    Jobs {
        reader: JobReader,
        keys: RangeInclusive<JobKey>,
        bytes: usize,
    },
    Job {
        reader: ConnectionId,
        id: JobId,
    },
    JobSummaries(Vec<JobId>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobReader {
    Scheduler,
    Management(ConnectionId),
}

/// The answer to the [`Read`] of the same name.
#[derive(Debug)]
pub enum Page {
    Queue(QueueId, QueuePage),
    Jobs { reader: JobReader, span: Span<JobKey, Arc<Job>> },
    Job { reader: ConnectionId, job: Option<Arc<Job>> },
    JobSummaries(Vec<(JobId, Option<JobSummary>)>),
}

#[derive(Debug)]
pub enum QueuePage {
    Backlog(Vec<(Seq, Arc<Message>)>),
    Retries(Span<RetryKey, Retry>),
    Parked { messages: Vec<(Seq, Arc<Message>)>, retries: Vec<Retry> },
}

/// Every item from the key `from` up to, and without, the key `next`.
#[derive(Debug)]
pub struct Span<K, V> {
    pub from: K,
    pub items: BTreeMap<K, V>,
    /// `None` if the read came to its end.
    pub next: Option<K>,
}

impl<K: Ord + Copy, V> Span<K, V> {
    pub fn covers(&self, key: K) -> bool {
        self.from <= key && self.next.is_none_or(|next| key < next)
    }
}

/// What the broker starts from.
#[derive(Debug, Default)]
pub struct Recovered {
    pub epoch: Epoch,
    /// Each stored queue, with the group of each retry that holds one.
    pub queues: Vec<(QueueRecord, Vec<Group>)>,
}
