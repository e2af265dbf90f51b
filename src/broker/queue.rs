//! The one kind of queue. A topic subscription and a temporary queue are private ones, which use
//! the store only to page.
//!
//! A queue decides which message is next, and keeps the store in step with what it holds.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashSet;

use super::backlog::Backlog;
use super::consumer::ConsumerId;
use super::entry::Entry;
use super::groups::{Groups, Parked};
use super::journal::{BatchNumber, Journal};
use super::memory::Allowance;
use super::timeline::Timeline;
use crate::model::{
    Change, ConnectionId, Destination, Group, Message, Place, QueueId, QueuePage, QueueRecord, Read,
    Redelivery, Retry, RetryKey, Seq, Tally, Timestamp,
};

/// How far the stored delivery mark runs ahead of deliveries. A crash marks up to this many
/// messages `redelivered` that were not, and in exchange a delivery needs no sync of its own.
const MARK_LEAD: Seq = 2048;

pub struct Queue {
    pub id: QueueId,
    pub destination: Destination,
    /// The connection that a private queue ends with.
    pub owner: Option<ConnectionId>,
    pub policy: Redelivery,
    pub consumers: usize,
    /// The consumers that may be able to take a message, next first.
    pub rotation: VecDeque<ConsumerId>,
    /// When its timer is set for.
    pub alarm: Option<Timestamp>,
    /// Its record in the store is out of date.
    pub changed: bool,

    /// Every message that it is responsible for, whether waiting or out with a consumer.
    held: u64,
    stored: Tally,
    has_record: bool,
    backlog: Backlog,
    /// Ahead of the backlog: what consumers gave back, and what has waited for its group.
    front: BTreeMap<Seq, Entry>,
    retries: Timeline<Retry>,
    /// Retries that have left the timeline but not the store, and must not be read a second time.
    retries_out: HashSet<RetryKey>,
    groups: Groups,
    groups_below: Seq,
    /// The delivery mark that the last run left.
    suspect_below: Seq,
    /// The delivery mark that a crash at this instant would leave, at least.
    durable_mark: Seq,
    sealed_mark: Seq,
}

/// Why a queue has stopped delivering.
#[derive(PartialEq)]
pub enum Lull {
    Idle,
    /// Ask again once the store has answered.
    AwaitingSync,
}

impl Queue {
    pub fn new(
        id: QueueId,
        destination: Destination,
        owner: Option<ConnectionId>,
        policy: Redelivery,
    ) -> Self {
        Self {
            id,
            destination,
            owner,
            policy,
            consumers: 0,
            rotation: VecDeque::new(),
            alarm: None,
            changed: false,
            held: 0,
            stored: Tally::default(),
            has_record: false,
            backlog: Backlog::default(),
            front: BTreeMap::new(),
            retries: Timeline::new(false),
            retries_out: HashSet::default(),
            groups: Groups::default(),
            groups_below: 0,
            suspect_below: 0,
            durable_mark: 0,
            sealed_mark: 0,
        }
    }

    pub fn recover(&mut self, record: &QueueRecord, held_groups: &[Group]) {
        self.held = record.stored.messages + record.stored.retries;
        self.stored = record.stored;
        self.has_record = true;
        self.backlog = Backlog::recover(record.stored.messages, record.next_seq);
        self.retries = Timeline::new(record.stored.retries > 0);
        self.groups_below = record.groups_below;
        self.suspect_below = record.delivery_mark.min(record.next_seq);
        self.durable_mark = self.suspect_below;
        held_groups.iter().for_each(|group| self.groups.hold(group));
    }

    pub fn held(&self) -> u64 {
        self.held
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored.bytes
    }

    pub fn resident_bytes(&self) -> usize {
        self.backlog.bytes() + self.retries.bytes() + self.groups.bytes()
    }

    /// An unused queue costs nothing: it is made again when it is next named.
    pub fn is_unused(&self) -> bool {
        self.held == 0 && self.consumers == 0 && !self.changed
    }

    pub fn push(
        &mut self,
        message: Arc<Message>,
        after: BatchNumber,
        allowance: Allowance,
        journal: &mut Journal,
    ) {
        let mut entry = Entry { visible_after: after, ..Entry::new(self.backlog.next_seq(), message) };
        self.held += 1;
        if entry.message.group.is_some() {
            self.groups_below = entry.seq + 1;
        }
        let is_next = self.consumers > 0 && self.backlog.first().is_none();
        let fits = !self.backlog.is_paged()
            && (is_next || self.backlog.bytes() + entry.message.size() <= allowance.0);
        if entry.message.is_persistent() && self.owner.is_none() {
            entry.visible_after = journal.open();
            self.store(&mut entry, journal);
        } else if !fits {
            self.store(&mut entry, journal);
        }
        if fits { self.backlog.push_resident(entry) } else { self.backlog.push_paged(entry) }
    }

    /// Takes out the next message. It stays this queue's until [`Self::remove`].
    pub fn next(
        &mut self,
        now: Timestamp,
        allowance: Allowance,
        journal: &mut Journal,
    ) -> Result<Entry, Lull> {
        loop {
            if self.retries.is_behind(now) {
                return Err(Lull::Idle);
            }
            let retry = self.retries.first_due(now);
            let returned =
                self.front.first_entry().filter(|first| retry.is_none_or(|retry| *first.key() < retry.seq));
            // The store does not know that a returned message has been delivered, so it stays resident.
            let must_stay = returned.is_some();
            let mut entry = if let Some(returned) = returned {
                returned.remove()
            } else if let Some(retry) = retry.and_then(|key| self.retries.remove(key)) {
                self.retries_out.insert(retry.key);
                retry.into()
            } else {
                self.next_of_backlog(journal)?
            };
            let group = entry.message.group.clone();
            if entry.holds_group || !self.groups.is_held(&group) {
                return Ok(entry);
            }
            let parked = if must_stay || self.groups.bytes() + entry.message.size() <= allowance.0 {
                Parked::Resident(Box::new(entry))
            } else {
                Parked::Stored(entry.place.unwrap_or_else(|| self.store(&mut entry, journal)))
            };
            self.groups.park(&group, parked);
        }
    }

    fn next_of_backlog(&mut self, journal: &mut Journal) -> Result<Entry, Lull> {
        let first = self.backlog.first().ok_or(Lull::Idle)?;
        let has_other_groups = first.seq < self.groups_below;
        if self.groups.is_full() || !has_other_groups && self.groups.is_held(&None) {
            return Err(Lull::Idle);
        }
        if !journal.is_durable(first.visible_after) {
            journal.wait_for(first.visible_after);
            return Err(Lull::AwaitingSync);
        }
        if first.place.is_some() && self.owner.is_none() && first.seq >= self.durable_mark {
            if first.seq >= self.sealed_mark {
                self.changed = true;
                journal.hurry();
            }
            return Err(Lull::AwaitingSync);
        }
        self.backlog.pop().ok_or(Lull::Idle)
    }

    pub fn set_hold(&mut self, entry: &mut Entry, holds_group: bool) {
        match (std::mem::replace(&mut entry.holds_group, holds_group), holds_group) {
            (false, true) => self.groups.hold(&entry.message.group),
            (true, false) => {
                self.front.extend(self.groups.release(&entry.message.group).map(|next| (next.seq, next)))
            }
            _ => {}
        }
    }

    /// Puts a message that was out ahead of the backlog, in its old order.
    pub fn give_back(&mut self, entry: Entry) {
        self.front.insert(entry.seq, Entry { redelivered: true, ..entry });
    }

    pub fn retry_at(&mut self, due: Timestamp, entry: Entry, allowance: Allowance, journal: &mut Journal) {
        self.unstore(&entry, journal);
        let Entry { seq, message, attempts, holds_group, .. } = entry;
        let retry = Retry { key: RetryKey { due, seq }, message, attempts, holds_group };
        self.stored.retries += 1;
        self.stored.bytes += retry.message.size() as u64;
        self.changed = true;
        journal.write(Change::PutRetry(self.id, retry.clone()));
        self.retries.insert(retry.key, retry, allowance.0);
    }

    pub fn remove(&mut self, mut entry: Entry, journal: &mut Journal) -> Arc<Message> {
        self.set_hold(&mut entry, false);
        self.unstore(&entry, journal);
        self.held -= 1;
        entry.message
    }

    fn store(&mut self, entry: &mut Entry, journal: &mut Journal) -> Place {
        self.stored.messages += 1;
        self.stored.bytes += entry.message.size() as u64;
        self.changed = true;
        journal.write(Change::PutMessage(self.id, entry.seq, entry.message.clone()));
        *entry.place.insert(Place::Backlog(entry.seq))
    }

    fn unstore(&mut self, entry: &Entry, journal: &mut Journal) {
        match entry.place {
            None => return,
            Some(Place::Backlog(seq)) => {
                self.stored.messages -= 1;
                journal.write(Change::DeleteMessage(self.id, seq));
            }
            Some(Place::Retry(key)) => {
                self.stored.retries -= 1;
                self.retries_out.remove(&key);
                journal.write(Change::DeleteRetry(self.id, key));
            }
        }
        self.stored.bytes -= entry.message.size() as u64;
        self.changed = true;
    }

    /// When a retry next needs attention.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.retries.next_due()
    }

    /// Asks for the pages that its consumers will soon need.
    pub fn read_ahead(&mut self, now: Timestamp, allowance: Allowance, journal: &mut Journal) {
        let (queue, bytes) = (self.id, allowance.page());
        if let Some(from) = self.retries.start_loading(now, bytes) {
            journal.read(Read::Retries { queue, from, bytes });
        }
        if let Some(places) = self.groups.start_loading(self.groups.bytes() < 2 * allowance.0) {
            journal.read(Read::Parked { queue, places, bytes });
        }
        if let Some(from) = self.backlog.start_loading(bytes) {
            journal.read(Read::Backlog { queue, from, bytes });
        }
    }

    pub fn load(&mut self, page: QueuePage, journal: &Journal) {
        let suspect_below = self.suspect_below;
        let entry = |(seq, message)| Entry {
            place: Some(Place::Backlog(seq)),
            redelivered: seq < suspect_below,
            ..Entry::new(seq, message)
        };
        match page {
            QueuePage::Backlog(messages) => self.backlog.load(messages.into_iter().map(entry)),
            QueuePage::Retries(mut span) => {
                journal.update_retries(self.id, &mut span);
                span.items.retain(|key, _| !self.retries_out.contains(key));
                self.retries.load(span);
            }
            QueuePage::Parked { messages, retries } => {
                let promoted = self
                    .groups
                    .load(messages.into_iter().map(entry).chain(retries.into_iter().map(Entry::from)));
                self.front.extend(promoted.into_iter().map(|entry| (entry.seq, entry)));
            }
        }
    }

    pub fn add_consumer(&mut self) {
        self.consumers += 1;
    }

    pub fn remove_consumer(&mut self, id: ConsumerId) {
        self.consumers -= 1;
        self.rotation.retain(|&other| other != id);
        // With nobody to deliver to, the mark can be exact again.
        self.changed |= self.consumers == 0 && self.has_record;
    }

    /// The last change of a batch that has changed the queue.
    pub fn write_record(&mut self, journal: &mut Journal) {
        let lead = if self.consumers > 0 { MARK_LEAD } else { 0 };
        self.sealed_mark = (self.backlog.first_seq() + lead).max(self.suspect_below);
        self.durable_mark = self.durable_mark.min(self.sealed_mark);
        self.changed = false;
        if !self.stored.is_empty() {
            journal.write(Change::PutQueue(QueueRecord {
                id: self.id,
                destination: self.owner.is_none().then(|| self.destination.clone()),
                next_seq: self.backlog.next_seq(),
                delivery_mark: self.sealed_mark,
                groups_below: self.groups_below,
                stored: self.stored,
            }));
        } else if self.has_record {
            journal.write(Change::DeleteQueue(self.id));
        }
        self.has_record = !self.stored.is_empty();
    }

    pub fn confirm_record(&mut self) {
        self.durable_mark = self.sealed_mark;
    }

    /// Ends a private queue.
    pub fn discard(self, journal: &mut Journal) {
        if self.has_record || !self.stored.is_empty() {
            journal.write(Change::DiscardQueue(self.id));
        }
    }
}
