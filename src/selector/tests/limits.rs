//! No input exhausts the stack or the clock.

use std::thread;

use proptest::prelude::*;
use proptest::sample::select;

use super::{Selector, message, parse, truth};
use crate::selector::MAX_DEPTH;

/// Half of what a task has, and unoptimised frames are the larger ones.
fn on_a_small_stack(test: fn()) {
    thread::Builder::new().stack_size(1 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn nesting_works_up_to_the_limit_and_is_refused_past_it() {
    on_a_small_stack(|| {
        for (open, core, close) in [
            ("(", "b", ")"),
            ("NOT ", "b", ""),
            ("- ", "n = 5", ""),
            ("q OR b AND b <> (", "b", ") NOT IN (1)"),
        ] {
            let nested = |depth| format!("{}{core}{}", open.repeat(depth), close.repeat(depth));
            parse(&nested(MAX_DEPTH)).matches(&message(&[("b", "true"), ("n", "5")]), false, 0);
            for depth in [MAX_DEPTH + 1, 60_000] {
                let error = Selector::parse(&nested(depth)).unwrap_err().to_string();
                assert!(error.ends_with("(nested more than 32 deep)"), "{open} {error}");
            }
        }
        // The way down that passes through the most functions.
        let longest = "a OR a AND a = a BETWEEN 1 AND 1 + 1 * (".repeat(MAX_DEPTH + 1);
        assert!(Selector::parse(&longest).unwrap_err().to_string().contains("nested"));
    });
}

#[test]
fn flat_chains_have_no_limit() {
    on_a_small_stack(|| {
        for (start, link, end) in [
            ("", "q OR ", "n = 5"),
            ("", "(n=5)AND", "(TRUE)"),
            ("", "n-n+", "n = 5"),
            ("", "1*", "n = 5"),
            ("n IN (", "1,'a',", "5)"),
            ("n", "/**/", "= 5"),
            ("n <> '", "''", "'"),
        ] {
            let text = format!("{start}{}{end}", link.repeat(65_536 / link.len()));
            assert!(parse(&text).matches(&message(&[("n", "5")]), false, 0), "{link}");
        }
    });
}

#[test]
fn like_does_not_backtrack() {
    let message = message(&[("s", &"a".repeat(60_000))]);
    for pattern in ["%a".repeat(20_000), "%a_".repeat(10_000), format!("%{}", "a".repeat(30_000))] {
        assert_eq!(truth(&format!("s LIKE '{pattern}%'"), &message), Some(true));
        assert_eq!(truth(&format!("s LIKE '{pattern}b%'"), &message), Some(false));
    }
}

const PIECES: &str = "a|é|İ|'|'é'|\"|(|)|,| | |0|9|0x|.|e|L|-|+|*|/|%|=|<|>|!|\n|\0| NOT | AND | IN | IS | LIKE | ESCAPE |NULL";

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn any_text_is_parsed_or_refused(
        pieces in prop::collection::vec(select(Vec::from_iter(PIECES.split('|'))), 0..10)
    ) {
        if let Ok(selector) = Selector::parse(&pieces.concat()) {
            selector.matches(&message(&[("a", "9")]), false, 0);
        }
    }
}
