//! A deque for contents that come and go in bursts.

use std::collections::VecDeque;
use std::ops::Deref;

/// The capacity that an empty deque keeps.
const AT_REST: usize = 4;
/// The most capacity that is reserved in one step, since a large backlog that has gone says nothing about the
/// next.
const LARGEST_STEP: usize = 2048;

/// A deque that frees its memory whenever it is empty, so that idle queues and connections cost little. It
/// then grows in one step to what the last burst needed, which saves copying the items again and again.
pub struct ShrinkingDeque<T> {
    items: VecDeque<T>,
    /// The greatest length since it was last empty.
    peak: usize,
    /// The greatest length of the burst before.
    last_peak: usize,
}

impl<T> Default for ShrinkingDeque<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), peak: 0, last_peak: 0 }
    }
}

impl<T> ShrinkingDeque<T> {
    #[inline]
    pub fn push_back(&mut self, item: T) {
        if self.items.len() == AT_REST {
            self.items.reserve(self.last_peak.min(LARGEST_STEP).saturating_sub(AT_REST));
        }
        self.items.push_back(item);
        self.peak = self.peak.max(self.items.len());
    }

    #[inline]
    pub fn remove(&mut self, index: usize) -> Option<T> {
        let item = if index == 0 { self.items.pop_front() } else { self.items.remove(index) };
        if self.items.is_empty() {
            self.items.shrink_to(AT_REST);
            self.last_peak = std::mem::take(&mut self.peak);
        }
        item
    }

    /// Frees the capacity that is not in use.
    pub fn shrink(&mut self) {
        self.items.shrink_to_fit();
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut()
    }
}

impl<T> Deref for ShrinkingDeque<T> {
    type Target = VecDeque<T>;

    fn deref(&self) -> &VecDeque<T> {
        &self.items
    }
}
