//! Decides whether what a broker holds after a crash is what it promised.
//!
//! A connection's steps take effect in order, and each of them whole. So the broker must hold exactly
//! what some first part of each connection's steps leads to, and that part includes every confirmed step.

use std::collections::{BTreeMap, BTreeSet};

use super::letters::Item;

/// Each item, and how often a consumer has failed it.
pub type Contents = BTreeMap<Item, u64>;

#[derive(Clone, Copy)]
pub enum Effect {
    Add(Item),
    Remove(Item),
    /// With the number of its failures, this one included.
    Fail(Item, u64),
}

/// What one connection has asked for.
#[derive(Default)]
pub struct Journal {
    pub steps: Vec<Vec<Effect>>,
    /// How many of them a receipt has covered.
    pub confirmed: usize,
}

/// What the steps that are known to have happened lead to.
struct Expectation {
    /// With what has since been removed.
    added: Contents,
    removed: BTreeSet<Item>,
}

impl Expectation {
    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Add(item) => _ = self.added.entry(item).or_default(),
            Effect::Remove(item) => _ = self.removed.insert(item),
            Effect::Fail(item, failures) => _ = self.added.insert(item, failures),
        }
    }

    /// Whether an effect that had no receipt must have happened all the same.
    fn is_evident(&self, effect: Effect, found: &Contents) -> bool {
        match effect {
            Effect::Add(item) => {
                found.contains_key(&item) || self.added.contains_key(&item) || self.removed.contains(&item)
            }
            Effect::Remove(item) => self.added.contains_key(&item) && !found.contains_key(&item),
            Effect::Fail(item, failures) => found.get(&item) >= Some(&failures),
        }
    }
}

/// Names each way in which `found` breaks a promise.
pub fn discrepancies(before: Contents, journals: &[Journal], found: &Contents) -> Vec<String> {
    let mut expected = Expectation { added: before, removed: BTreeSet::new() };
    let mut open_steps = Vec::new();
    for journal in journals {
        let (confirmed, open) = journal.steps.split_at(journal.confirmed);
        confirmed.iter().flatten().for_each(|effect| expected.apply(*effect));
        open_steps.push(open);
    }
    // One connection's step can be the evidence for another's.
    while let Some(happened) = open_steps.iter_mut().find_map(|open| {
        let is_evident = |step: &Vec<_>| step.iter().any(|effect| expected.is_evident(*effect, found));
        open.split_off(..=open.iter().rposition(is_evident)?)
    }) {
        happened.iter().flatten().for_each(|effect| expected.apply(*effect));
    }

    let Expectation { added: mut held, removed } = expected;
    held.retain(|item, _| !removed.contains(item));
    let lacking = held.iter().filter_map(|(item, failures)| match found.get(item) {
        None => Some(format!("lost: {item:?}")),
        Some(count) => (count != failures).then(|| format!("{count} failures, not {failures}: {item:?}")),
    });
    let surplus = found.keys().filter(|item| !held.contains_key(item));
    lacking.chain(surplus.map(|item| format!("returned, or never committed: {item:?}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::Effect::*;
    use super::*;
    use crate::trial::letters::{Inbox, Letter};

    const A: Item = (Inbox::Orders, Letter { sender: 0, number: 0, size: 0 });
    const B: Item = (Inbox::Tasks, A.1);

    fn journal(steps: &[&[Effect]], confirmed: usize) -> Journal {
        Journal { steps: steps.iter().map(|step| step.to_vec()).collect(), confirmed }
    }

    /// Each choice of `A` and `B` that the ledger accepts.
    fn allowed(journals: &[Journal]) -> Vec<&'static str> {
        let choices: [(_, &[Item]); 4] = [("none", &[]), ("A", &[A]), ("B", &[B]), ("both", &[A, B])];
        let is_allowed = |items: &[Item]| {
            discrepancies(Contents::new(), journals, &items.iter().map(|item| (*item, 0)).collect())
                .is_empty()
        };
        choices.into_iter().filter(|(_, items)| is_allowed(items)).map(|(name, _)| name).collect()
    }

    #[test]
    fn only_what_had_no_receipt_is_left_open() {
        assert_eq!(allowed(&[]), ["none"]);
        assert_eq!(allowed(&[journal(&[&[Add(A)], &[Add(B)]], 1)]), ["A", "both"]);
        assert_eq!(allowed(&[journal(&[&[Add(A)]], 1), journal(&[&[Remove(A)]], 0)]), ["none", "A"]);
        assert_eq!(allowed(&[journal(&[&[Add(A)]], 0), journal(&[&[Remove(A)]], 1)]), ["none"]);
        assert_eq!(allowed(&[journal(&[&[Add(A)], &[Fail(A, 1)]], 1)]), ["A"]);
        assert!(allowed(&[journal(&[&[Add(A)], &[Fail(A, 1)]], 2)]).is_empty());
    }

    #[test]
    fn steps_happen_whole_and_in_order() {
        assert_eq!(allowed(&[journal(&[&[Add(A)], &[Add(B)]], 0)]), ["none", "A", "both"]);
        assert_eq!(allowed(&[journal(&[&[Add(A), Add(B)]], 0)]), ["none", "both"]);
        assert_eq!(allowed(&[journal(&[&[Add(A)], &[Remove(A), Add(B)]], 1)]), ["A", "B"]);
        assert_eq!(allowed(&[journal(&[&[Add(A), Add(B)]], 0), journal(&[&[Remove(A)]], 1)]), ["B"]);
    }
}
