//! Which messages have arrived, at a bit each.

use foldhash::HashMap;

const WORDS_IN_BLOCK: usize = 64;
const BITS_IN_BLOCK: u64 = 64 * WORDS_IN_BLOCK as u64;

/// A set of message numbers. It is kept in blocks, so that one high number does not cost the memory of all
/// below it.
#[derive(Default)]
pub struct Ledger(HashMap<u64, [u64; WORDS_IN_BLOCK]>);

impl Ledger {
    /// Adds a number, and returns whether it is new.
    pub fn insert(&mut self, number: u64) -> bool {
        let block = self.0.entry(number / BITS_IN_BLOCK).or_insert([0; WORDS_IN_BLOCK]);
        let (word, bit) = (&mut block[(number % BITS_IN_BLOCK / 64) as usize], 1 << (number % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_number_is_new_once() {
        let mut ledger = Ledger::default();
        let numbers = || (0..3 * BITS_IN_BLOCK).chain([u64::MAX]);
        assert!(numbers().all(|number| ledger.insert(number)));
        assert!(!numbers().any(|number| ledger.insert(number)));
        assert_eq!(ledger.0.len(), 4);
    }
}
