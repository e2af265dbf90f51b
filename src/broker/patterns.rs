//! An index that finds the patterns which match a destination, without testing each pattern in turn.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::model::{ConnectionId, Destination, Kind, Pattern, Segment};

/// Maps patterns to sets of values.
pub struct PatternIndex<T> {
    exact: HashMap<Destination, BTreeSet<T>>,
    wildcards: HashMap<(Kind, Option<ConnectionId>), Node<T>>,
}

/// A node of a trie of patterns, which has a level for each segment of a name.
struct Node<T> {
    /// The values of the pattern that ends at this node.
    values: BTreeSet<T>,
    /// The children by their segment, which may be `*`, `>` or a literal. A `>` that is not a pattern's last
    /// segment is a literal. So a `>` node's values are the wildcard's, and its children the literal's.
    children: HashMap<Box<str>, Node<T>>,
}

impl<T> Default for PatternIndex<T> {
    fn default() -> Self {
        Self { exact: HashMap::default(), wildcards: HashMap::default() }
    }
}

impl<T> Default for Node<T> {
    fn default() -> Self {
        Self { values: BTreeSet::new(), children: HashMap::default() }
    }
}

impl<T: Copy + Ord> PatternIndex<T> {
    pub fn insert(&mut self, pattern: &Pattern, value: T) {
        let Destination { kind, owner, name } = &pattern.0;
        if !pattern.has_wildcard() {
            self.exact.entry(pattern.0.clone()).or_default().insert(value);
            return;
        }
        let root = self.wildcards.entry((*kind, *owner)).or_default();
        name.split('.')
            .fold(root, |node, segment| node.children.entry(segment.into()).or_default())
            .values
            .insert(value);
    }

    pub fn remove(&mut self, pattern: &Pattern, value: T) {
        let Destination { kind, owner, name } = &pattern.0;
        if let Some(values) = self.exact.get_mut(&pattern.0) {
            values.remove(&value);
            if values.is_empty() {
                self.exact.remove(&pattern.0);
            }
        } else if self
            .wildcards
            .get_mut(&(*kind, *owner))
            .is_some_and(|root| root.remove(name.split('.'), value))
        {
            self.wildcards.remove(&(*kind, *owner));
        }
    }

    /// The values of the patterns that match, in order and each once.
    pub fn find(&self, destination: &Destination) -> Vec<T> {
        let mut found = Vec::from_iter(self.exact.get(destination).into_iter().flatten().copied());
        if let Some(root) = self.wildcards.get(&(destination.kind, destination.owner)) {
            root.find(destination.name.split('.'), &mut found);
            found.sort();
            found.dedup();
        }
        found
    }
}

impl<T: Copy + Ord> Node<T> {
    /// Removes a value from the pattern with these segments. Returns whether the node is now empty.
    fn remove(&mut self, mut segments: std::str::Split<char>, value: T) -> bool {
        match segments.next() {
            None => _ = self.values.remove(&value),
            Some(segment) => {
                if self.children.get_mut(segment).is_some_and(|child| child.remove(segments, value)) {
                    self.children.remove(segment);
                }
            }
        }
        self.values.is_empty() && self.children.is_empty()
    }

    fn find(&self, mut segments: std::str::Split<char>, found: &mut Vec<T>) {
        found.extend(self.children.get(Segment::REST).into_iter().flat_map(|rest| &rest.values));
        let Some(segment) = segments.next() else { return found.extend(&self.values) };
        let literal = self.children.get(segment).filter(|_| segment != Segment::ANY);
        for child in literal.into_iter().chain(self.children.get(Segment::ANY)) {
            child.find(segments.clone(), found);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn naive(pattern: &[&str], name: &[&str]) -> bool {
        match (pattern, name) {
            ([">"], _) | ([], []) => true,
            ([first, pattern @ ..], [segment, name @ ..]) => {
                (*first == "*" || first == segment) && naive(pattern, name)
            }
            _ => false,
        }
    }

    fn segments() -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(prop::sample::select(vec!["a", "b", "", "*", ">", "a*"]), 1..5)
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn the_index_and_a_pattern_agree_with_a_naive_matcher(
            patterns in prop::collection::vec((segments(), any::<bool>()), 0..30),
            name in segments(),
        ) {
            let pattern = |number: usize| Pattern(Destination::topic(&patterns[number].0.join(".")));
            let (destination, mut index) = (Destination::topic(&name.join(".")), PatternIndex::default());
            let (kept, removed): (Vec<_>, Vec<_>) = (0..patterns.len()).partition(|&number| patterns[number].1);
            (0..patterns.len()).for_each(|number| index.insert(&pattern(number), number));
            removed.iter().for_each(|&number| index.remove(&pattern(number), number));

            let expected: BTreeSet<_> = kept.iter().copied().filter(|&number| naive(&patterns[number].0, &name)).collect();
            prop_assert!(index.find(&destination).iter().eq(&expected));
            prop_assert!(kept.iter().all(|number| pattern(*number).matches(&destination) == expected.contains(number)));

            kept.iter().for_each(|&number| index.remove(&pattern(number), number));
            prop_assert!(index.exact.is_empty() && index.wildcards.is_empty());
        }
    }
}
