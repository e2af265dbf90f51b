//! A selector is refused, or it obeys three-valued logic.
//!
//! The input is a selector, and then the names and values of a message's headers, each after a `~`.

use itertools::Itertools;

use super::common::NOW;
use crate::model::{Destination, Message};
use crate::selector::Selector;

pub fn selectors(input: &[u8]) {
    let input = String::from_utf8_lossy(input).replace('\0', "");
    let mut parts = input.split('~');
    let text = parts.next().unwrap_or_default();
    let message =
        Message { properties: parts.tuples().collect(), ..Message::new(Destination::queue("a"), NOW) };
    let holds = match Selector::parse(text) {
        Ok(selector) => selector.matches(&message, true, 1),
        Err(error) => return assert!(!error.to_string().contains(char::is_control)),
    };
    // The line feed ends a comment.
    let ask = |question: &str| match Selector::parse(&question.replace('X', &format!("({text}\n)"))) {
        Ok(selector) => Some(selector.matches(&message, true, 1)),
        Err(error) if error.to_string().contains("deep") => None,
        Err(error) => panic!("{question} {error}"),
    };
    let questions = ["X", "NOT NOT X", "NOT X", "X OR NOT X", "X IS NULL"];
    if let [Some(same), Some(twice), Some(fails), Some(is_known), Some(is_unknown)] = questions.map(ask) {
        assert_eq!([same, twice, is_known], [holds, holds, holds || fails]);
        assert_eq!([holds, fails, is_unknown].into_iter().filter(|&answer| answer).count(), 1);
    }
}
