//! The one kind of queue. Behind a topic subscription, a temporary queue or a browser is a private
//! one, which uses the store only to page.
//!
//! This file has how messages enter and leave, with the store kept in step. `next` decides which
//! goes out next, and `upkeep` does what needs no consumer.

mod groups;
mod lane;
mod last_value;
mod mark;
mod members;
mod next;
mod remote;
mod search;
mod status;
mod suspects;
mod upkeep;
mod view;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use self::groups::Groups;
use self::lane::Lane;
use self::mark::Outlook;
pub use self::members::Member;
use self::members::Members;
pub use self::next::Offer;
use self::remote::RemoteConsumers;
use self::suspects::Suspects;
use self::upkeep::Expiry;
use self::view::{ViewFilter, ViewId, Views};
use super::consumer::ConsumerId;
use super::entry::{Entry, Hold};
use super::journal::{BatchNumber, Journal};
use super::memory::Allowance;
use super::network::Departure;
use super::rate::RateLimiter;
use crate::model::{
    Change, ConnectionId, LastValue, Location, Message, Mode, Pattern, Policies, Policy, QueueId,
    QueueRecord, RecoveredQueue, Redelivery, Retry, RetryKey, Role, Seq, Subscription, Timestamp, lane_of,
    lane_of_priority,
};

pub struct Queue {
    pub id: QueueId,
    pub role: Role,
    pub policy: Policy,
    pub members: Members,
    pub counts: QueueCounts,
    /// Messages that it has removed by itself, for the broker to count or dead-letter.
    pub removed: Vec<(RemovalReason, Arc<Message>)>,
    /// How many it has removed for a newer one with their last-value name, for the broker to count.
    pub replaced: u64,
    /// The operators whose searches have found all that they will.
    pub finished_searches: Vec<ConnectionId>,
    /// When its timer is set for.
    pub alarm: Option<Timestamp>,
    /// Its record in the store is out of date.
    pub changed: bool,
    /// It has to run again when the store has answered.
    pub awaits_sync: bool,
    /// A consumer that has found nothing might find something now.
    pub has_new_offers: bool,
    /// Topics or the network fill it with or without a consumer, so it exists even while it is empty.
    pub is_pinned: bool,
    /// Some of its messages may be dead letters, which have nowhere further to go.
    pub holds_dead_letters: bool,
    pub stored_retries: u64,

    /// Highest priority first.
    lanes: Vec<Lane>,
    /// Ahead of the lanes: what consumers gave back, and what has waited for its group.
    requeued: BTreeMap<Seq, Entry>,
    requeued_bytes: usize,
    /// Messages in the requeued messages that hold their group, and may be of use to no consumer.
    newly_holding: Vec<Seq>,
    views: Views,
    /// Once it has had to do with another broker.
    remote: Option<Box<RemoteConsumers>>,
    /// Once a message has been suspected of crashing its consumers.
    suspects: Option<Box<Suspects>>,
    /// Retries that have been taken but are still stored, and must not be read a second time.
    retries_out: HashSet<RetryKey>,
    groups: Groups,
    last_values: HashMap<Arc<str>, LastValue>,
    rate_limiter: Option<Box<RateLimiter>>,
    expiry: Expiry,
    searches: Vec<(ConnectionId, ViewId)>,
    /// It is over its limit, and waits for a page to see which messages are the oldest.
    is_trimming: bool,
    idle_since: Option<Timestamp>,

    has_many_destinations: bool,
    has_record: bool,
    stored_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct QueueCounts {
    /// Every message that the queue is responsible for, whether waiting or out with a consumer.
    pub held: u64,
    pub held_bytes: u64,
    pub out: u64,
    pub out_bytes: u64,
    // Since the queue was made or the broker started.
    pub enqueued: u64,
    pub acknowledged: u64,
    pub failed: u64,
    pub dead_lettered: u64,
    pub expired: u64,
    /// When a delivery last failed, or a message was last dead-lettered.
    pub last_failure: Option<Timestamp>,
}

impl QueueCounts {
    pub fn waiting(&self) -> u64 {
        self.held - self.out
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.held_bytes - self.out_bytes
    }
}

#[derive(Clone, Copy)]
pub enum RemovalReason {
    Expired,
    /// With the policy's key.
    Overflowed(&'static str),
    /// By this operator's search.
    Chosen(ConnectionId),
    Departed(Departure),
    /// From an outbox whose link no longer carries its destination.
    Barred,
}

/// What a queue needs from outside for one piece of work.
pub struct Context<'a> {
    pub now: Timestamp,
    pub allowance: Allowance,
    pub journal: &'a mut Journal,
    pub policies: &'a Policies,
}

impl Queue {
    pub fn new(id: QueueId, role: Role, policies: &Policies) -> Self {
        let is_pinned =
            role.owner().is_none() && !role.topics().is_empty() || matches!(role, Role::Outbox(_));
        let policy = match &role {
            Role::Named(destination) => policies.of(destination),
            Role::Subscription { topics, .. } => {
                topics.first().map(|topic| policies.of(&topic.0)).unwrap_or_default()
            }
            Role::Browser(_) | Role::Outbox(_) => Policy::default(),
        };
        Self {
            id,
            has_many_destinations: match &role {
                Role::Subscription { topics, .. } => {
                    topics.len() > 1 || topics.iter().any(Pattern::has_wildcard)
                }
                Role::Outbox(_) => true,
                Role::Named(_) | Role::Browser(_) => false,
            },
            role,
            rate_limiter: policy.max_rate.map(|rate| Box::new(RateLimiter::new(rate))),
            policy,
            members: Members::default(),
            counts: QueueCounts::default(),
            removed: Vec::new(),
            replaced: 0,
            finished_searches: Vec::new(),
            searches: Vec::new(),
            alarm: None,
            changed: is_pinned,
            awaits_sync: false,
            has_new_offers: false,
            lanes: Vec::new(),
            requeued: BTreeMap::new(),
            requeued_bytes: 0,
            newly_holding: Vec::new(),
            views: Views::new(false),
            remote: None,
            suspects: None,
            retries_out: HashSet::default(),
            groups: Groups::default(),
            last_values: HashMap::default(),
            expiry: Expiry::default(),
            is_trimming: false,
            holds_dead_letters: false,
            idle_since: None,
            is_pinned,
            has_record: false,
            stored_retries: 0,
            stored_bytes: 0,
        }
    }

    pub fn recover(&mut self, RecoveredQueue { record, held_groups, last_values }: RecoveredQueue) {
        self.lanes = record.lanes.iter().map(Lane::recover).collect();
        (self.stored_retries, self.stored_bytes) = (record.retries, record.bytes);
        self.counts = QueueCounts { held: self.stored(), held_bytes: record.bytes, ..QueueCounts::default() };
        self.views = Views::new(record.retries > 0);
        self.last_values = last_values.into_iter().collect();
        (self.idle_since, self.holds_dead_letters) = (record.idle_since, record.holds_dead_letters);
        (self.has_record, self.changed) = (true, false);
        held_groups.into_iter().for_each(|group| self.groups.recover_hold(group));
        // When the first one expires is not stored, so a sweep has to find out.
        self.expiry.note(record.may_expire.then_some(Timestamp::ZERO));
    }

    /// A durable subscription keeps what it has collected when its topics or selector change.
    /// Returns the old role.
    pub fn change_role(&mut self, role: Role, policies: &Policies) -> Role {
        let old = std::mem::replace(&mut self.role, role);
        self.changed = true;
        self.apply(policies);
        old
    }

    pub fn apply(&mut self, policies: &Policies) {
        let Self { policy, rate_limiter, has_many_destinations, .. } =
            Self::new(self.id, self.role.clone(), policies);
        if policy.max_rate != self.policy.max_rate {
            self.rate_limiter = rate_limiter;
        }
        (self.policy, self.has_many_destinations) = (policy, has_many_destinations);
    }

    /// Whether its messages outlive the broker.
    pub fn is_stored(&self) -> bool {
        self.role.owner().is_none()
    }

    pub fn is_browser(&self) -> bool {
        matches!(self.role, Role::Browser(_))
    }

    /// False for the queue of a browser or a plain topic subscriber, which ends with its consumer.
    pub fn outlives_consumers(&self) -> bool {
        self.is_stored() || matches!(self.role, Role::Named(_))
    }

    pub fn is_outbox(&self) -> bool {
        matches!(self.role, Role::Outbox(_))
    }

    /// It passes messages on in the order that they came, whatever their priority or group, and expired ones too.
    pub fn is_pass_through(&self) -> bool {
        self.is_browser() || self.is_outbox()
    }

    /// Nothing would be lost if it were removed, and made again when it is next named.
    pub fn is_unused(&self) -> bool {
        self.counts.held == 0
            && !self.members.has_any_by_name()
            && !self.changed
            && !self.is_pinned
            && self.alarm.is_none()
            && self.searches.is_empty()
    }

    fn stored(&self) -> u64 {
        self.stored_retries + self.lanes.iter().map(|lane| lane.stored).sum::<u64>()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    pub fn resident_bytes(&self) -> usize {
        let lanes: usize = self.lanes.iter().map(Lane::bytes).sum();
        lanes + self.requeued_bytes + self.views.bytes() + self.groups.bytes() + self.members.inbox_bytes()
    }

    /// What it gets of a message on one of its topics.
    pub fn copy_of(&self, message: &Arc<Message>, now: Timestamp) -> Option<Arc<Message>> {
        match &self.role {
            // The broker that took the SEND has filled its own queue of this name.
            Role::Named(_) if message.forwarding.is_some() => None,
            Role::Named(name) => {
                let expires = message.expires.or(self.policy.lifetime.map(|lifetime| now + lifetime));
                Some(Arc::new(Message { expires, ..message.redirected(name) }))
            }
            Role::Subscription { filter, .. } => filter.accepts(message, false, 0).then(|| message.clone()),
            Role::Browser(_) | Role::Outbox(_) => None,
        }
    }

    /// In an outbox, or a subscription to many topics, each message follows the policy of its own destination.
    pub fn redelivery_policy(&self, message: &Message, policies: &Policies) -> Cow<'_, Redelivery> {
        if self.has_many_destinations {
            Cow::Owned(policies.of(&message.destination).redelivery)
        } else {
            Cow::Borrowed(&self.policy.redelivery)
        }
    }

    pub fn add_member(&mut self, consumer: ConsumerId, subscription: &Subscription, by_name: bool) {
        // A subscription's own queue has been filtered on the way in.
        let filter = if matches!(self.role, Role::Named(_)) {
            ViewFilter::of(&subscription.filter)
        } else {
            ViewFilter::All
        };
        let view = match subscription.mode {
            Mode::Proxy => self.open_view_for_proxy(consumer, &subscription.filter),
            _ => self.views.open(filter, &self.requeued, self.stored_retries > 0),
        };
        let member = Member { consumer, view, priority: subscription.priority, by_name };
        self.members.add(member, subscription.exclusive).into_iter().for_each(|entry| self.requeue(entry));
        self.review_proxies(consumer);
        if self.members.count() == 1 {
            self.recheck_holds();
        }
        self.changed |= self.idle_since.take().is_some();
    }

    pub fn remove_member(&mut self, consumer: ConsumerId) {
        let Some((member, kept)) = self.members.remove(consumer) else { return };
        self.views.close(member.view);
        self.review_proxies(consumer);
        if self.views.get_mut(member.view).is_none_or(|view| view.users == 0) {
            self.recheck_holds();
        }
        kept.into_iter().for_each(|entry| self.requeue(entry));
        // With nobody to deliver to, the delivery mark needs no lead.
        self.changed |= self.members.count() == 0 && self.has_record;
    }

    fn recheck_holds(&mut self) {
        self.newly_holding =
            self.requeued.values().filter(|entry| entry.hold != Hold::None).map(|entry| entry.seq).collect();
    }

    /// Nobody sees the message before batch `after` is synced.
    pub fn push(&mut self, message: Arc<Message>, after: BatchNumber, context: &mut Context) {
        self.note_arrival(&message);
        if message.is_expired(context.now) && !self.is_outbox() {
            self.spend_credit(&message);
            self.counts.expired += 1;
            return self.removed.push((RemovalReason::Expired, message));
        }
        let size = message.size();
        let priority = if self.is_pass_through() { Message::DEFAULT_PRIORITY } else { message.priority };
        let index = self.lane_index(lane_of_priority(priority).start);
        let mut entry = Entry { visible_after: after, ..Entry::new(self.lanes[index].next_seq, message) };
        self.counts.held += 1;
        self.counts.held_bytes += size as u64;
        self.counts.enqueued += 1;
        self.holds_dead_letters |= entry.message.dead_letter && !self.is_outbox();
        self.expiry.note(entry.message.expires);
        let is_last_value = self.replace_last_value(&entry, context.journal);

        let lane = &self.lanes[index];
        let is_next = self.members.count() > 0 && lane.head().is_empty();
        let must_last = entry.message.is_persistent() && self.is_stored();
        // What is stored anyway needs only enough in memory for a consumer to start with.
        let is_backlog = must_last && self.members.count() == 0;
        let room = if is_backlog { context.allowance.low_water() } else { context.allowance.0 };
        let fits = !lane.is_paged() && (is_next || self.resident_bytes() + size <= room);
        if must_last || is_last_value || !fits {
            self.store(&mut entry, context.journal);
        }
        let lane = &mut self.lanes[index];
        if entry.message.group.is_some() {
            lane.groups_below = entry.seq + 1;
        }
        if fits {
            return lane.push_resident(entry);
        }
        self.views.iter_mut().for_each(|(_, view)| view.preview(lane, &entry, context.allowance.page()));
        lane.push_paged(entry);
    }

    /// Makes the lane if it is the first message of its priority.
    #[inline]
    fn lane_index(&mut self, seq: Seq) -> usize {
        self.lanes
            .iter()
            .position(|lane| lane.seqs().contains(&seq))
            .unwrap_or_else(|| self.add_lane(lane_of(seq).start))
    }

    #[cold]
    fn add_lane(&mut self, start: Seq) -> usize {
        let index = self.lanes.partition_point(|lane| lane.seqs().start < start);
        self.lanes.reserve_exact(1);
        self.lanes.insert(index, Lane::new(start));
        index
    }

    fn lane(&mut self, seq: Seq) -> &mut Lane {
        let index = self.lane_index(seq);
        &mut self.lanes[index]
    }

    pub fn set_hold(&mut self, entry: &mut Entry, hold: Hold) {
        self.has_new_offers |= entry.hold == Hold::Order && hold != Hold::Order;
        if let Some(next) = self.groups.set_hold(entry, hold) {
            self.requeue(next);
        }
    }

    fn requeue(&mut self, entry: Entry) {
        for (_, view) in self.views.iter_mut().filter(|(_, view)| view.filter.admits_entry(&entry)) {
            view.requeued.insert(entry.seq);
        }
        self.expiry.note(entry.message.expires);
        self.newly_holding.extend((entry.hold != Hold::None).then_some(entry.seq));
        self.requeued_bytes += entry.message.size();
        self.requeued.insert(entry.seq, entry);
        self.has_new_offers = true;
    }

    /// Puts a message that was out ahead of the lanes, in its old order.
    pub fn give_back(&mut self, mut entry: Entry, context: &mut Context) {
        let size = entry.message.size();
        // On a full disk it stays in the memory that it has had while it was out. So does an
        // outbox's, since an export puts retries first, and the neighbour relies on the order.
        let may_page = context.journal.fits_on_disk(size) && !self.is_outbox();
        if self.requeued_bytes + size > context.allowance.or_reserve() && may_page {
            // A retry that is due has the same place in the order, and can be paged.
            return self.retry_at(Timestamp::ZERO, entry, context);
        }
        self.recall(&mut entry);
        self.lane(entry.seq).mark.note_returned(entry.seq);
        self.requeue(Entry { redelivered: true, ..entry });
    }

    pub fn retry_at(&mut self, due: Timestamp, mut entry: Entry, context: &mut Context) {
        self.recall(&mut entry);
        self.unstore(entry.seq, entry.location, entry.message.size(), context.journal);
        self.note_last_value_retried(&entry, context.journal);
        self.expiry.note(entry.message.expires);
        let Entry { seq, message, attempts, hold, .. } = entry;
        let retry = Retry { key: RetryKey { due, seq }, message, attempts, holds_group: hold == Hold::Order };
        self.stored_retries += 1;
        self.stored_bytes += retry.message.size() as u64;
        self.changed = true;
        self.put_retry(retry, context);
    }

    /// Gives a stored retry another due time, unless it has been taken.
    pub fn move_retry(&mut self, retry: Retry, due: Timestamp, context: &mut Context) {
        if !self.retries_out.contains(&retry.key) {
            self.views.iter_mut().for_each(|(_, view)| _ = view.retries.remove(retry.key));
            context.journal.write(Change::DeleteRetry(self.id, retry.key));
            self.put_retry(Retry { key: RetryKey { due, ..retry.key }, ..retry }, context);
        }
    }

    fn put_retry(&mut self, retry: Retry, context: &mut Context) {
        for (_, view) in self.views.iter_mut().filter(|(_, view)| view.filter.admits_retry(&retry)) {
            view.retries.insert(retry.key, retry.clone(), context.allowance.0);
        }
        context.journal.write(Change::PutRetry(self.id, retry));
    }

    pub fn remove(&mut self, mut entry: Entry, journal: &mut Journal) -> Arc<Message> {
        self.recall(&mut entry);
        self.set_hold(&mut entry, Hold::None);
        self.forget_last_value(&entry, journal);
        self.spend_credit(&entry.message);
        self.forget(entry.seq, entry.location, entry.message.size(), journal);
        entry.message
    }

    pub fn remove_as(&mut self, reason: RemovalReason, entry: Entry, journal: &mut Journal) {
        self.counts.acknowledged += u64::from(matches!(reason, RemovalReason::Departed(_)));
        self.counts.expired += u64::from(matches!(reason, RemovalReason::Expired));
        let message = self.remove(entry, journal);
        self.removed.push((reason, message));
    }

    fn forget(&mut self, seq: Seq, location: Option<Location>, size: usize, journal: &mut Journal) {
        self.unstore(seq, location, size, journal);
        self.forget_suspect(seq);
        self.counts.held -= 1;
        self.counts.held_bytes -= size as u64;
        self.holds_dead_letters &= self.counts.held > 0;
    }

    /// The message is no longer with a consumer, if it was.
    fn recall(&mut self, entry: &mut Entry) {
        if std::mem::take(&mut entry.is_out) {
            self.counts.out -= 1;
            self.counts.out_bytes -= entry.message.size() as u64;
            self.members.note_back(entry);
            self.release_holder(entry.seq);
        }
    }

    fn store(&mut self, entry: &mut Entry, journal: &mut Journal) -> Location {
        self.lane(entry.seq).stored += 1;
        self.stored_bytes += entry.message.size() as u64;
        self.changed = true;
        journal.write(Change::PutMessage(self.id, entry.seq, entry.message.clone()));
        *entry.location.insert(Location::Backlog(entry.seq))
    }

    fn unstore(&mut self, seq: Seq, location: Option<Location>, size: usize, journal: &mut Journal) {
        self.lane(seq).mark.forget(seq);
        match location {
            None => return,
            Some(Location::Backlog(_)) => {
                self.lane(seq).note_deleted(seq, journal);
                journal.write(Change::DeleteMessage(self.id, seq));
            }
            Some(Location::Retry(key)) => {
                self.stored_retries -= 1;
                self.retries_out.remove(&key);
                journal.write(Change::DeleteRetry(self.id, key));
            }
        }
        self.stored_bytes -= size as u64;
        self.changed = true;
    }

    /// Asks for a last record, if that can say more exactly what has been delivered.
    pub fn prepare_for_shutdown(&mut self) {
        self.changed |= self.has_record && self.lanes.iter().any(|lane| lane.mark.has_moved());
    }

    /// The last change of a batch that has changed the queue.
    pub fn write_record(&mut self, is_last: bool, journal: &mut Journal) {
        let outlook = match self.members.count() {
            0 if is_last => Outlook::Shutdown,
            0 => Outlook::NoConsumer,
            _ => Outlook::Deliveries,
        };
        let record = QueueRecord {
            id: self.id,
            role: self.is_stored().then(|| self.role.clone()),
            lanes: self.lanes.iter_mut().map(|lane| lane.record(outlook)).collect(),
            retries: self.stored_retries,
            bytes: self.stored_bytes,
            may_expire: self.expiry.is_possible,
            idle_since: self.idle_since,
            holds_dead_letters: self.holds_dead_letters,
        };
        let needs_record = self.is_pinned || self.stored() > 0;
        if needs_record {
            journal.write(Change::PutQueue(Box::new(record)));
        } else if self.has_record {
            journal.write(Change::DeleteQueue(self.id));
        }
        (self.has_record, self.changed) = (needs_record, false);
    }

    pub fn confirm_record(&mut self, journal: &Journal) {
        self.lanes.iter_mut().for_each(|lane| lane.confirm_record(journal));
    }

    /// Ends the queue, with all that it holds.
    pub fn discard(self, journal: &mut Journal) {
        if self.has_record || self.stored() > 0 {
            journal.write(Change::DiscardQueue(self.id));
        }
    }
}
