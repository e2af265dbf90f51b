//! Finds header names with hyphens, such as `order-id`, that a selector would read as subtractions.
//!
//! `price-discount > 5` is arithmetic. But a difference is never a string or a boolean, and nobody
//! asks whether it is NULL, so in those places the writer has meant a header's name.

use std::ops::Range;

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::take_while1;
use nom::character::complete::{anychar, char};
use nom::combinator::{iterator, recognize};
use nom::multi::many0_count;
use nom::sequence::terminated;

use super::error::Parsed;
use super::token::{is_word_character, quoted_name, string, whitespace};

/// The byte range of the first hyphenated name that stands where a number makes no sense.
pub fn misused_name(text: &str) -> Option<Range<usize>> {
    let (places, tokens): (Vec<_>, Vec<_>) = tokens(text).unzip();
    let is_misused = |index: usize| {
        let (before, after) = (&tokens[..index], &tokens[index + 1..]);
        let parentheses = before.iter().rev().zip(after).take_while(|pair| pair == &(&"(", &")")).count();
        let (before, after) = (&before[..index - parentheses], &after[parentheses..]);
        tests_text_or_null(after) || compares_with_text(before.iter().rev().copied())
    };
    (0..tokens.len())
        .find(|&index| is_hyphenated(tokens[index]) && is_misused(index))
        .map(|index| places[index].clone())
}

/// The byte range of the hyphenated name, if any, that includes this offset.
pub fn name_at(text: &str, offset: usize) -> Option<Range<usize>> {
    tokens(text)
        .find(|(place, token)| place.contains(&offset) && is_hyphenated(token))
        .map(|(place, _)| place)
}

/// Splits a selector into tokens, each with its byte range. Words that hyphens join are one token.
fn tokens(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let start = whitespace(text).map_or("", |(rest, _)| rest);
    let located = move |input| {
        let offset = text.len() - str::len(input);
        token(input).map(|(rest, token)| (rest, (offset..offset + token.len(), token)))
    };
    iterator(start, located)
}

fn token(input: &str) -> Parsed<'_, &str> {
    let word = || take_while1(is_word_character);
    let words = recognize((word(), many0_count((char('-'), word()))));
    let operator = take_while1(|character| "<>=!".contains(character));
    terminated(
        alt((recognize(string), recognize(quoted_name), words, operator, recognize(anychar))),
        whitespace,
    )
    .parse(input)
}

fn is_hyphenated(token: &str) -> bool {
    token.starts_with(|first: char| is_word_character(first) && !first.is_ascii_digit())
        && token.contains('-')
}

/// Whether these tokens, which follow an operand, treat it as text or ask whether it is there.
fn tests_text_or_null(following: &[&str]) -> bool {
    let following = match following {
        [not, rest @ ..] if not.eq_ignore_ascii_case("NOT") => rest,
        all => all,
    };
    let is_between = |keyword: &str| keyword.eq_ignore_ascii_case("BETWEEN");
    match following {
        [keyword, low, ..] if is_between(keyword) && is_text_or_boolean(low) => true,
        [keyword, _, _, high, ..] if is_between(keyword) => is_text_or_boolean(high),
        [keyword, ..] if keyword.eq_ignore_ascii_case("IS") || keyword.eq_ignore_ascii_case("LIKE") => true,
        [keyword, "(", member, ..] if keyword.eq_ignore_ascii_case("IN") => is_text_or_boolean(member),
        _ => compares_with_text(following.iter().copied()),
    }
}

/// Whether an operand is compared with a string or a boolean. `neighbours` are the tokens on one side of
/// it, nearest first.
fn compares_with_text<'a>(mut neighbours: impl Iterator<Item = &'a str>) -> bool {
    matches!(neighbours.next(), Some("=" | "<>" | "!=" | "<" | "<=" | ">" | ">="))
        && neighbours.find(|token| !matches!(*token, "(" | ")")).is_some_and(is_text_or_boolean)
}

fn is_text_or_boolean(token: &str) -> bool {
    token.starts_with('\'') || token.eq_ignore_ascii_case("TRUE") || token.eq_ignore_ascii_case("FALSE")
}
