//! The selective views of one queue, with the indexes that find one by its filter or by a message.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use super::ViewId;
use super::filter::{Subject, ViewFilter};
use crate::model::{Filter, Seq};
use crate::selector::SelectorIndex;

/// Up to this many views are tested one by one, where a message concerns only those.
pub const FEW_VIEWS: usize = 4;

/// A view that selects only some messages.
pub struct View {
    pub filter: ViewFilter,
    /// How many consumers and sweeps use the view.
    pub users: usize,
    /// Whether a consumer has found nothing in it, and nothing has happened to it since.
    pub is_asleep: bool,
    /// Whether it is asleep until the store has answered, or until a later turn.
    pub is_reading: bool,
    /// The queue's requeued messages that the filter selects.
    pub requeued: BTreeSet<Seq>,
    /// How far it has searched the parked messages, which wait because their message group is busy.
    pub parked_from: Seq,
}

#[derive(Default)]
pub struct ViewSet {
    views: BTreeMap<ViewId, Box<View>>,
    /// The views of consumers, by the hash of their filter.
    by_filter: BTreeSet<(u64, ViewId)>,
    by_selector: SelectorIndex<ViewId>,
    /// The views that have been woken, and whose consumers have yet to return to the ready list.
    woken: Vec<ViewId>,
}

fn hash(filter: &Filter) -> u64 {
    foldhash::quality::FixedState::default().hash_one(filter)
}

impl ViewSet {
    pub fn len(&self) -> usize {
        self.views.len()
    }

    /// How many views have to be tested for every message.
    pub fn unindexed_count(&self) -> usize {
        self.by_selector.unindexed_count()
    }

    pub fn get(&self, id: ViewId) -> Option<&View> {
        self.views.get(&id).map(|view| &**view)
    }

    pub fn get_mut(&mut self, id: ViewId) -> Option<&mut View> {
        self.views.get_mut(&id).map(|view| &mut **view)
    }

    /// The views, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (ViewId, &View)> {
        self.views.iter().map(|(&id, view)| (id, &**view))
    }

    /// The view that has this filter. A sweep's is never shared, and so is not found.
    pub fn with_filter(&self, filter: &ViewFilter) -> Option<ViewId> {
        let hash = hash(filter.required()?);
        let mut alike = self.by_filter.range((hash, 0)..=(hash, ViewId::MAX)).map(|&(_, id)| id);
        alike.find(|&id| self.get(id).is_some_and(|view| view.filter == *filter))
    }

    /// Adds a view that has one user.
    pub fn insert(&mut self, id: ViewId, filter: ViewFilter) {
        self.by_filter.extend(filter.required().map(|filter| (hash(filter), id)));
        self.by_selector.insert(filter.required().and_then(Filter::selector), id);
        let requeued = BTreeSet::new();
        let view = View { filter, users: 1, is_asleep: false, is_reading: false, requeued, parked_from: 0 };
        self.views.insert(id, Box::new(view));
    }

    pub fn remove(&mut self, id: ViewId) -> Option<ViewFilter> {
        let filter = self.views.remove(&id)?.filter;
        filter.required().into_iter().for_each(|filter| _ = self.by_filter.remove(&(hash(filter), id)));
        self.by_selector.remove(filter.required().and_then(Filter::selector), id);
        Some(filter)
    }

    /// The views that may select a message, oldest first.
    pub fn candidates(&self, subject: Subject) -> Vec<ViewId> {
        let mut found = Vec::new();
        self.by_selector.find(subject.message, subject.redelivered, subject.failures, &mut found);
        found
    }

    /// The views that select a message among those that it `concerns`, with how much work it took to find
    /// them. If it can concern only a `few`, naming those saves a lookup.
    pub fn selecting(
        &self,
        subject: Subject,
        few: Option<&[ViewId]>,
        concerns: impl Fn(ViewId) -> bool,
    ) -> (Vec<ViewId>, usize) {
        let selects = |&id: &ViewId| concerns(id) && self.get(id).is_some_and(|it| it.filter.admits(subject));
        if let Some(few) = few {
            return (few.iter().copied().filter(selects).collect(), few.len().max(1));
        }
        let mut views = self.candidates(subject);
        let tested = views.len() + 1;
        views.retain(selects);
        (views, tested)
    }

    /// Has the view's consumers asked again, if they have found nothing.
    pub fn wake(&mut self, id: ViewId) {
        if let Some(view) = self.get_mut(id).filter(|view| view.is_asleep) {
            (view.is_asleep, view.is_reading) = (false, false);
            self.woken.push(id);
        }
    }

    pub fn has_woken(&self) -> bool {
        !self.woken.is_empty()
    }

    pub fn next_woken(&mut self) -> Option<ViewId> {
        self.woken.pop()
    }
}
