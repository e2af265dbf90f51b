//! The broker's rules, as one state machine with no I/O, clock or random source.
//!
//! Its driver calls [`Broker::handle`] for each input, then [`Broker::tick`], then takes the
//! effects with [`Broker::poll_replies`] and [`Broker::poll_batch`], and comes back by
//! [`Broker::deadline`]. All that one call changes lies in one batch, and is therefore atomic.

mod admin;
mod advisories;
mod browse;
mod capacity;
mod clock;
mod connection;
mod consumer;
mod deque;
mod disk;
mod dispatch;
mod duplicates;
mod entry;
mod isolation;
mod journal;
mod lookups;
mod management;
mod memory;
mod network;
mod patterns;
mod permissions;
mod queue;
mod queues;
mod rate;
mod redelivery;
mod requests;
mod retained;
mod routing;
mod schedule;
mod stall;
mod statistics;
mod subscriptions;
#[cfg(test)]
mod tests;
mod timeline;
mod transaction;
mod walk;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use self::admin::AdminTask;
use self::advisories::Event;
use self::browse::Browse;
use self::clock::ClockCorrection;
use self::connection::Connection;
use self::consumer::{Consumer, ConsumerId};
use self::journal::{BatchNumber, Journal};
use self::lookups::Lookups;
use self::management::Scan;
use self::network::Network;
use self::patterns::PatternIndex;
use self::queues::Queues;
use self::retained::Retained;
use self::schedule::Schedule;

use crate::model::{
    Batch, Change, ConnectionId, Counters, ErrorKind, JobReader, Message, Page, Pattern, Peer, Protocol,
    QueueId, QueuePage, Reader, Recovered, Reply, Request, RequestError, Rules, Serial, Timestamp,
};

#[derive(Debug)]
pub enum Input {
    Opened(ConnectionId, Box<Peer>),
    /// With their size on the wire, which comes back as [`Reply::Processed`].
    Requests(ConnectionId, Vec<Request>, usize),
    /// This many more of the connection's MESSAGEs have gone to its socket.
    Written(ConnectionId, usize),
    /// The connection will write nothing more.
    Closed(ConnectionId),
    /// The last batch is synced, and these pages answer its reads.
    Stored(Vec<Page>),
    /// The store can take this many more bytes. Below zero, it is using what it keeps for removals.
    DiskRoom(i64),
    /// The link or bridge with this URL has failed, for this reason.
    DialFailed(Arc<str>, Box<str>),
    /// The clock has gone forward by this much more than the time that has passed.
    ClockJumped(Duration),
    /// Replaces the users, policies and routes. Limits change only at a restart.
    Reload(Box<Rules>),
    /// Close every connection. [`Broker::has_stopped`] tells when all is stored.
    Stop,
}

pub type Replies = HashMap<ConnectionId, Vec<Reply>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// Its rate allows it the next message, or it has waited long enough for a suspect.
    Consumer(ConsumerId),
    /// A retry, an expiry or its rate.
    Queue(QueueId),
    /// It has waited for room.
    Bridge(ConnectionId),
    /// Time to forget old duplicate ids.
    Prune,
}

type Timers = BTreeSet<(Timestamp, Timer)>;

pub struct Broker {
    rules: Rules,
    now: Timestamp,
    clock: ClockCorrection,
    /// The last id given to a message or job.
    serial: Serial,
    /// The last number given to a consumer or delivery.
    tag: u64,
    /// What that was when the replies were last taken.
    polled_tag: u64,
    connections: HashMap<ConnectionId, Connection>,
    consumers: HashMap<ConsumerId, Consumer>,
    /// They join each new queue that their pattern matches.
    wildcard_consumers: PatternIndex<ConsumerId>,
    /// By the destination that they subscribed to.
    consumer_counts: HashMap<Pattern, usize>,
    queues: Queues,
    /// By the browser's own queue.
    browses: HashMap<QueueId, Browse>,
    retained: Retained,
    schedule: Schedule,
    network: Network,
    scans: BTreeMap<ConnectionId, Scan>,
    admin_tasks: HashMap<ConnectionId, AdminTask>,
    timers: Timers,
    journal: Journal,
    refused_send: Option<disk::RefusedSend>,
    /// Connections with replies in line or a lookup under way, by the batch that they wait for.
    awaiting_store: BTreeSet<(BatchNumber, ConnectionId)>,
    /// Paused connections that go on as soon as the journal has room.
    awaiting_room: VecDeque<ConnectionId>,
    /// Paused connections that try again after the next sync.
    awaiting_sync: VecDeque<ConnectionId>,
    /// Consumers that have further ready lists to return to.
    partly_ready: VecDeque<ConsumerId>,
    /// Connections that have further consumers to wake.
    half_relieved: VecDeque<ConnectionId>,
    /// Saves each message an allocation.
    spare_targets: Vec<(QueueId, Arc<Message>)>,
    replies: Replies,
    counters: Counters,
    has_dedup_entries: bool,
    stopping: bool,
}

impl Broker {
    pub fn new(recovered: Recovered, rules: Rules, now: Timestamp) -> Self {
        let serial = recovered.first_serial();
        let Recovered { epoch, run, membership, marks, queues, jobs, has_dedup_entries } = recovered;
        let is_member = membership.is_some();
        let mut broker = Self {
            now,
            clock: ClockCorrection::new(now),
            serial,
            tag: 0,
            polled_tag: 0,
            connections: HashMap::default(),
            consumers: HashMap::default(),
            wildcard_consumers: PatternIndex::default(),
            consumer_counts: HashMap::default(),
            queues: Queues::recover(epoch, queues, &rules),
            browses: HashMap::default(),
            retained: Retained::new(rules.limits.queue_memory / 4),
            schedule: Schedule::recover(jobs, now),
            network: Network::recover(run, membership, marks),
            scans: BTreeMap::new(),
            admin_tasks: HashMap::default(),
            timers: BTreeSet::new(),
            journal: Journal::default(),
            refused_send: None,
            awaiting_store: BTreeSet::new(),
            awaiting_room: VecDeque::new(),
            awaiting_sync: VecDeque::new(),
            partly_ready: VecDeque::new(),
            half_relieved: VecDeque::new(),
            spare_targets: Vec::new(),
            replies: Replies::default(),
            counters: Counters::default(),
            has_dedup_entries,
            stopping: false,
            rules,
        };
        if has_dedup_entries {
            broker.prune_later();
        }
        if is_member {
            broker.join_network();
        }
        broker
    }

    pub fn handle(&mut self, input: Input, now: Timestamp) {
        self.set_time(now);
        match input {
            Input::Opened(id, peer) => {
                let (rights, is_link) = (self.rules.rights_of(&peer), peer.protocol == Protocol::Link);
                if self.connections.entry(id).or_insert(Connection::new(*peer, rights, now)).is_listed() {
                    self.advise(Event::Connected(id));
                }
                if self.stopping {
                    self.dismiss(id);
                } else if is_link {
                    self.open_link(id);
                }
            }
            Input::Requests(id, requests, bytes) => self.receive(id, requests, bytes),
            Input::Written(id, messages) => self.written(id, messages),
            Input::Closed(id) => self.closed(id),
            Input::Stored(pages) => self.stored(pages),
            Input::DiskRoom(bytes) => self.journal.disk_room = Some(bytes),
            Input::DialFailed(url, reason) => _ = self.network.failures.insert(url, reason),
            Input::ClockJumped(size) => self.clock.note_jump_forward(size, now),
            Input::Reload(rules) => self.reload(*rules),
            Input::Stop => {
                self.stopping = true;
                self.leave_network();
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
        // Jobs and paused senders take turns at the room in a batch, so that neither starves the other.
        if self.journal.open().is_multiple_of(2) {
            self.resume_paused();
        }
        if !self.stopping {
            self.fire_due_jobs();
            self.correct_due_times();
        }
        self.resume_paused();
        self.run_queues();
        self.tend_network();
    }

    /// About how many MESSAGEs [`Self::poll_replies`] has.
    pub fn unpolled_deliveries(&self) -> u64 {
        self.tag - self.polled_tag
    }

    pub fn poll_replies(&mut self) -> Replies {
        self.polled_tag = self.tag;
        std::mem::take(&mut self.replies)
    }

    /// The next batch for the store. There is none until [`Input::Stored`] has answered the last.
    pub fn poll_batch(&mut self) -> Option<Batch> {
        let is_last = self.stopping && self.connections.is_empty();
        if is_last {
            self.queues.prepare_for_shutdown();
        }
        let must_finish = self.stopping && !self.journal.is_empty();
        // Records are written as a batch is sealed, so they start no lingering of their own.
        let has_only_records = self.queues.has_changed() && self.journal.is_empty();
        if must_finish || has_only_records {
            self.journal.hurry();
        }
        self.journal.is_due(self.now).then(|| {
            self.queues.write_records(is_last, &mut self.journal);
            self.network.write_marks(&mut self.journal);
            self.journal.seal()
        })
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let has_room = !self.journal.is_full();
        let timer = self.timers.first().map(|&(due, _)| due);
        let job = self.schedule.next_due().filter(|_| self.can_fire_jobs() && !self.stopping);
        let requests = (has_room && !self.awaiting_room.is_empty()).then_some(self.now);
        let correction = self.clock.deadline().filter(|_| !self.stopping);
        [timer, job, requests, correction, self.network.deadline(), self.journal.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn has_stopped(&self) -> bool {
        self.stopping && self.connections.is_empty() && self.journal.is_idle() && !self.queues.has_changed()
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// How many jobs and retries have been moved up since the last call, because the clock had been set back.
    pub fn poll_corrected(&mut self) -> u64 {
        self.clock.take_moved()
    }

    fn set_time(&mut self, now: Timestamp) {
        if now < self.now {
            self.clock.note_step_back(self.now, now);
            self.schedule.started = self.schedule.started.min(now);
            // Due times follow the clock, but a rate must not wait for it to catch up.
            self.now = now;
            self.consumers.values_mut().for_each(|consumer| consumer.stall_timer.rewind(now));
            self.connections.values_mut().for_each(|connection| connection.stall_timer.rewind(now));
            std::mem::take(&mut self.timers).into_iter().for_each(|(_, timer)| self.ring(timer));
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
            Timer::Bridge(id) => self.awaiting_room.push_back(id),
            Timer::Prune => {
                self.journal.write(Change::PruneDedupEntries(self.now));
                self.prune_later();
            }
        }
    }

    fn load(&mut self, page: Page) {
        match page {
            Page::Jobs { reader: JobReader::Scheduler, span } => self.schedule.load(span, &self.journal),
            Page::Jobs { reader: JobReader::Management(id), span } => self.scan_page(id, span),
            Page::Jobs { reader: JobReader::ClockCorrection, span } => self.correct_jobs(span),
            Page::Job { reader, job } => self.scan_one(reader, job),
            Page::JobSummaries(summaries) => self.journal.lookups.jobs.extend(summaries),
            Page::DedupEntries(dedup_entries) => self.journal.lookups.dedup_entries.extend(dedup_entries),
            Page::Queue(_, Reader::Browser(browser), page) => self.browse_page(browser, page),
            Page::Queue(_, Reader::Operator(id), page) => self.admin_page(id, page),
            Page::Queue(id, Reader::ClockCorrection, QueuePage::Retries(span)) => {
                self.correct_retries(id, span)
            }
            Page::Queue(_, Reader::ClockCorrection, _) => unreachable!("it reads only retries"),
            Page::Queue(id, Reader::View(view), page) => {
                if let Some(queue) = self.queues.touch(id) {
                    queue.load(view, page, &self.journal);
                }
            }
            Page::Parked { queue, messages, retries } => {
                if let Some(queue) = self.queues.touch(queue) {
                    queue.load_parked(messages, retries);
                }
            }
        }
    }

    /// From here on it is safe to confirm what the batch holds.
    fn stored(&mut self, pages: Vec<Page>) {
        let durable = self.journal.confirm();
        pages.into_iter().for_each(|page| self.load(page));
        self.queues.confirm_records(&self.journal);
        self.journal.update_lookups();
        self.run_queues();
        while let Some(&(batch, id)) = self.awaiting_store.first()
            && batch <= durable
        {
            self.awaiting_store.pop_first();
            self.release_replies(id);
            self.resume_after_read(id);
        }
        self.journal.lookups = Lookups::default();
        // Rotate the waiting senders, so that the first one cannot take all the freed room each time.
        let first = self.awaiting_sync.pop_front();
        self.awaiting_room.extend(self.awaiting_sync.drain(..).chain(first));
    }

    fn dismiss(&mut self, id: ConnectionId) {
        let error = RequestError::new(
            "the broker is shutting down",
            "Connect again, and resend what had no receipt.",
        );
        self.send_away(id, error.with_kind(ErrorKind::Broker));
    }
}
