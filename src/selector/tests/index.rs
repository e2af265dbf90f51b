//! The index, against evaluating every selector.

use proptest::prelude::*;
use proptest::sample::select;

use super::types::typed;
use super::{message, parse};
use crate::selector::{Selector, SelectorIndex};

const NAMES: [&str; 12] = [
    "five",
    "byte",
    "long",
    "half",
    "yes",
    "word",
    "nan",
    "JMSPriority",
    "JMSRedelivered",
    "JMSXDeliveryCount",
    "JMSXGroupSeq",
    "JMSCorrelationID",
];
const TEXTS: [&str; 12] =
    ["5", "05", " 5.0 ", "4", "0.5", "-0.0", "0", "7", "true", " FALSE", "x", "9223372036854775807"];
const NUMBERS: [&str; 9] = ["5", "5.0", "4", "0.5", "0", "0.0", "1", "7", "9223372036854775807"];

fn literal() -> impl Strategy<Value = String> {
    prop_oneof![select(&TEXTS).prop_map(|text| format!("'{text}'")), select(&NUMBERS).prop_map(String::from)]
}

fn condition() -> impl Strategy<Value = String> {
    let test = (select(&NAMES), literal(), literal(), 0..8).prop_map(|(name, a, b, form)| match form {
        0 | 1 => format!("{name} = {a}"),
        2 => format!("{a} = {name}"),
        3 | 4 => format!("{name} IN ({a}, {b})"),
        5 => format!("{name} = TRUE"),
        6 => format!("{name} = FALSE"),
        _ => format!("{name} <> {a}"),
    });
    test.prop_recursive(2, 6, 2, |inner| {
        (inner.clone(), select(&["AND", "AND", "OR", "AND NOT"]), inner)
            .prop_map(|(a, operator, b)| format!("({a}) {operator} ({b})"))
    })
}

fn index_of(selectors: &[Selector]) -> SelectorIndex<usize> {
    let mut index = SelectorIndex::default();
    selectors.iter().enumerate().for_each(|(number, selector)| index.insert(Some(selector), number));
    index
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn the_index_finds_every_selector_that_matches(
        texts in prop::collection::vec(condition(), 1..40),
        headers in prop::collection::vec((select(&NAMES), select(&TEXTS)), 0..12),
        redelivered in any::<bool>(),
    ) {
        let selectors = Vec::from_iter(texts.iter().map(|text| parse(text)));
        let mut index = index_of(&selectors);
        for message in [message(&headers), typed()] {
            let mut found = Vec::new();
            index.find(&message, redelivered, 0, &mut found);
            for (number, selector) in selectors.iter().enumerate() {
                prop_assert!(found.contains(&number) || !selector.matches(&message, redelivered, 0), "{selector:?}");
            }
        }
        selectors.iter().enumerate().for_each(|(number, selector)| index.remove(Some(selector), number));
        prop_assert!(index.is_empty());
    }
}

#[test]
fn a_message_has_few_candidates_among_selectors_that_require_an_equality() {
    let forms = ["k = '#'", "# = k", "k IN ('#', 'x#')", "t = 'a' AND k = # AND n > 0", "k = # OR other = #"];
    for form in forms {
        let selectors =
            Vec::from_iter((0..1000).map(|number| parse(&form.replace('#', &number.to_string()))));
        let mut found = Vec::new();
        index_of(&selectors).find(&message(&[("t", "a"), ("k", "500")]), false, 0, &mut found);
        assert!(found.contains(&500) && found.len() <= 4, "{form}: {found:?}");
    }
}
