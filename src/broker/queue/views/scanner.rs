//! Searches one lane for all of a queue's selective views.
//!
//! Each message that a scan passes is looked up in the index of views, whether it is new, in the head or in a
//! page. So a page is read and examined once for all the views that have come as far as that page.

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::Arc;

use super::matches::Matches;
use super::scans::Scans;
use super::set::ViewSet;
use super::{Finding, ViewId};
use crate::broker::entry::Entry;
use crate::broker::memory::{Allowance, PageSize};
use crate::broker::queue::lane::Lane;
use crate::broker::work::Work;
use crate::model::{Message, Seq};

/// How many messages of the head a scan passes before it checks whether a view still waits for it. This many
/// are passed even when the turn's work is spent, if they are the last.
const HEAD_PIECE: usize = 32;

#[derive(Default)]
pub struct Scanner {
    scans: Scans,
    matches: Matches,
    /// The reads that are under way.
    reads: Vec<PageRead>,
    page_size: PageSize,
    /// Where the last read for a scan that was not the hindmost began.
    last_rotated: Seq,
}

struct PageRead {
    from: Seq,
    bytes: usize,
    /// The lane's end when the read began. `None` if the page will be of no use.
    end: Option<Seq>,
}

/// What a scanner needs in order to examine messages.
pub struct Search<'a> {
    pub views: &'a mut ViewSet,
    pub allowance: Allowance,
    pub work: &'a mut Work,
}

impl Scanner {
    /// How many bytes of messages it has in memory, or is reading from the store.
    pub fn bytes(&self) -> usize {
        self.matches.bytes() + self.reads.iter().map(|read| read.bytes).sum::<usize>()
    }

    /// Adds a view that has no match below `position`.
    pub fn add(&mut self, view: ViewId, position: Seq) {
        self.scans.place(view, position);
    }

    /// Removes a view, and returns the position below which it has no match.
    pub fn remove(&mut self, view: ViewId) -> Option<Seq> {
        let position = self.matches.cut(view, 0).or(self.scans.position(view));
        self.scans.remove(view);
        position
    }

    /// Finds a view's next message below `end`, without taking it.
    pub fn find<'a>(
        &'a mut self,
        view: ViewId,
        lane: &'a Lane,
        end: Seq,
        search: &mut Search,
    ) -> Finding<'a> {
        loop {
            let position = self.scans.position(view).unwrap_or(end);
            if let Some(seq) = self.matches.first(view, lane) {
                // Read the next page while these matches are delivered.
                let is_paged = (lane.head_end()..end).contains(&position);
                let runs_low = self.matches.bytes() < self.page_size.low_water(search.allowance) / 2;
                self.scans.set_waiting(view, is_paged && runs_low);
                let entry = lane.in_head(seq).or_else(|| self.matches.copy(seq));
                return entry.filter(|_| seq < end).map_or(Finding::Nothing, Finding::Next);
            }
            if position >= end {
                self.scans.set_waiting(view, false);
                return Finding::Nothing;
            }
            if !self.pass_head(position, lane, search) {
                self.scans.set_waiting(view, true);
                return Finding::Unread;
            }
        }
    }

    /// Moves the scans in which a view waits through the head. Returns false if some have to go on in a
    /// later turn.
    pub fn catch_up(&mut self, lane: &Lane, search: &mut Search) -> bool {
        loop {
            let Some(position) = self.scans.awaited(0..lane.head_end()).next() else { return true };
            if !self.pass_head(position, lane, search) {
                return false;
            }
        }
    }

    /// Passes a piece of the head that begins at `from`. Returns false if that is beyond the head, or has to
    /// wait for a later turn.
    fn pass_head(&mut self, from: Seq, lane: &Lane, search: &mut Search) -> bool {
        let first = lane.position(from);
        let beyond = lane.head().get(first + HEAD_PIECE).map(|entry| entry.seq);
        if from >= lane.head_end() || beyond.is_some() && !search.work.may_evaluate() {
            return false;
        }
        let piece = lane.head().range(first..).take(HEAD_PIECE);
        self.pass(from..beyond.unwrap_or(lane.head_end()), piece, false, lane, search);
        true
    }

    /// Examines a message that is about to be added to the lane, for the views that have seen all before it.
    pub fn preview(&mut self, entry: &Entry, is_paged: bool, lane: &Lane, search: &mut Search) {
        self.pass(entry.seq..entry.seq + 1, std::iter::once(entry), is_paged, lane, search);
    }

    /// Examines `entries`, which are all that wait within `range`, for the views at those positions, and
    /// moves the views on. It stops early after a costly message, and returns how far it has come.
    fn pass(
        &mut self,
        mut range: Range<Seq>,
        entries: impl Iterator<Item = impl Borrow<Entry>>,
        is_paged: bool,
        lane: &Lane,
        Search { views, allowance, work }: &mut Search,
    ) -> Seq {
        let few = self.scans.few_within(range.clone());
        if few.as_ref().is_some_and(Vec::is_empty) {
            return range.end;
        }
        let (mut full, mut evaluations) = (Vec::new(), 0);
        for entry in entries {
            let entry = entry.borrow();
            if evaluations > HEAD_PIECE * HEAD_PIECE && !work.may_evaluate() {
                range.end = entry.seq;
                break;
            }
            let is_passing =
                |id| self.scans.position(id).is_some_and(|at| (range.start..=entry.seq).contains(&at));
            let (selecting, tested) = views.selecting(entry.into(), few.as_deref(), is_passing);
            work.spend_evaluations(tested);
            evaluations += tested;
            for view in selecting {
                if self.matches.has_room(view, allowance.0) {
                    self.matches.push(view, entry, is_paged);
                    self.scans.set_waiting(view, false);
                } else {
                    self.scans.remove(view);
                    full.push((view, entry.seq));
                }
                views.wake(view);
            }
        }
        self.scans.advance(range.clone());
        full.into_iter().for_each(|(view, position)| self.scans.place(view, position));
        if range.end >= lane.next_seq {
            self.scans.take_waiting(range.end).into_iter().for_each(|view| views.wake(view));
        }
        // The sender of a new message pays for it, so that it is slowed if there are many views to test.
        if range.end > lane.next_seq {
            work.spend(evaluations);
        }
        range.end
    }

    /// Whether a view waits for a page, and no read is under way.
    pub fn needs_read(&self, lane: &Lane) -> bool {
        self.reads.is_empty() && self.scans.awaited(lane.head_end()..lane.next_seq).next().is_some()
    }

    /// Starts up to two reads, and returns the position and the size of each.
    ///
    /// One is for the hindmost scan, which thereby catches up with the others and merges with them. The other is
    /// for each of the rest in turn, so that new views cannot keep them waiting.
    pub fn start_loading(&mut self, lane: &Lane, allowance: Allowance) -> impl Iterator<Item = (Seq, usize)> {
        let hindmost = self.scans.awaited(lane.head_end()..lane.next_seq).next();
        let last_below = |end| self.scans.awaited(hindmost? + 1..end).next_back();
        let rotated = last_below(self.last_rotated).or_else(|| last_below(lane.next_seq));
        self.last_rotated = rotated.unwrap_or_default();
        let (bytes, end) = (self.page_size.next(allowance), Some(lane.next_seq));
        self.reads.extend(hindmost.into_iter().chain(rotated).map(|from| PageRead { from, bytes, end }));
        self.reads.iter().map(|read| (read.from, read.bytes))
    }

    /// Examines a page that [`Self::start_loading`] asked for, and keeps copies of its matches.
    pub fn load(&mut self, from: Seq, page: Vec<(Seq, Arc<Message>)>, lane: &Lane, search: &mut Search) {
        let read = self.reads.iter().position(|read| read.from == from).map(|index| self.reads.remove(index));
        let Some(end) = read.and_then(|read| read.end) else { return };
        let range = from.max(lane.head_end())..page.last().map_or(end, |(seq, _)| seq + 1);
        if range.is_empty() {
            return;
        }
        let entries = page.into_iter().filter(|(seq, _)| lane.is_still_paged(*seq)).map(|it| lane.entry(it));
        if self.pass(range.clone(), entries, true, lane, search) < range.end {
            // The rest of the page has to be read again, so read less at a time.
            self.page_size = PageSize::default();
        }
    }

    /// Call it when the lane has loaded a page into its head.
    pub fn head_loaded(&mut self, lane: &Lane) {
        self.matches.drop_copies_in_head(lane);
    }

    /// Removes and returns the copy of a paged message, if there is one.
    pub fn take_copy(&mut self, seq: Seq) -> Option<Entry> {
        self.matches.take_copy(seq)
    }

    /// Drops matches until the rest fit in `room`, beginning with the views that have held theirs longest.
    /// Each view keeps its first.
    pub fn trim(&mut self, room: usize) {
        while self.matches.bytes() > room
            && let Some(view) = self.matches.oldest_long_list()
        {
            self.cut(view, 1);
        }
    }

    /// Drops the matches of all views, which find them again when they need them. Call it before the lane's
    /// head is paged out. A view that `is_stuck` keeps its first match, and the highest of those is returned.
    pub fn page_out(&mut self, lane: &Lane, is_stuck: impl Fn(ViewId) -> bool) -> Option<Seq> {
        let mut highest = None;
        for view in Vec::from_iter(self.matches.views()) {
            let kept = self.matches.first(view, lane).filter(|_| is_stuck(view));
            highest = highest.max(kept);
            self.cut(view, usize::from(kept.is_some()));
        }
        self.page_size = PageSize::default();
        highest
    }

    /// Ignores the pages that are being read. Call it when messages that they may lack have been paged out.
    pub fn cancel_reads(&mut self) {
        self.reads.iter_mut().for_each(|read| read.end = None);
    }

    fn cut(&mut self, view: ViewId, kept: usize) {
        if let Some(position) = self.matches.cut(view, kept) {
            self.scans.place(view, position);
        }
    }
}
