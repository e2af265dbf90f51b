//! An index that finds the selectors which may match a message, without evaluating each in turn.
//!
//! A selector is indexed if it can only be true when some property equals one of a list of literals. The index
//! may name a selector that does not match, so its user still evaluates those that it finds.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;

use super::Selector;
use super::expression::Expression;
use super::property::{Candidate, Property};
use super::value::{Comparison, Value};
use crate::message::Message;

/// Up to this many selectors are not indexed, since evaluating them costs no more than a lookup.
const FEW: usize = 2;

/// A property, and the key of a value that it may have.
type Term<'a> = (&'a Property, u64);

/// A set of items, each of which has a selector or takes every message.
pub struct SelectorIndex<T> {
    /// The items that are candidates for every message.
    unindexed: BTreeSet<T>,
    /// For each property and key, the items that ask for it, in order.
    indexed: BTreeMap<Property, HashMap<u64, Vec<T>>>,
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self { unindexed: BTreeSet::new(), indexed: BTreeMap::new() }
    }
}

impl<T: Copy + Ord> SelectorIndex<T> {
    pub fn is_empty(&self) -> bool {
        self.unindexed.is_empty() && self.indexed.is_empty()
    }

    /// How many items are candidates for every message.
    pub fn unindexed_count(&self) -> usize {
        self.unindexed.len()
    }

    /// All items, in no particular order. One may come several times.
    pub fn items(&self) -> impl Iterator<Item = T> {
        self.unindexed.iter().chain(self.indexed.values().flat_map(HashMap::values).flatten()).copied()
    }

    pub fn insert(&mut self, selector: Option<&Selector>, item: T) {
        let selector = selector.filter(|_| self.unindexed.len() >= FEW);
        let Some(terms) = selector.and_then(|selector| self.required_terms(&selector.condition)) else {
            self.unindexed.insert(item);
            return;
        };
        for (property, key) in terms {
            let items = self
                .indexed
                .entry(property.clone())
                .or_default()
                .entry(key)
                .or_insert_with(|| Vec::with_capacity(1));
            if let Err(index) = items.binary_search(&item) {
                items.insert(index, item);
            }
        }
    }

    /// Removes an item, which must be given with the selector that it was inserted with.
    pub fn remove(&mut self, selector: Option<&Selector>, item: T) {
        if !self.unindexed.remove(&item)
            && let Some(selector) = selector
        {
            self.remove_terms(&selector.condition, item);
        }
    }

    /// Adds to `found` every item whose selector may match the message, and leaves it sorted, with no item
    /// twice.
    #[inline]
    pub fn find(&self, message: &Message, redelivered: bool, failures: u32, found: &mut Vec<T>) {
        let is_sorted = found.is_empty() && self.indexed.is_empty();
        found.extend(&self.unindexed);
        if is_sorted {
            return;
        }
        let candidate = Candidate::new(message, redelivered, failures);
        for (property, by_key) in &self.indexed {
            let keys = candidate.get(property).into_iter().flat_map(keys_of);
            found.extend(keys.filter_map(|key| by_key.get(&key)).flatten());
        }
        found.sort();
        found.dedup();
    }

    /// Terms of which one has to hold for the condition to be true. `None` if there are no such terms.
    fn required_terms<'a>(&self, condition: &'a Expression) -> Option<Vec<Term<'a>>> {
        match condition {
            // Of several equalities, take the one that the fewest others ask for. In `type = 'order' AND
            // customer = 7`, that soon is the one which tells the selectors apart.
            Expression::All(conditions) => {
                let choices = conditions.iter().filter_map(|each| self.required_terms(each));
                choices.min_by_key(|terms| terms.iter().map(|&term| self.count(term)).sum::<usize>())
            }
            Expression::Any(conditions) => {
                let each = conditions.iter().map(|each| self.required_terms(each));
                each.collect::<Option<Vec<_>>>().map(|terms| terms.concat())
            }
            _ => terms_of(condition),
        }
    }

    fn count(&self, (property, key): Term) -> usize {
        self.indexed.get(property).and_then(|by_key| by_key.get(&key)).map_or(0, Vec::len)
    }

    /// Removes the item from every term of the condition, since which were chosen is not recorded.
    fn remove_terms(&mut self, condition: &Expression, item: T) {
        if let Expression::All(conditions) | Expression::Any(conditions) = condition {
            return conditions.iter().for_each(|each| self.remove_terms(each, item));
        }
        for (property, key) in terms_of(condition).unwrap_or_default() {
            if let Some(by_key) = self.indexed.get_mut(property)
                && let Some(items) = by_key.get_mut(&key)
                && let Ok(index) = items.binary_search(&item)
            {
                items.remove(index);
                if items.is_empty() {
                    by_key.remove(&key);
                }
                if by_key.is_empty() {
                    self.indexed.remove(property);
                }
            }
        }
    }
}

/// The terms of an `=` or an `IN` that compares a property with literals. `None` for any other condition.
fn terms_of(condition: &Expression) -> Option<Vec<Term<'_>>> {
    let (property, literals) = match condition {
        Expression::Compare(Comparison::Equal, sides) => match &**sides {
            [Expression::Property(property), other] | [other, Expression::Property(property)] => {
                (property, vec![literal(other)?])
            }
            _ => return None,
        },
        Expression::In(subject, list) => {
            let Expression::Property(property) = &**subject else { return None };
            let texts = list.texts.iter().map(|text| Value::Text(text));
            (property, texts.chain(list.numbers.iter().copied().map(Value::Number)).collect())
        }
        _ => return None,
    };
    // A text in a selector is read as a number or a boolean only beside one of JMS's fields of that type. An
    // application's property is either text too, or in a message with types, where no text is converted.
    let keys_per_literal = if matches!(property, Property::Named(_)) { 1 } else { usize::MAX };
    let keys = literals.into_iter().flat_map(|value| keys_of(value).take(keys_per_literal));
    Some(keys.map(|key| (property, key)).collect())
}

fn literal(expression: &Expression) -> Option<Value<'_>> {
    match *expression {
        Expression::Text(ref text) => Some(Value::Text(text)),
        Expression::Number(number) => Some(Value::Number(number)),
        Expression::Boolean(truth) => Some(Value::Boolean(truth)),
        _ => None,
    }
}

/// A key for each type that the value can be read as, beginning with its own. Values that are equal as one
/// type have the same key for it.
fn keys_of(value: Value) -> impl Iterator<Item = u64> {
    let number = value.number().map(|number| hash(number.identity()));
    [value.text().map(hash), number, value.boolean().map(hash)].into_iter().flatten()
}

fn hash(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}
