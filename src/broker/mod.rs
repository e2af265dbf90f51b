//! The broker's rules, as one state machine with no I/O, clock or random source.
//!
//! Its driver calls [`Broker::handle`] for each input, then [`Broker::tick`], then takes the
//! effects with [`Broker::poll_replies`] and [`Broker::poll_batch`], and comes back by
//! [`Broker::deadline`]. All that one call changes lies in one batch, and is therefore atomic.

mod backlog;
mod connection;
mod consumer;
mod dispatch;
mod entry;
mod groups;
mod journal;
mod management;
mod memory;
mod queue;
mod rate;
mod redelivery;
mod requests;
mod routing;
mod schedule;
#[cfg(test)]
mod tests;
mod timeline;
mod transaction;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;

use self::connection::{Connection, Ending};
use self::consumer::{Consumer, ConsumerId};
use self::journal::{BatchNumber, Journal};
use self::management::Scan;
use self::routing::Queues;
use self::schedule::Schedule;
use crate::model::{
    Batch, ConnectionId, JobReader, Limits, Page, Policies, QueueId, Recovered, Refusal, Reply, Request,
    Serial, Timestamp,
};

#[derive(Debug)]
pub enum Input {
    Opened(ConnectionId),
    /// With their size on the wire, which comes back as [`Reply::Credit`].
    Requests(ConnectionId, Vec<Request>, usize),
    /// This many more of the connection's MESSAGEs have gone to its socket.
    Written(ConnectionId, usize),
    /// The connection will write nothing more.
    Closed(ConnectionId),
    /// The last batch is synced, and these pages answer its reads.
    Stored(Vec<Page>),
    /// Close every connection. [`Broker::has_stopped`] tells when all is stored.
    Stop,
}

/// What became of messages and jobs since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    pub acknowledged: u64,
    pub dead_lettered: u64,
    /// Dropped past their `expires`, with no dead letter.
    pub expired: u64,
    /// Sent to a topic with no subscriber, or a temporary destination whose owner had left.
    pub unrouted: u64,
    /// Still waiting when their topic subscription or temporary queue ended.
    pub discarded: u64,
    pub stale_acks: u64,
    /// By a request, or because their temporary destination had gone.
    pub jobs_removed: u64,
}

pub type Replies = HashMap<ConnectionId, Vec<Reply>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// Its rate allows it the next message.
    Consumer(ConsumerId),
    /// A retry falls due.
    Queue(QueueId),
}

type Timers = BTreeSet<(Timestamp, Timer)>;

pub struct Broker {
    limits: Limits,
    now: Timestamp,
    /// The last id given to a message or job.
    serial: Serial,
    /// The last number given to a consumer or delivery.
    tag: u64,
    connections: HashMap<ConnectionId, Connection>,
    consumers: HashMap<ConsumerId, Consumer>,
    queues: Queues,
    schedule: Schedule,
    scans: BTreeMap<ConnectionId, Scan>,
    timers: Timers,
    journal: Journal,
    /// Connections with replies in line or a lookup under way, by the batch that they wait for.
    awaiting_store: BTreeSet<(BatchNumber, ConnectionId)>,
    /// Paused connections that go on as soon as the journal has room.
    awaiting_room: VecDeque<ConnectionId>,
    replies: Replies,
    counters: Counters,
    stopping: bool,
}

impl Broker {
    pub fn new(recovered: Recovered, limits: Limits, policies: Policies, now: Timestamp) -> Self {
        Self {
            limits,
            now,
            serial: Serial { epoch: recovered.epoch, number: 0 },
            tag: 0,
            connections: HashMap::default(),
            consumers: HashMap::default(),
            queues: Queues::recover(recovered, policies, limits.queue_memory),
            schedule: Schedule::recover(now),
            scans: BTreeMap::new(),
            timers: BTreeSet::new(),
            journal: Journal::default(),
            awaiting_store: BTreeSet::new(),
            awaiting_room: VecDeque::new(),
            replies: Replies::default(),
            counters: Counters::default(),
            stopping: false,
        }
    }

    pub fn handle(&mut self, input: Input, now: Timestamp) {
        self.set_time(now);
        match input {
            Input::Opened(id) => {
                self.connections.insert(id, Connection::default());
                if self.stopping {
                    self.dismiss(id);
                }
            }
            Input::Requests(id, requests, bytes) => self.receive(id, requests, bytes),
            Input::Written(id, messages) => self.written(id, messages),
            Input::Closed(id) => self.closed(id),
            Input::Stored(pages) => self.stored(pages),
            Input::Stop => {
                self.stopping = true;
                let connections: BTreeSet<_> = self.connections.keys().copied().collect();
                connections.into_iter().for_each(|id| self.dismiss(id));
            }
        }
        self.run_queues();
    }

    /// Does what has fallen due, up to a bound. [`Self::deadline`] is at once if more is left.
    pub fn tick(&mut self, now: Timestamp) {
        self.set_time(now);
        while let Some(&(due, timer)) = self.timers.first()
            && due <= now
        {
            self.timers.pop_first();
            self.ring(timer);
        }
        if !self.stopping {
            self.fire_due_jobs();
        }
        while !self.journal.is_full()
            && let Some(id) = self.awaiting_room.pop_front()
        {
            self.resume(id);
        }
        self.run_queues();
    }

    pub fn poll_replies(&mut self) -> Replies {
        std::mem::take(&mut self.replies)
    }

    /// The next batch for the store. There is none until [`Input::Stored`] has answered the last.
    pub fn poll_batch(&mut self) -> Option<Batch> {
        if self.stopping && !self.journal.is_empty() || self.queues.has_changed() && self.journal.is_empty() {
            self.journal.hurry();
        }
        self.journal.is_due(self.now).then(|| {
            self.queues.write_records(&mut self.journal);
            self.journal.seal()
        })
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let has_room = !self.journal.is_full();
        let timer = self.timers.first().map(|&(due, _)| due);
        let job = self.schedule.next_due().filter(|_| has_room && !self.stopping);
        let requests = (has_room && !self.awaiting_room.is_empty()).then_some(self.now);
        [timer, job, requests, self.journal.deadline()].into_iter().flatten().min()
    }

    pub fn has_stopped(&self) -> bool {
        self.stopping && self.connections.is_empty() && self.journal.is_idle() && !self.queues.has_changed()
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    fn set_time(&mut self, now: Timestamp) {
        if now < self.now {
            // Due times follow the clock, but a rate must not wait for it to catch up.
            let paced = self.timers.extract_if(.., |(_, timer)| matches!(timer, Timer::Consumer(_)));
            paced.collect::<Vec<_>>().into_iter().for_each(|(_, timer)| self.ring(timer));
        }
        self.now = now;
    }

    fn ring(&mut self, timer: Timer) {
        match timer {
            Timer::Consumer(id) => self.wake(id),
            Timer::Queue(id) => {
                if let Some(queue) = self.queues.touch(id) {
                    queue.alarm = None;
                }
            }
        }
    }

    /// From here on it is safe to confirm what the batch holds.
    fn stored(&mut self, pages: Vec<Page>) {
        let durable = self.journal.confirm();
        self.queues.confirm_records();
        for page in pages {
            match page {
                Page::Jobs { reader: JobReader::Scheduler, span } => self.schedule.load(span, &self.journal),
                Page::Jobs { reader: JobReader::Management(id), span } => self.scan_page(id, span),
                Page::Job { reader, job } => self.scan_one(reader, job),
                Page::JobSummaries(summaries) => self.schedule.learn(summaries),
                Page::Queue(id, page) => {
                    if let Some(queue) = self.queues.touch(id) {
                        queue.load(page, &self.journal);
                    }
                }
            }
        }
        self.schedule.catch_up(&self.journal);
        while let Some(&(batch, id)) = self.awaiting_store.first()
            && batch <= durable
        {
            self.awaiting_store.pop_first();
            self.release_replies(id);
            self.resume_after_read(id);
        }
        self.schedule.forget();
    }

    fn dismiss(&mut self, id: ConnectionId) {
        let refusal =
            Refusal::new("the broker is shutting down", "Connect again, and resend what had no receipt.");
        self.close(id, Ending::Orderly, Some(Reply::Error(refusal, None)));
    }
}
