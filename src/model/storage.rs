//! What the broker asks of its store, and what it gets back.

use std::collections::BTreeMap;

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use super::{
    ConnectionId, Destination, Epoch, Job, JobId, JobKey, JobSummary, Membership, Message, QueueId,
    ReceivedStamps, Role, RunId, Seq, Serial, Timestamp,
};

/// The store commits the changes as one, syncs, and then answers the reads.
#[derive(Debug, Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    pub reads: Vec<Read>,
}

#[derive(Clone, Debug)]
pub enum Change {
    PutQueue(Box<QueueRecord>),
    /// Forgets a queue that has nothing stored.
    DeleteQueue(QueueId),
    /// Forgets a queue with all that it holds.
    DiscardQueue(QueueId),
    PutMessage(QueueId, Seq, Arc<Message>),
    DeleteMessage(QueueId, Seq),
    PutRetry(QueueId, Retry),
    DeleteRetry(QueueId, RetryKey),
    SetLastValue(QueueId, Arc<str>, Option<LastValue>),
    PutDedupEntry(DuplicateKey, DedupEntry),
    /// Allows the store to forget deduplication entries whose window has ended by then.
    PruneDedupEntries(Timestamp),
    PutJob(Arc<Job>),
    DeleteJob(JobId, JobKey),
    PutMembership(Arc<Membership>),
    /// With no stamps, it forgets the neighbour.
    PutMarks(ReceivedStamps),
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueRecord {
    pub id: QueueId,
    /// `None` for a private queue, which ends with its connection and is only paged to the store.
    pub role: Option<Role>,
    pub lanes: Vec<LaneRecord>,
    pub retries: u64,
    /// Of stored messages and retries, by [`Message::size`].
    pub bytes: u64,
    pub may_expire: bool,
    pub holds_dead_letters: bool,
    /// When its last consumer left.
    pub idle_since: Option<Timestamp>,
}

/// The messages of one priority.
#[derive(Clone, Debug, PartialEq)]
pub struct LaneRecord {
    pub next_seq: Seq,
    pub messages: u64,
    /// Messages below this may have been delivered.
    pub delivery_mark: Seq,
    /// So have these, and no others.
    pub returned: Vec<Seq>,
    /// No message at or above this has a group.
    pub groups_below: Seq,
    /// About when the oldest entered.
    pub since: Timestamp,
}

/// The newest message with one `_AMQ_LVQ_NAME`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LastValue {
    pub seq: Seq,
    /// Its size, while it waits in its lane.
    pub waiting: Option<usize>,
}

/// An `_AMQ_DUPL_ID` at one destination.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DuplicateKey(pub Destination, pub Arc<str>);

#[derive(Clone, Debug, PartialEq)]
pub struct DedupEntry {
    /// The end of the window in which another SEND is a duplicate.
    pub until: Timestamp,
    /// The job that the first SEND made.
    pub job: Option<JobId>,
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

impl Retry {
    /// The earliest time at which its wait can have begun. Jitter makes a wait up to twice as long.
    pub fn earliest_failure(&self) -> Timestamp {
        self.key.due.saturating_sub(self.attempts.last_wait.saturating_mul(2))
    }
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
pub enum Location {
    Backlog(Seq),
    Retry(RetryKey),
}

impl Location {
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once('-') {
            Some((due, seq)) => {
                Some(Self::Retry(RetryKey { due: Timestamp(due.parse().ok()?), seq: seq.parse().ok()? }))
            }
            None => text.parse().ok().map(Self::Backlog),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Backlog(seq) => seq.fmt(f),
            Self::Retry(key) => write!(f, "{}-{}", key.due.0, key.seq),
        }
    }
}

/// A read stops once it has `bytes`, by [`Message::size`], and never before its first item.
#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    Backlog {
        queue: QueueId,
        reader: Reader,
        seqs: Range<Seq>,
        bytes: usize,
    },
    Retries {
        queue: QueueId,
        reader: Reader,
        from: RetryKey,
        bytes: usize,
    },
    /// Messages that were set aside because their group had to wait.
    Parked {
        queue: QueueId,
        locations: Vec<Location>,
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
    DedupEntries(Vec<DuplicateKey>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reader {
    /// One of the queue's own views.
    View(u64),
    /// The browser that this other queue belongs to.
    Browser(QueueId),
    Operator(ConnectionId),
    /// The search for due times that a wrong clock has put off.
    ClockCorrection,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobReader {
    Scheduler,
    Management(ConnectionId),
    /// As [`Reader::ClockCorrection`].
    ClockCorrection,
}

/// The answer to the [`Read`] of the same name.
#[derive(Debug)]
pub enum Page {
    Queue(QueueId, Reader, QueuePage),
    Parked { queue: QueueId, messages: Vec<(Seq, Arc<Message>)>, retries: Vec<Retry> },
    Jobs { reader: JobReader, span: Span<JobKey, Arc<Job>> },
    Job { reader: ConnectionId, job: Option<Arc<Job>> },
    JobSummaries(Vec<(JobId, Option<JobSummary>)>),
    DedupEntries(Vec<(DuplicateKey, Option<DedupEntry>)>),
}

#[derive(Debug)]
pub enum QueuePage {
    Backlog { from: Seq, messages: Vec<(Seq, Arc<Message>)> },
    Retries(Span<RetryKey, Retry>),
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
    pub run: RunId,
    pub membership: Option<Membership>,
    pub marks: Vec<ReceivedStamps>,
    pub queues: Vec<RecoveredQueue>,
    pub jobs: u64,
    pub has_dedup_entries: bool,
}

impl Recovered {
    /// The serial after which the ids of new messages and jobs start.
    ///
    /// A store that is restored from an export or a snapshot repeats epochs that the original has used.
    /// So in every epoch but a new store's first, the numbers start at the run's random id.
    pub fn first_serial(&self) -> Serial {
        Serial { epoch: self.epoch, number: if self.epoch > 1 { self.run } else { 0 } }
    }
}

#[derive(Debug, PartialEq)]
pub struct RecoveredQueue {
    pub record: QueueRecord,
    /// The group of each retry that holds one.
    pub held_groups: Vec<Group>,
    pub last_values: Vec<(Arc<str>, LastValue)>,
}
