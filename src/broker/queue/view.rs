//! A queue as those who want the same messages see it.
//!
//! A view passes each message once, and keeps only its next few matches. So a selector finds a
//! match at any depth, holds nobody else up, and takes no memory for what it passes.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::lane::Lane;
use crate::broker::entry::Entry;
use crate::broker::timeline::Timeline;
use crate::model::{ConnectionId, Filter, Message, MessageFilter, Retry, Seq, Timestamp};

pub type ViewId = u64;

/// The view of all messages. It reads by filling the lanes' heads, and needs no copies of its own.
pub const WHOLE: ViewId = 0;

#[derive(PartialEq)]
pub enum ViewFilter {
    All,
    Matching(Filter),
    /// For another broker, unless it has come from one and a filter of this broker's consumers matches.
    Leaving(Filter, Arc<[Filter]>),
    /// For an operator's connection, of what the queue held when the order came.
    Chosen(ConnectionId, MessageFilter, Vec<Range<Seq>>),
    /// Notes the first expiry that is still to come as it goes.
    Expired {
        by: Timestamp,
        next: Cell<Option<Timestamp>>,
    },
}

impl ViewFilter {
    pub fn of(filter: &Filter) -> Self {
        if *filter == Filter::default() { Self::All } else { Self::Matching(filter.clone()) }
    }

    /// Undoes [`Self::of`].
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
            Self::Leaving(filter, local) => {
                let accepts = |filter: &Filter| filter.accepts(message, redelivered, failures);
                accepts(filter) && (message.forwarding.is_none() || !local.iter().any(accepts))
            }
            Self::Chosen(_, selection, held) => {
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

pub struct View {
    pub filter: ViewFilter,
    pub users: usize,
    /// A consumer has found nothing in it, and wants to be woken when a retry falls due.
    pub is_awaited: bool,
    /// In the queue's last run, a consumer has had to wait for the store to find its next message.
    pub is_reading: bool,
    /// Its part of the queue's front.
    pub requeued: BTreeSet<Seq>,
    pub retries: Timeline<Retry>,
    cursors: Vec<Cursor>,
    /// For a sweep, which has to come to an end: the parts of the lanes that it covers.
    bounds: Option<Vec<Range<Seq>>>,
    /// How far it has searched the parked messages.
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

pub enum Finding<'a> {
    Nothing,
    /// The next match, if there is one, has yet to be read.
    Unread,
    Next(&'a Entry),
}

impl View {
    pub fn new(filter: ViewFilter, requeued: &BTreeMap<Seq, Entry>, has_stored_retries: bool) -> Self {
        let requeued =
            requeued.values().filter(|entry| filter.admits_entry(entry)).map(|entry| entry.seq).collect();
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

    pub fn bytes(&self) -> usize {
        let cursors = self
            .cursors
            .iter()
            .map(|cursor| cursor.found_bytes + cursor.loading.map_or(0, |(bytes, _)| bytes));
        self.retries.bytes() + cursors.sum::<usize>()
    }

    /// Makes it a sweep of what the lanes hold now, or only of the stretches that hold `positions`.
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

    /// Gives up its copy of a paged message.
    pub fn take_copy(&mut self, lane: &Lane, seq: Seq) -> Option<Entry> {
        let (cursor, _) = self.cursor(lane);
        let copy = cursor.found.remove(cursor.found.binary_search_by_key(&seq, |entry| entry.seq).ok()?)?;
        cursor.found_bytes -= copy.message.size();
        Some(copy)
    }

    /// Looks at a message on its way to the store, which saves a view that is up to date a read.
    pub fn preview(&mut self, lane: &Lane, entry: &Entry, room: usize) {
        let (cursor, filter) = self.cursor(lane);
        if *filter != ViewFilter::All && cursor.next == entry.seq && cursor.found_bytes < room {
            cursor.pass(entry.clone(), filter);
        }
    }

    /// Where in the lane to read a page of `bytes` from, if it is time to.
    pub fn start_loading(&mut self, lane: &Lane, bytes: usize) -> Option<Seq> {
        let end = self.part_of(lane).end;
        let (cursor, _) = self.cursor(lane);
        let is_past_head = (lane.head_end()..end).contains(&cursor.next);
        (is_past_head && cursor.loading.is_none() && cursor.found_bytes < bytes).then(|| {
            cursor.loading = Some((bytes, lane.next_seq));
            cursor.next
        })
    }

    pub fn load(&mut self, lane: &Lane, from: Seq, page: Vec<(Seq, Arc<Message>)>) {
        let (cursor, filter) = self.cursor(lane);
        // If the cursor or the head has moved meanwhile, the page does not join on.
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
    fn pass(&mut self, entry: Entry, filter: &ViewFilter) {
        self.next = entry.seq + 1;
        if filter.admits_entry(&entry) {
            self.found_bytes += entry.message.size();
            self.found.push_back(entry);
        }
    }
}

pub struct Views {
    whole: View,
    others: BTreeMap<ViewId, Box<View>>,
    last_id: ViewId,
}

impl Views {
    pub fn new(has_stored_retries: bool) -> Self {
        Self {
            whole: View::new(ViewFilter::All, &BTreeMap::new(), has_stored_retries),
            others: BTreeMap::new(),
            last_id: WHOLE,
        }
    }

    pub fn first_retry(&self) -> Option<&Retry> {
        self.whole.retries.first()
    }

    pub fn are_all_selective(&self) -> bool {
        self.whole.users == 0
    }

    pub fn is_only_whole(&self) -> bool {
        self.others.is_empty()
    }

    /// Consumers with equal filters share a view.
    pub fn open(
        &mut self,
        filter: ViewFilter,
        requeued: &BTreeMap<Seq, Entry>,
        has_stored_retries: bool,
    ) -> ViewId {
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

    /// Returns the view if that was its last user.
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
        // The whole view keeps no copies, and this is asked for each message.
        let others =
            if self.is_only_whole() { 0 } else { self.others.values().map(|view| view.bytes()).sum() };
        self.whole.retries.bytes() + others
    }
}
