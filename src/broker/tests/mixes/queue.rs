//! The model's queue: a list in the order of arrival, searched from end to end for every question.

use std::cmp::Reverse;

use super::steps::{Selector, TestMessage};

/// Tells a queue's messages apart: the body, and the destination.
pub type Label = (String, &'static str);

#[derive(Clone, Debug)]
pub struct Item {
    pub label: Label,
    pub message: TestMessage,
    pub expires: Option<u64>,
    pub state: State,
    pub failures: u32,
    /// The due time of its last retry.
    pub due: Option<u64>,
    /// Whether a newer last value came after it had left the backlog. It is removed when it would next be
    /// delivered.
    pub is_replaced: bool,
    /// `None` if either value is allowed, after a crash.
    pub redelivered: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Backlog,
    Out,
    Returned,
    Retry,
}

impl Item {
    pub fn new(label: Label, message: TestMessage, expires: Option<u64>) -> Self {
        let (state, redelivered) = (State::Backlog, Some(false));
        Self { label, message, expires, state, failures: 0, due: None, is_replaced: false, redelivered }
    }

    pub fn is_expired(&self, now: u64) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    pub fn matches(&self, selector: Selector) -> bool {
        match selector {
            Selector::Any => true,
            Selector::Colour(colour) => self.message.colour == colour,
            Selector::Urgent => self.message.priority > 4,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub items: Vec<Item>,
}

impl Queue {
    pub fn push_replacing(&mut self, new: Item) {
        let has_same_name =
            |old: &Item| old.message.last_value.is_some_and(|name| Some(name) == new.message.last_value);
        self.items.retain(|old| !(has_same_name(old) && old.state == State::Backlog && !old.is_replaced));
        self.items.iter_mut().for_each(|old| old.is_replaced |= has_same_name(old));
        self.items.push(new);
    }

    pub fn position(&self, label: &Label) -> usize {
        self.items.iter().position(|item| item.label == *label).expect("the queue holds it")
    }

    pub fn waiting(&self) -> usize {
        self.items.iter().filter(|item| item.state != State::Out).count()
    }

    pub fn next(&mut self, selector: Selector, now: u64) -> Option<&mut Item> {
        loop {
            let backlog = self.all(State::Backlog, selector).min_by_key(|&index| self.rank(index));
            let index = self.first_ahead_of_backlog(selector, now).or(backlog)?;
            if !self.items[index].is_replaced {
                return Some(&mut self.items[index]);
            }
            self.items.remove(index);
        }
    }

    /// Removes the oldest waiting message. Those that have been delivered before count as older than the
    /// backlog, in which priority is ignored.
    pub fn remove_oldest(&mut self) -> Item {
        let backlog = self.all(State::Backlog, Selector::Any).next();
        self.items.remove(self.first_ahead_of_backlog(Selector::Any, u64::MAX).or(backlog).unwrap())
    }

    /// The messages in the order that a browser shows them: retries by due time, and then the rest.
    pub fn listing(&self, selector: Selector, now: u64) -> Vec<&Item> {
        let mut order = Vec::from_iter(0..self.items.len());
        order.sort_by_key(|&index| (self.items[index].due.unwrap_or(u64::MAX), self.rank(index)));
        let items = order.into_iter().map(|index| &self.items[index]);
        items.filter(|item| item.matches(selector) && !item.is_replaced && !item.is_expired(now)).collect()
    }

    fn first_ahead_of_backlog(&self, selector: Selector, due_by: u64) -> Option<usize> {
        let retry = self
            .all(State::Retry, selector)
            .filter(|&index| self.items[index].due <= Some(due_by))
            .min_by_key(|&index| (self.items[index].due, self.rank(index)));
        self.all(State::Returned, selector).chain(retry).min_by_key(|&index| self.rank(index))
    }

    fn all(&self, state: State, selector: Selector) -> impl Iterator<Item = usize> {
        (0..self.items.len())
            .filter(move |&index| self.items[index].state == state && self.items[index].matches(selector))
    }

    fn rank(&self, index: usize) -> (Reverse<u8>, usize) {
        (Reverse(self.items[index].message.priority), index)
    }
}
