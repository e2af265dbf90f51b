//! How far each view has searched one lane.
//!
//! The views that have come equally far form one *scan*, which moves them all at the cost of one. Scans that
//! meet are merged.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;

use super::ViewId;
use super::set::FEW_VIEWS;
use crate::model::Seq;

type ScanId = u64;

#[derive(Default)]
pub struct Scans {
    scans: BTreeMap<ScanId, Scan>,
    by_position: BTreeMap<Seq, ScanId>,
    by_view: HashMap<ViewId, ScanId>,
    /// The positions of the scans in which a view waits.
    awaited: BTreeSet<Seq>,
    last_id: ScanId,
}

#[derive(Default)]
struct Scan {
    /// Its views have examined every message below this position.
    position: Seq,
    views: BTreeSet<ViewId>,
    /// The views that need it to go on.
    waiting: BTreeSet<ViewId>,
}

impl Scans {
    pub fn position(&self, view: ViewId) -> Option<Seq> {
        Some(self.scans.get(self.by_view.get(&view)?)?.position)
    }

    /// Puts a view at a position, where it does not wait.
    pub fn place(&mut self, view: ViewId, position: Seq) {
        self.remove(view);
        let id = *self.by_position.entry(position).or_insert_with(|| {
            self.last_id += 1;
            self.last_id
        });
        self.scans.entry(id).or_insert_with(|| Scan { position, ..Scan::default() }).views.insert(view);
        self.by_view.insert(view, id);
    }

    pub fn remove(&mut self, view: ViewId) {
        self.set_waiting(view, false);
        if let Some(id) = self.by_view.remove(&view)
            && let Some(scan) = self.scans.get_mut(&id)
            && scan.views.remove(&view)
            && scan.views.is_empty()
        {
            self.by_position.remove(&scan.position);
            self.scans.remove(&id);
        }
    }

    /// Says whether a view needs its scan to go on.
    pub fn set_waiting(&mut self, view: ViewId, is_waiting: bool) {
        if !is_waiting && self.awaited.is_empty() {
            return;
        }
        let Some(scan) = self.by_view.get(&view).and_then(|id| self.scans.get_mut(id)) else { return };
        if is_waiting {
            scan.waiting.insert(view);
            self.awaited.insert(scan.position);
        } else if scan.waiting.remove(&view) && scan.waiting.is_empty() {
            self.awaited.remove(&scan.position);
        }
    }

    /// The positions within `range` at which a view waits, lowest first.
    pub fn awaited(&self, range: Range<Seq>) -> impl DoubleEndedIterator<Item = Seq> {
        self.awaited.range(range.start..range.end.max(range.start)).copied()
    }

    /// Ends the wait of the views at a position, and returns them.
    pub fn take_waiting(&mut self, position: Seq) -> BTreeSet<ViewId> {
        let id = self.awaited.take(&position).and_then(|position| self.by_position.get(&position));
        id.and_then(|id| self.scans.get_mut(id))
            .map(|scan| std::mem::take(&mut scan.waiting))
            .unwrap_or_default()
    }

    /// The views at the positions of `range`, unless there are more than [`FEW_VIEWS`].
    pub fn few_within(&self, range: Range<Seq>) -> Option<Vec<ViewId>> {
        let scans = self.by_position.range(range).filter_map(|(_, id)| self.scans.get(id));
        let views = Vec::from_iter(scans.flat_map(|scan| &scan.views).copied().take(FEW_VIEWS + 1));
        (views.len() <= FEW_VIEWS).then_some(views)
    }

    /// Moves the views at the positions of `range` to its end.
    pub fn advance(&mut self, range: Range<Seq>) {
        let mut merged = None;
        while let Some((&position, &id)) = self.by_position.range(range.start..=range.end).next() {
            self.by_position.remove(&position);
            self.awaited.remove(&position);
            merged = Some(merged.map_or(id, |other| self.merge(id, other)));
        }
        if let Some(id) = merged
            && let Some(scan) = self.scans.get_mut(&id)
        {
            scan.position = range.end;
            self.by_position.insert(range.end, id);
            self.awaited.extend((!scan.waiting.is_empty()).then_some(range.end));
        }
    }

    /// Moves the views of the smaller scan into the larger, and returns that.
    fn merge(&mut self, first: ScanId, second: ScanId) -> ScanId {
        let size = |id| self.scans.get(&id).map_or(0, |scan| scan.views.len());
        let (smaller, larger) = if size(first) < size(second) { (first, second) } else { (second, first) };
        if let Some(Scan { views, waiting, .. }) = self.scans.remove(&smaller)
            && let Some(scan) = self.scans.get_mut(&larger)
        {
            self.by_view.extend(views.iter().map(|&view| (view, larger)));
            scan.views.extend(views);
            scan.waiting.extend(waiting);
        }
        larger
    }
}
