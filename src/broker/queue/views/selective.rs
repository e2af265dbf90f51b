//! All the views of a queue that select only some messages.
//!
//! Only a new lane visits every view. A message is taken to the views that the index names for it, and a view
//! that has nothing sleeps until one of the things that it waits for has happened.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::filter::{Subject, ViewFilter};
use super::retries::ViewRetries;
use super::scanner::{Scanner, Search};
use super::set::{FEW_VIEWS, View, ViewSet};
use super::{Finding, Obstacle, ViewId};
use crate::broker::context::Context;
use crate::broker::entry::Entry;
use crate::broker::memory::Allowance;
use crate::broker::queue::lane::Lane;
use crate::broker::queue::requeued::Requeued;
use crate::broker::timeline::Timeline;
use crate::broker::work::Work;
use crate::model::{Message, QueueId, Read, Reader, Retry, RetryKey, Seq, Span, Timestamp, lane_of};

/// This many requeued messages and retries are shown to a new view even when the turn's work is spent.
const FEW_MESSAGES: usize = 32;

pub struct Selective {
    /// The id under which its pages are read.
    reader: ViewId,
    views: ViewSet,
    scanners: Scanners,
    retries: ViewRetries,
    /// The views that have yet to be shown the requeued messages and the retries.
    new: BTreeSet<ViewId>,
    /// For each sweep, the parts of the lanes that it covers. They are fixed, so that arrivals cannot keep it
    /// from ending.
    bounds: BTreeMap<ViewId, Vec<Range<Seq>>>,
    /// The views whose next message waits for a sync.
    awaiting_sync: BTreeSet<ViewId>,
    /// The views whose next message waits for a message group.
    awaiting_group: BTreeSet<ViewId>,
    /// How many views have been visited for requeued messages and retries since [`Self::take_cost`].
    cost: usize,
}

/// A scanner for each lane, with the lane's first position.
struct Scanners(Vec<(Seq, Scanner)>);

impl Scanners {
    /// The scanner of the lane that begins at `start`, which is created if there is none yet.
    fn of(&mut self, start: Seq) -> &mut Scanner {
        let index = self.0.iter().position(|(first, _)| *first == start).unwrap_or_else(|| {
            self.0.reserve_exact(1);
            self.0.push((start, Scanner::default()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }
}

impl Selective {
    pub fn new(reader: ViewId, lanes: &[Lane]) -> Self {
        Self {
            reader,
            views: ViewSet::default(),
            scanners: Scanners(lanes.iter().map(|lane| (lane.seqs().start, Scanner::default())).collect()),
            retries: ViewRetries::default(),
            new: BTreeSet::new(),
            bounds: BTreeMap::new(),
            awaiting_sync: BTreeSet::new(),
            awaiting_group: BTreeSet::new(),
            cost: 0,
        }
    }

    pub fn reader(&self) -> ViewId {
        self.reader
    }

    pub fn views(&self) -> &ViewSet {
        &self.views
    }

    pub fn view_mut(&mut self, id: ViewId) -> Option<&mut View> {
        self.views.get_mut(id)
    }

    pub fn retries_of(&self, id: ViewId) -> Option<&Timeline<Retry>> {
        self.retries.of(id)
    }

    /// How many bytes of messages the views have in memory, or are reading from the store.
    pub fn bytes(&self) -> usize {
        self.retries.bytes() + self.scanners.0.iter().map(|(_, scanner)| scanner.bytes()).sum::<usize>()
    }

    /// Adds a view. In a lane that has one of the `starts`, it searches from there.
    pub fn insert(&mut self, id: ViewId, filter: ViewFilter, starts: &[Seq]) {
        self.views.insert(id, filter);
        self.new.insert(id);
        for &mut (first, ref mut scanner) in &mut self.scanners.0 {
            let lane = lane_of(first);
            scanner.add(id, starts.iter().copied().find(|start| lane.contains(start)).unwrap_or(first));
        }
    }

    /// Adds a view that covers only these parts of the lanes.
    pub fn insert_sweep(&mut self, id: ViewId, filter: ViewFilter, parts: Vec<Range<Seq>>) {
        self.insert(id, filter, &Vec::from_iter(parts.iter().map(|part| part.start)));
        self.bounds.insert(id, parts);
    }

    /// Removes a view. Returns its filter, and the position in each lane below which it has no match.
    pub fn remove(&mut self, id: ViewId) -> Option<(ViewFilter, Vec<Seq>)> {
        for list in [&mut self.new, &mut self.awaiting_sync, &mut self.awaiting_group] {
            list.remove(&id);
        }
        self.bounds.remove(&id);
        self.retries.remove_view(id);
        let positions = self.scanners.0.iter_mut().filter_map(|(_, scanner)| scanner.remove(id)).collect();
        Some((self.views.remove(id)?, positions))
    }

    /// Call it when the queue has got a lane that begins at `start`.
    pub fn add_lane(&mut self, start: Seq) {
        let scanner = self.scanners.of(start);
        self.views.iter().for_each(|(id, _)| scanner.add(id, start));
    }

    pub fn scanner(&mut self, lane: &Lane) -> &mut Scanner {
        self.scanners.of(lane.seqs().start)
    }

    fn search<'a>(
        &'a mut self,
        lane: &Lane,
        allowance: Allowance,
        work: &'a mut Work,
    ) -> (&'a mut Scanner, Search<'a>) {
        (self.scanners.of(lane.seqs().start), Search { views: &mut self.views, allowance, work })
    }

    /// Finds a view's next message in a lane, without taking it.
    pub fn find<'a>(
        &'a mut self,
        id: ViewId,
        lane: &'a Lane,
        allowance: Allowance,
        work: &mut Work,
    ) -> Finding<'a> {
        let seqs = lane.seqs();
        let end = self.bounds.get(&id).map_or(lane.next_seq, |parts| {
            parts.iter().find(|part| seqs.contains(&part.start)).map_or(seqs.start, |part| part.end)
        });
        let search = &mut Search { views: &mut self.views, allowance, work };
        self.scanners.of(seqs.start).find(id, lane, end, search)
    }

    /// Examines a message that is about to be added to a lane, so that a view which is up to date need not
    /// search for it.
    pub fn preview(
        &mut self,
        entry: &Entry,
        is_paged: bool,
        lane: &Lane,
        allowance: Allowance,
        work: &mut Work,
    ) {
        let (scanner, mut search) = self.search(lane, allowance, work);
        scanner.preview(entry, is_paged, lane, &mut search);
    }

    /// Adds a message that is being requeued to every view that selects it.
    pub fn add_requeued(&mut self, entry: &Entry) {
        let (selecting, tested) = self.views.selecting(entry.into(), None, |_| true);
        self.cost += tested;
        for id in selecting {
            self.views.get_mut(id).into_iter().for_each(|view| _ = view.requeued.insert(entry.seq));
            self.views.wake(id);
        }
    }

    pub fn remove_requeued(&mut self, entry: &Entry) {
        for id in self.views.candidates(entry.into()) {
            self.cost += 1;
            self.views.get_mut(id).into_iter().for_each(|view| _ = view.requeued.remove(&entry.seq));
        }
    }

    /// Whether a view selects a requeued message.
    pub fn selects_requeued(&self, entry: &Entry) -> bool {
        let has = |id| self.views.get(id).is_some_and(|view| view.requeued.contains(&entry.seq));
        self.views.candidates(entry.into()).into_iter().any(has)
    }

    /// Adds a retry that is being stored to every view that selects it.
    pub fn add_retry(&mut self, retry: &Retry, allowance: Allowance) {
        let (selecting, tested) = self.views.selecting(retry.into(), None, |id| !self.new.contains(&id));
        self.cost += tested;
        for id in selecting {
            self.retries.insert(id, retry, allowance, &self.views);
            self.views.wake(id);
        }
    }

    pub fn remove_retry(&mut self, retry: &Retry) {
        for id in self.views.candidates(retry.into()) {
            self.cost += 1;
            self.retries.remove(id, retry.key);
        }
    }

    /// The steps that requeued messages and retries have taken since the last call.
    pub fn take_cost(&mut self) -> usize {
        std::mem::take(&mut self.cost)
    }

    /// Has a page of retries read for a view.
    pub fn ask_for_retries(&mut self, id: ViewId) {
        self.retries.ask_for_page(id);
    }

    pub fn is_new(&self, id: ViewId) -> bool {
        self.new.contains(&id)
    }

    pub fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    /// Shows the new views the requeued messages, and the `retries` that are in memory, as far as the turn's
    /// work allows. `retries` is `None` if the queue has none.
    pub fn introduce(
        &mut self,
        requeued: &Requeued,
        retries: Option<&Timeline<Retry>>,
        allowance: Allowance,
        work: &mut Work,
    ) {
        let near = || retries.into_iter().flat_map(Timeline::near);
        let is_cheap = requeued.len() + retries.map_or(0, |it| it.near().len()) <= FEW_MESSAGES;
        while self.has_new() && (is_cheap || work.may_evaluate()) {
            // All are served in one pass, unless that has to test many of them for each message.
            let count = if self.views.unindexed_count() > FEW_VIEWS { FEW_VIEWS } else { usize::MAX };
            let ids = Vec::from_iter(std::iter::from_fn(|| self.new.pop_first()).take(count));
            let mut found: BTreeMap<_, (BTreeSet<_>, Vec<_>)> =
                ids.iter().map(|&id| (id, Default::default())).collect();
            let mut selecting = |subject: Subject| {
                let few = (ids.len() <= FEW_VIEWS).then_some(&ids[..]);
                let (views, tested) = self.views.selecting(subject, few, |id| ids.binary_search(&id).is_ok());
                work.spend_evaluations(tested);
                views
            };
            for entry in requeued.iter() {
                selecting(entry.into())
                    .into_iter()
                    .for_each(|id| _ = found.entry(id).or_default().0.insert(entry.seq));
            }
            for retry in near() {
                selecting(retry.into())
                    .into_iter()
                    .for_each(|id| found.entry(id).or_default().1.push(retry.clone()));
            }
            for (id, (requeued, selected)) in found {
                if let Some(view) = self.views.get_mut(id) {
                    view.requeued = requeued;
                }
                let search = Search { views: &mut self.views, allowance, work };
                self.retries.extend(id, selected, retries.and_then(Timeline::horizon), &search);
                self.views.wake(id);
            }
        }
    }

    /// Searches the lanes' heads for the views that wait for that, and wakes those whose retry is due.
    /// Returns false if some have to go on in a later turn.
    pub fn catch_up(&mut self, lanes: &[Lane], allowance: Allowance, cx: &mut Context) -> bool {
        self.retries.fire_timers(cx.now, &mut self.views);
        let mut is_done = !self.has_new();
        for lane in lanes {
            let (scanner, mut search) = self.search(lane, allowance, &mut cx.work);
            is_done &= scanner.catch_up(lane, &mut search);
        }
        is_done
    }

    /// Records that a consumer has found nothing in a view. It is woken when that may have changed.
    pub fn put_to_sleep(&mut self, id: ViewId, is_reading: bool, now: Timestamp) {
        if let Some(view) = self.views.get_mut(id) {
            (view.is_asleep, view.is_reading) = (true, is_reading);
            self.retries.wake_when_due(id, now);
        }
    }

    fn obstructed_by(&mut self, obstacle: Obstacle) -> &mut BTreeSet<ViewId> {
        match obstacle {
            Obstacle::Sync => &mut self.awaiting_sync,
            Obstacle::Group => &mut self.awaiting_group,
        }
    }

    /// Records that a view has a message which cannot go out yet.
    pub fn obstruct(&mut self, id: ViewId, obstacle: Obstacle) {
        self.obstructed_by(obstacle).insert(id);
    }

    /// Wakes the views that an obstacle has held up. Call it when that may have gone.
    pub fn wake_obstructed(&mut self, obstacle: Obstacle) {
        while let Some(id) = self.obstructed_by(obstacle).pop_first() {
            self.views.wake(id);
        }
    }

    pub fn next_woken(&mut self) -> Option<ViewId> {
        self.views.next_woken()
    }

    /// When the next retry of a sleeping view falls due.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.retries.next_timer()
    }

    /// Drops the matches that are over the allowance, and asks for the pages that views wait for. Returns
    /// false if the batch has no room for one of those. A page of retries has `retry_bytes`.
    pub fn read_ahead(
        &mut self,
        queue: QueueId,
        lanes: &[Lane],
        allowance: Allowance,
        retry_bytes: usize,
        cx: &mut Context,
    ) -> bool {
        let (reader, Context { work, journal, .. }) = (Reader::View(self.reader), cx);
        let (has_room, mut needs_read) = (work.has_batch_room(journal), self.retries.needs_read());
        if needs_read
            && has_room
            && let Some((from, bytes)) = self.retries.start_loading(retry_bytes)
        {
            work.read(Read::Retries { queue, reader, from, bytes }, bytes, journal);
        }
        for lane in lanes {
            let scanner = self.scanner(lane);
            scanner.trim(allowance.0);
            needs_read |= scanner.needs_read(lane);
            if has_room && scanner.needs_read(lane) {
                for (from, bytes) in scanner.start_loading(lane, allowance) {
                    work.read(
                        Read::Backlog { queue, reader, seqs: from..lane.seqs().end, bytes },
                        bytes,
                        journal,
                    );
                }
            }
        }
        has_room || !needs_read
    }

    /// Examines a page of a lane that was read from the position `from`.
    pub fn load(
        &mut self,
        from: Seq,
        page: Vec<(Seq, Arc<Message>)>,
        lane: &Lane,
        allowance: Allowance,
        work: &mut Work,
    ) {
        let (scanner, mut search) = self.search(lane, allowance, work);
        scanner.load(from, page, lane, &mut search);
    }

    /// Examines a page of retries, which must be up to date and hold none that has been taken.
    pub fn load_retries(&mut self, span: Span<RetryKey, Retry>, allowance: Allowance, work: &mut Work) {
        self.retries.load(span, &mut Search { views: &mut self.views, allowance, work });
    }

    /// Drops the views' matches and retries from memory. A view that is held up keeps its next message, or it
    /// would read that again at once. Returns for each lane the position of the last match that is kept.
    pub fn page_out(&mut self, lanes: &[Lane]) -> Vec<Option<Seq>> {
        let is_stuck = |id| {
            self.awaiting_group.contains(&id)
                || self.awaiting_sync.contains(&id)
                || self.bounds.contains_key(&id)
        };
        self.retries.page_out(|id| is_stuck(id) || self.views.get(id).is_some_and(|view| view.is_reading));
        let page_out = |lane: &Lane| self.scanners.of(lane.seqs().start).page_out(lane, is_stuck);
        lanes.iter().map(page_out).collect()
    }
}
