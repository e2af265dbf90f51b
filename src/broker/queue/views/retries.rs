//! The soonest retries of each selective view, and the reads and timers that the views share.

use std::collections::{BTreeMap, BTreeSet};

use super::ViewId;
use super::scanner::Search;
use super::set::{FEW_VIEWS, ViewSet};
use crate::broker::memory::Allowance;
use crate::broker::timeline::Timeline;
use crate::model::{Retry, RetryKey, Span, Timestamp};

const LARGEST_PAGE: usize = 256 << 10;

#[derive(Default)]
pub struct ViewRetries {
    /// A view that has no entry selects no retry.
    timelines: BTreeMap<ViewId, Timeline<Retry>>,
    bytes: usize,
    /// The views whose next retry may be due, and has to be read.
    behind: BTreeSet<ViewId>,
    /// The size of the read under way.
    loading: Option<usize>,
    /// Whether the last read was for the view that is furthest behind.
    was_for_hindmost: bool,
    /// When each sleeping view has to be woken.
    timers: BTreeSet<(Timestamp, ViewId)>,
    timer_of: BTreeMap<ViewId, Timestamp>,
}

impl ViewRetries {
    /// How many bytes of retries it has in memory, or is reading from the store.
    pub fn bytes(&self) -> usize {
        self.bytes + self.loading.unwrap_or(0)
    }

    pub fn of(&self, view: ViewId) -> Option<&Timeline<Retry>> {
        self.timelines.get(&view)
    }

    fn change(&mut self, view: ViewId, change: impl FnOnce(&mut Timeline<Retry>)) {
        let timeline = self.timelines.entry(view).or_insert_with(|| Timeline::new(false));
        self.bytes -= timeline.bytes();
        change(timeline);
        self.bytes += timeline.bytes();
        if timeline.next_due().is_none() {
            self.timelines.remove(&view);
        }
    }

    /// How many bytes one view may keep: the whole allowance, or an equal part once that is used up.
    fn room(&self, allowance: Allowance, views: &ViewSet) -> usize {
        if self.bytes < allowance.0 { allowance.0 } else { allowance.0 / views.len().max(1) }
    }

    pub fn remove_view(&mut self, view: ViewId) {
        self.bytes -= self.timelines.remove(&view).map_or(0, |timeline| timeline.bytes());
        self.behind.remove(&view);
        self.set_timer(view, None);
    }

    pub fn insert(&mut self, view: ViewId, retry: &Retry, allowance: Allowance, views: &ViewSet) {
        let room = self.room(allowance, views);
        self.change(view, |timeline| timeline.insert(retry.key, retry.clone(), room));
    }

    pub fn remove(&mut self, view: ViewId, key: RetryKey) {
        if self.timelines.contains_key(&view) {
            self.change(view, |timeline| _ = timeline.remove(key));
        }
    }

    /// Gives a view the retries that it selects from its horizon up to `next`. It keeps at least the first.
    pub fn extend(&mut self, view: ViewId, retries: Vec<Retry>, next: Option<RetryKey>, search: &Search) {
        let room = self.room(search.allowance, search.views);
        self.change(view, |timeline| {
            timeline.extend(retries.into_iter().map(|retry| (retry.key, retry)), next);
            timeline.shrink(room, 1);
        });
    }

    /// Drops all retries from memory, except the first of each view that `is_stuck`.
    pub fn page_out(&mut self, is_stuck: impl Fn(ViewId) -> bool) {
        for view in Vec::from_iter(self.timelines.keys().copied()) {
            self.change(view, |timeline| timeline.shrink(0, usize::from(is_stuck(view))));
        }
    }

    /// Has a page read for a view whose next retry is not in memory.
    pub fn ask_for_page(&mut self, view: ViewId) {
        self.behind.insert(view);
    }

    pub fn needs_read(&self) -> bool {
        self.loading.is_none() && !self.behind.is_empty()
    }

    /// Starts a read of up to `bytes`, and returns its first key and its size. Reads are in turn for the view that is furthest
    /// behind, which thereby joins the others, and for the one that is furthest ahead.
    pub fn start_loading(&mut self, bytes: usize) -> Option<(RetryKey, usize)> {
        let horizon = |view: &ViewId| self.timelines.get(view)?.horizon();
        self.behind.retain(|view| horizon(view).is_some());
        let horizons = self.behind.iter().filter_map(horizon);
        self.was_for_hindmost = !self.was_for_hindmost;
        let from = if self.was_for_hindmost { horizons.min() } else { horizons.max() }?;
        Some((from, *self.loading.insert(bytes.min(LARGEST_PAGE))))
    }

    /// Gives a page to each view that waits for a part of it. The page must be up to date, and hold no retry
    /// that has been taken.
    pub fn load(&mut self, mut span: Span<RetryKey, Retry>, search: &mut Search) {
        self.loading = None;
        let horizons = self.behind.iter().filter_map(|&view| Some((view, self.of(view)?.horizon()?)));
        let mut served: BTreeMap<_, _> = horizons
            .filter(|&(_, from)| span.covers(from))
            .map(|(view, from)| (view, (from, Vec::new())))
            .collect();
        let few = (served.len() <= FEW_VIEWS).then(|| Vec::from_iter(served.keys().copied()));
        for (index, retry) in span.items.values().enumerate() {
            if index > 0 && !search.work.may_evaluate() {
                span.next = Some(retry.key);
                break;
            }
            let concerns = |view| served.get(&view).is_some_and(|(from, _)| *from <= retry.key);
            let (selecting, tested) = search.views.selecting(retry.into(), few.as_deref(), concerns);
            search.work.spend_evaluations(tested);
            for view in selecting {
                served.entry(view).and_modify(|(_, retries)| retries.push(retry.clone()));
            }
        }
        for (view, (_, retries)) in served.into_iter().filter(|(_, (from, _))| span.covers(*from)) {
            self.behind.remove(&view);
            self.extend(view, retries, span.next, search);
            search.views.wake(view);
        }
    }

    /// Has a view woken when its next retry falls due. One that is due already waits for something else.
    pub fn wake_when_due(&mut self, view: ViewId, now: Timestamp) {
        self.set_timer(view, self.of(view).and_then(Timeline::next_due).filter(|&due| due > now));
    }

    fn set_timer(&mut self, view: ViewId, due: Option<Timestamp>) {
        if let Some(old) = self.timer_of.remove(&view) {
            self.timers.remove(&(old, view));
        }
        self.timers.extend(due.map(|due| (due, view)));
        self.timer_of.extend(due.map(|due| (view, due)));
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Wakes the views whose next retry has fallen due.
    pub fn fire_timers(&mut self, now: Timestamp, views: &mut ViewSet) {
        while let Some(&(_, view)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.set_timer(view, None);
            views.wake(view);
        }
    }
}
