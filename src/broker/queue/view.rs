//! Views: the part of a queue that one filter selects. Consumers with equal filters share a view.
//!
//! A view examines each message once, and keeps only its next few matches. A selector therefore finds a match
//! at any depth, holds up no other consumer, and takes no memory for the messages that it skips.
//!
//! A *sweep* is a view that makes one pass over the waiting messages, to remove those that have expired or
//! that an operator has selected. A *run* is one round in which the queue offers messages to its consumers.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::lane::Lane;
use super::requeued::Requeued;
use crate::broker::entry::Entry;
use crate::broker::timeline::Timeline;
use crate::model::{ConnectionId, Filter, Message, MessageFilter, Retry, Seq, Timestamp};

pub type ViewId = u64;

/// The view of all messages. It reads by filling the lanes' heads, and needs no copies of its own.
pub const WHOLE: ViewId = 0;

/// Which messages a view selects.
#[derive(PartialEq)]
pub enum ViewFilter {
    All,
    Matching(Filter),
    /// What a proxy for another broker may take: the messages that match its filter, except those that have
    /// come from another broker and match one of the listed filters of local consumers.
    Proxy(Filter, Arc<[Filter]>),
    /// What the operator on this connection selects, among the positions that were in use when the request
    /// came.
    Selected(ConnectionId, MessageFilter, Vec<Range<Seq>>),
    /// The messages that have expired at `by`. As it examines the others, it records their earliest expiry in
    /// `next`.
    Expired {
        by: Timestamp,
        next: Cell<Option<Timestamp>>,
    },
}

impl ViewFilter {
    pub fn of(filter: &Filter) -> Self {
        if *filter == Filter::default() { Self::All } else { Self::Matching(filter.clone()) }
    }

    /// The consumer's filter that [`Self::of`] made this from. `None` for the other kinds of view.
    pub fn filter(&self) -> Option<Filter> {
        match self {
            Self::All => Some(Filter::default()),
            Self::Matching(filter) => Some(filter.clone()),
            _ => None,
        }
    }

    fn admits(&self, seq: Seq, message: &Message, redelivered: bool, failures: u32) -> bool {
        match self {
            Self::All => true,
            Self::Matching(filter) => filter.accepts(message, redelivered, failures),
            Self::Proxy(filter, local) => {
                let accepts = |filter: &Filter| filter.accepts(message, redelivered, failures);
                accepts(filter) && (message.forwarding.is_none() || !local.iter().any(accepts))
            }
            Self::Selected(_, selection, held) => {
                held.iter().any(|seqs| seqs.contains(&seq))
                    && selection.includes(seq, message, redelivered, failures)
            }
            Self::Expired { by, next } => {
                next.set(next.get().into_iter().chain(message.expires.filter(|expires| expires > by)).min());
                message.is_expired(*by)
            }
        }
    }

    pub fn admits_entry(&self, entry: &Entry) -> bool {
        self.admits(entry.seq, &entry.message, entry.redelivered, entry.attempts.failures)
    }

    pub fn admits_retry(&self, retry: &Retry) -> bool {
        self.admits(retry.key.seq, &retry.message, true, retry.attempts.failures)
    }
}

/// A filter, and how far it has searched each part of the queue.
pub struct View {
    pub filter: ViewFilter,
    /// How many consumers and sweeps use the view.
    pub users: usize,
    /// Whether a consumer has found nothing in it in this run, and has to be woken when a retry falls due.
    pub is_awaited: bool,
    /// Whether, in the queue's last run, a consumer had to wait for the store to find its next message.
    pub is_reading: bool,
    /// The queue's requeued messages that the filter selects.
    pub requeued: BTreeSet<Seq>,
    pub retries: Timeline<Retry>,
    cursors: Vec<Cursor>,
    /// For a sweep, the parts of the lanes that it covers. They are fixed, so that arrivals cannot keep it
    /// from ending.
    bounds: Option<Vec<Range<Seq>>>,
    /// How far it has searched the parked messages, which wait because their message group is busy.
    pub parked_from: Seq,
}

/// How far a view has come in one lane.
struct Cursor {
    /// Each match below this has been taken, or is in `found`.
    next: Seq,
    /// Copies of paged messages, which still wait in the lane.
    found: VecDeque<Entry>,
    found_bytes: usize,
    /// The size of the read under way, and the lane's end when it began.
    loading: Option<(usize, Seq)>,
}

/// The result of looking for a view's next message in one lane.
pub enum Finding<'a> {
    Nothing,
    /// The next match, if there is one, has yet to be read.
    Unread,
    Next(&'a Entry),
}

impl View {
    pub fn new(filter: ViewFilter, requeued: &Requeued, has_stored_retries: bool) -> Self {
        let requeued =
            requeued.iter().filter(|entry| filter.admits_entry(entry)).map(|entry| entry.seq).collect();
        Self {
            filter,
            users: 0,
            is_awaited: false,
            is_reading: false,
            requeued,
            retries: Timeline::new(has_stored_retries),
            cursors: Vec::new(),
            bounds: None,
            parked_from: 0,
        }
    }

    /// How many bytes of messages it has in memory, or is reading from the store.
    pub fn bytes(&self) -> usize {
        let cursors = self
            .cursors
            .iter()
            .map(|cursor| cursor.found_bytes + cursor.loading.map_or(0, |(bytes, _)| bytes));
        self.retries.bytes() + cursors.sum::<usize>()
    }

    /// Makes the view a sweep of what the lanes hold now. With `positions`, it covers only the range from the
    /// first to the last of them in each lane.
    pub fn bound(&mut self, lanes: &[Lane], positions: Option<Vec<Seq>>) {
        let part = |lane: &Lane| {
            let used = lane.seqs().start..lane.next_seq;
            let Some(positions) = &positions else { return Some(used) };
            let within = positions.iter().filter(|seq| used.contains(seq));
            Some(*within.clone().min()?..within.max()? + 1)
        };
        self.bounds = Some(lanes.iter().filter_map(part).collect());
    }

    pub fn is_sweep(&self) -> bool {
        self.bounds.is_some()
    }

    /// The positions of the lane that the view covers.
    fn part_of(&self, lane: &Lane) -> Range<Seq> {
        let seqs = lane.seqs();
        let Some(bounds) = &self.bounds else { return seqs.start..lane.next_seq };
        bounds.iter().find(|part| seqs.contains(&part.start)).cloned().unwrap_or(seqs.start..seqs.start)
    }

    fn cursor(&mut self, lane: &Lane) -> (&mut Cursor, &ViewFilter) {
        let seqs = lane.seqs();
        let index = self.cursors.iter().position(|cursor| seqs.contains(&cursor.next)).unwrap_or_else(|| {
            self.cursors.reserve_exact(1);
            self.cursors.push(Cursor {
                next: self.part_of(lane).start,
                found: VecDeque::new(),
                found_bytes: 0,
                loading: None,
            });
            self.cursors.len() - 1
        });
        (&mut self.cursors[index], &self.filter)
    }

    /// Finds the view's next message in a lane, without taking it.
    pub fn find<'a>(&'a mut self, lane: &'a Lane) -> Finding<'a> {
        let end = self.part_of(lane).end;
        let (cursor, filter) = self.cursor(lane);
        if let Some(first) = cursor.found.front().filter(|first| first.seq < lane.head_end()) {
            // The head has caught up with the copies, and others may have taken from it.
            (cursor.next, cursor.found_bytes) = (first.seq, 0);
            cursor.found.clear();
        }
        if cursor.next < lane.head_end().min(end) {
            let next =
                lane.head().range(lane.position(cursor.next)..).find(|entry| filter.admits_entry(entry));
            cursor.next = next.map_or(lane.head_end(), |entry| entry.seq);
            if let Some(entry) = next.filter(|entry| entry.seq < end) {
                return Finding::Next(entry);
            }
        }
        match cursor.found.front() {
            Some(entry) if entry.seq < end => Finding::Next(entry),
            None if cursor.next < end => Finding::Unread,
            _ => Finding::Nothing,
        }
    }

    /// Removes and returns the view's copy of a paged message, if it has one.
    pub fn take_copy(&mut self, lane: &Lane, seq: Seq) -> Option<Entry> {
        let (cursor, _) = self.cursor(lane);
        let copy = cursor.found.remove(cursor.found.binary_search_by_key(&seq, |entry| entry.seq).ok()?)?;
        cursor.found_bytes -= copy.message.size();
        Some(copy)
    }

    /// Examines a new message that is being paged out, so that a view which is up to date need not read it
    /// back. It does nothing once the view's copies from this lane take `room` bytes.
    pub fn preview(&mut self, lane: &Lane, entry: &Entry, room: usize) {
        let (cursor, filter) = self.cursor(lane);
        if *filter != ViewFilter::All && cursor.next == entry.seq && cursor.found_bytes < room {
            cursor.pass(entry.clone(), filter);
        }
    }

    /// Starts a read of `bytes` from the lane if the view needs one, and returns the position to read from.
    pub fn start_loading(&mut self, lane: &Lane, bytes: usize) -> Option<Seq> {
        let end = self.part_of(lane).end;
        let (cursor, _) = self.cursor(lane);
        let is_past_head = (lane.head_end()..end).contains(&cursor.next);
        (is_past_head && cursor.loading.is_none() && cursor.found_bytes < bytes).then(|| {
            cursor.loading = Some((bytes, lane.next_seq));
            cursor.next
        })
    }

    /// Takes the page that [`Self::start_loading`] asked for, and keeps copies of its matches.
    pub fn load(&mut self, lane: &Lane, from: Seq, page: Vec<(Seq, Arc<Message>)>) {
        let (cursor, filter) = self.cursor(lane);
        // If the cursor or the head has moved during the read, the page no longer continues from it, and is
        // dropped.
        let Some((_, end)) = cursor.loading.take().filter(|_| cursor.next == from && from >= lane.head_end())
        else {
            return;
        };
        let end = page.last().map_or(end, |(seq, _)| seq + 1);
        page.into_iter()
            .filter(|(seq, _)| lane.is_still_paged(*seq))
            .for_each(|stored| cursor.pass(lane.entry(stored), filter));
        cursor.next = end;
    }
}

impl Cursor {
    /// Moves past a message, and keeps it if it matches.
    fn pass(&mut self, entry: Entry, filter: &ViewFilter) {
        self.next = entry.seq + 1;
        if filter.admits_entry(&entry) {
            self.found_bytes += entry.message.size();
            self.found.push_back(entry);
        }
    }
}

/// The views of one queue. The [`WHOLE`] view always exists, and each other one while it has a user.
pub struct Views {
    whole: View,
    others: BTreeMap<ViewId, Box<View>>,
    last_id: ViewId,
}

impl Views {
    pub fn new(has_stored_retries: bool) -> Self {
        Self {
            whole: View::new(ViewFilter::All, &Requeued::default(), has_stored_retries),
            others: BTreeMap::new(),
            last_id: WHOLE,
        }
    }

    pub fn first_retry(&self) -> Option<&Retry> {
        self.whole.retries.first()
    }

    /// Whether no consumer uses the view of all messages.
    pub fn are_all_selective(&self) -> bool {
        self.whole.users == 0
    }

    pub fn is_only_whole(&self) -> bool {
        self.others.is_empty()
    }

    /// Adds a user to the view with this filter, which is created if there is none yet.
    pub fn open(&mut self, filter: ViewFilter, requeued: &Requeued, has_stored_retries: bool) -> ViewId {
        if let Some((id, view)) = self.iter_mut().find(|(_, view)| view.filter == filter) {
            view.users += 1;
            return id;
        }
        self.last_id += 1;
        self.others.insert(
            self.last_id,
            Box::new(View { users: 1, ..View::new(filter, requeued, has_stored_retries) }),
        );
        self.last_id
    }

    /// Removes a user from a view. If that was the last, the view is removed and returned, unless it is
    /// [`WHOLE`].
    pub fn close(&mut self, id: ViewId) -> Option<Box<View>> {
        let view = self.get_mut(id)?;
        view.users -= 1;
        if view.users == 0 { self.others.remove(&id) } else { None }
    }

    pub fn get(&self, id: ViewId) -> Option<&View> {
        if id == WHOLE { Some(&self.whole) } else { self.others.get(&id).map(|view| &**view) }
    }

    pub fn get_mut(&mut self, id: ViewId) -> Option<&mut View> {
        if id == WHOLE { Some(&mut self.whole) } else { self.others.get_mut(&id).map(|view| &mut **view) }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (ViewId, &mut View)> {
        std::iter::once((WHOLE, &mut self.whole))
            .chain(self.others.iter_mut().map(|(&id, view)| (id, &mut **view)))
    }

    pub fn bytes(&self) -> usize {
        // The whole view keeps no copies, so its cursors are skipped: this is called for every message.
        let others =
            if self.is_only_whole() { 0 } else { self.others.values().map(|view| view.bytes()).sum() };
        self.whole.retries.bytes() + others
    }
}
