//! Compares selectors with a naive evaluator that shares no code with them.
//!
//! Each strategy yields a random tree as its text, together with the value that it must have.

use std::cmp::Ordering;

use proptest::prelude::*;
use proptest::sample::select;

use super::{message, truth};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Naive {
    Null,
    Bool(bool),
    Int(i128),
    Real(f64),
    Str(&'static str),
}

use Naive::{Bool, Int, Null, Real, Str};

/// Each header's name and text, and what the text reads as.
const HEADERS: [(&str, &str, Naive); 10] = [
    ("five", "5", Int(5)),
    ("ten", "010", Int(10)),
    ("zero", "0", Int(0)),
    ("minus", "-3", Int(-3)),
    ("half", "2.5", Real(2.5)),
    ("most", "9223372036854775807", Int(i64::MAX as i128)),
    ("yes", "true", Bool(true)),
    ("no", "FALSE", Bool(false)),
    ("word", "it's", Null),
    ("empty", "", Null),
];

const OR: u8 = 0;
const AND: u8 = 1;
const NOT: u8 = 2;
const EQUALITY: u8 = 3;
const RELATION: u8 = 4;
const SUM: u8 = 5;
const PRODUCT: u8 = 6;
const ATOM: u8 = 7;

#[derive(Clone, Debug)]
struct Tree {
    text: String,
    precedence: u8,
    value: Naive,
}

impl Tree {
    fn new(text: impl ToString, precedence: u8, value: Naive) -> Self {
        Self { text: text.to_string(), precedence, value }
    }

    /// Parentheses only where they are needed, so that the parser's precedence is tested too.
    fn at(&self, precedence: u8) -> String {
        if self.precedence < precedence { format!("({})", self.text) } else { self.text.clone() }
    }
}

fn read(value: Naive) -> Naive {
    let Str(text) = value else { return value };
    HEADERS.iter().find(|header| header.1 == text).unwrap().2
}

fn calculate(left: Naive, operator: char, right: Naive) -> Naive {
    let result = match (read(left), operator, read(right)) {
        (_, '/' | '%', Int(0)) => Null,
        (Int(a), '+', Int(b)) => Int(a + b),
        (Int(a), '-', Int(b)) => Int(a - b),
        (Int(a), '*', Int(b)) => Int(a * b),
        (Int(a), '%', Int(b)) => Int(a % b),
        (Int(a), '/', Int(b)) if a % b == 0 => Int(a / b),
        (Int(a), _, b) => calculate(Real(a as f64), operator, b),
        (a, _, Int(b)) => calculate(a, operator, Real(b as f64)),
        (Real(a), '+', Real(b)) => Real(a + b),
        (Real(a), '-', Real(b)) => Real(a - b),
        (Real(a), '*', Real(b)) => Real(a * b),
        (Real(a), '/', Real(b)) => Real(a / b),
        (Real(a), '%', Real(b)) => Real(a % b),
        _ => Null,
    };
    match result {
        Int(int) if i64::try_from(int).is_err() => Null,
        Real(real) if !real.is_finite() => Null,
        _ => result,
    }
}

fn compare(left: Naive, operator: &str, right: Naive) -> Naive {
    let mixed = |int: i128, real: f64| (int, 0.0).partial_cmp(&(real.trunc() as i128, real.fract()));
    let is_number = |value| matches!(read(value), Int(_) | Real(_));
    let order = match (left, right) {
        (Null, _) | (_, Null) => return Null,
        (Str(a), Str(b)) if matches!(operator, "=" | "<>") || !is_number(left) || !is_number(right) => {
            a.partial_cmp(b)
        }
        _ => match (read(left), read(right)) {
            (Bool(a), Bool(b)) => a.partial_cmp(&b),
            (Int(a), Int(b)) => a.partial_cmp(&b),
            (Real(a), Real(b)) => a.partial_cmp(&b),
            (Int(a), Real(b)) => mixed(a, b),
            (Real(a), Int(b)) => mixed(b, a).map(Ordering::reverse),
            _ => None,
        },
    };
    Bool(match order {
        _ if operator == "<>" => order != Some(Ordering::Equal),
        Some(Ordering::Less) => operator.contains('<'),
        Some(Ordering::Equal) => operator.contains('='),
        Some(Ordering::Greater) => operator.contains('>'),
        None => false,
    })
}

/// With false, unknown and true as 0, 1 and 2, AND is the minimum and OR the maximum.
fn rank(value: Naive) -> usize {
    if value == Null { 1 } else { 2 * usize::from(read(value) == Bool(true)) }
}

const BY_RANK: [Naive; 3] = [Bool(false), Null, Bool(true)];

fn header() -> impl Strategy<Value = Tree> {
    prop_oneof![
        8 => select(&HEADERS[..]).prop_map(|(name, text, _)| Tree::new(name, ATOM, Str(text))),
        1 => Just(Tree::new("absent", ATOM, Null)),
    ]
}

fn literal() -> impl Strategy<Value = Tree> {
    let quoted = |text: &'static str| Tree::new(format!("'{}'", text.replace('\'', "''")), ATOM, Str(text));
    prop_oneof![number(), select(&HEADERS[..]).prop_map(move |(_, text, _)| quoted(text))]
}

fn number() -> impl Strategy<Value = Tree> {
    let extremes = select(vec![i64::MIN, i64::MAX, i64::MAX - 1]);
    prop_oneof![
        6 => (-3..11i128).prop_map(|int| Tree::new(int, ATOM, Int(int))),
        1 => extremes.prop_map(|int| Tree::new(int, ATOM, Int(int.into()))),
        2 => select(vec![0.0, -0.5, 2.5, 5.0, 2f64.powi(63), 1e308])
            .prop_map(|real| Tree::new(format!("{real:?}"), ATOM, Real(real))),
    ]
}

fn arithmetic() -> BoxedStrategy<Tree> {
    let tree = prop_oneof![number(), header()].prop_recursive(3, 8, 2, |inner| {
        let binary = (inner.clone(), select(vec!['+', '-', '*', '/', '%']), inner.clone());
        prop_oneof![
            4 => binary.prop_map(|(a, operator, b)| {
                let level = if "+-".contains(operator) { SUM } else { PRODUCT };
                let text = format!("{} {operator} {}", a.at(level), b.at(level + 1));
                Tree::new(text, level, calculate(a.value, operator, b.value))
            }),
            1 => inner.prop_map(|a| {
                Tree::new(format!("- {}", a.at(ATOM)), ATOM, calculate(Int(0), '-', a.value))
            }),
        ]
    });
    prop_oneof![number(), header(), tree].boxed()
}

fn equality(side: BoxedStrategy<Tree>) -> impl Strategy<Value = Tree> {
    (side.clone(), select(vec!["=", "<>"]), side).prop_map(|(a, operator, b)| {
        let text = format!("{} {operator} {}", a.at(RELATION), b.at(RELATION));
        Tree::new(text, EQUALITY, compare(a.value, operator, b.value))
    })
}

fn predicate() -> impl Strategy<Value = Tree> {
    let term = arithmetic();
    let not = || select(vec!["", "NOT "]);
    let negate = |not: &str, rank: usize| BY_RANK[if not.is_empty() { rank } else { 2 - rank }];
    prop_oneof![
        header(),
        any::<bool>().prop_map(|truth| Tree::new(truth, ATOM, Bool(truth))),
        equality(prop_oneof![term.clone(), literal()].boxed()),
        (term.clone(), select(vec!["<", "<=", ">", ">="]), term.clone()).prop_map(|(a, operator, b)| {
            Tree::new(
                format!("{}{operator}{}", a.text, b.text),
                RELATION,
                compare(a.value, operator, b.value),
            )
        }),
        (term.clone(), not(), term.clone(), term.clone()).prop_map(move |(a, not, low, high)| {
            let within =
                rank(compare(a.value, ">=", low.value)).min(rank(compare(a.value, "<=", high.value)));
            let text = format!("{} {not}BETWEEN {} AND {}", a.text, low.text, high.text);
            Tree::new(text, RELATION, negate(not, within))
        }),
        (term.clone(), not(), prop::collection::vec(literal(), 1..5)).prop_map(move |(a, not, members)| {
            let found = members.iter().map(|member| rank(compare(a.value, "=", member.value))).max().unwrap();
            let members: Vec<_> = members.into_iter().map(|member| member.text).collect();
            Tree::new(format!("{} {not}IN ({})", a.text, members.join(",")), RELATION, negate(not, found))
        }),
        (term, not()).prop_map(move |(a, not)| {
            Tree::new(format!("{} IS {not}NULL", a.text), EQUALITY, negate(not, rank(Bool(a.value == Null))))
        }),
    ]
}

fn condition() -> impl Strategy<Value = Tree> {
    predicate().prop_recursive(3, 8, 2, |inner| {
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(a, b)| {
                let value = BY_RANK[rank(a.value).max(rank(b.value))];
                Tree::new(format!("{} OR {}", a.text, b.text), OR, value)
            }),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| {
                let value = BY_RANK[rank(a.value).min(rank(b.value))];
                Tree::new(format!("{} and {}", a.at(AND), b.at(AND)), AND, value)
            }),
            inner.clone().prop_map(|a| Tree::new(
                format!("NOT {}", a.at(NOT)),
                NOT,
                BY_RANK[2 - rank(a.value)]
            )),
            equality(inner),
        ]
    })
}

fn like(pattern: &[char], escape: Option<char>, text: &[char]) -> bool {
    let one = |wanted: Option<char>, rest| {
        text.first().is_some_and(|&first| wanted.unwrap_or(first) == first) && like(rest, escape, &text[1..])
    };
    match pattern {
        [] => text.is_empty(),
        [first, next, rest @ ..] if Some(*first) == escape && ("%_".contains(*next) || next == first) => {
            one(Some(*next), rest)
        }
        ['%', rest @ ..] => (0..=text.len()).any(|skipped| like(rest, escape, &text[skipped..])),
        ['_', rest @ ..] => one(None, rest),
        [literal, rest @ ..] => one(Some(*literal), rest),
    }
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn a_random_condition_has_its_naive_value(tree in condition()) {
        let message = message(&HEADERS.map(|(name, text, _)| (name, text)));
        prop_assert_eq!(truth(&tree.text, &message).map_or(Null, Bool), BY_RANK[rank(tree.value)]);
    }

    #[test]
    fn like_agrees_with_a_naive_matcher(
        pattern in prop::collection::vec(select(vec!['a', 'a', 'é', '%', '%', '%', '_', '!']), 0..7),
        escape in select(vec![None, Some('!'), Some('!'), Some('%')]),
        text in prop::collection::vec(select(vec!['a', 'a', 'a', 'é', 'é', '%', '_', '!']), 0..7),
    ) {
        let clause = escape.map_or(String::new(), |escape| format!("ESCAPE '{escape}'"));
        let selector = format!("s LIKE '{}' {clause}", String::from_iter(&pattern));
        let message = message(&[("s", &String::from_iter(&text))]);
        prop_assert_eq!(truth(&selector, &message), Some(like(&pattern, escape, &text)));
    }
}
