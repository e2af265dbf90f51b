//! Parsers for words, symbols and literals. Each also consumes the white space after its token, so that an
//! error points at the start of the next one.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{is_a, tag, take_till, take_while};
use nom::character::complete::{char, digit1, hex_digit1, one_of, satisfy};
use nom::combinator::{opt, recognize, verify};
use nom::multi::many0_count;
use nom::sequence::{preceded, terminated};

use super::error::{ParseFailure, Parsed, Problem};
use super::value::Number;

/// Skips white space and comments.
pub fn whitespace(input: &str) -> Parsed<'_, usize> {
    let line_comment = preceded(tag("--"), take_till(|c| c == '\n' || c == '\r'));
    many0_count(alt((is_a(" \t\n\r\x0c"), line_comment, block_comment))).parse(input)
}

fn block_comment(input: &str) -> Parsed<'_, &str> {
    let (inside, _) = tag("/*")(input)?;
    let (comment, rest) = inside.split_once("*/").ok_or(Problem::Unclosed("comment").at(input))?;
    Ok((rest, comment))
}

pub fn symbol<'a>(text: &'static str) -> impl Parser<&'a str, Output = &'a str, Error = ParseFailure> {
    terminated(tag(text), whitespace)
}

pub fn keyword<'a>(name: &'static str) -> impl Parser<&'a str, Output = &'a str, Error = ParseFailure> {
    verify(word, move |word: &str| word.eq_ignore_ascii_case(name))
}

/// Parses a keyword or an unquoted name. As in ActiveMQ these are ASCII, and other names go in double
/// quotes.
pub fn word(input: &str) -> Parsed<'_, &str> {
    let letters = (satisfy(|c| is_word_character(c) && !c.is_ascii_digit()), take_while(is_word_character));
    terminated(recognize(letters), whitespace).parse(input)
}

pub fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '$'
}

pub fn string(input: &str) -> Parsed<'_, String> {
    quoted(input, '\'', "string")
}

pub fn quoted_name(input: &str) -> Parsed<'_, String> {
    match quoted(input, '"', "name")? {
        (_, name) if name.is_empty() => Err(Problem::Expected("a name").at(input)),
        found => Ok(found),
    }
}

/// Parses text between quotes, in which the quote itself is written twice.
fn quoted<'a>(input: &'a str, quote: char, what: &'static str) -> Parsed<'a, String> {
    let (mut rest, _) = char(quote)(input)?;
    let mut text = String::new();
    loop {
        let (piece, after) = rest.split_once(quote).ok_or(Problem::Unclosed(what).at(input))?;
        text.push_str(piece);
        match after.strip_prefix(quote) {
            Some(more) => rest = more,
            None => return Ok((whitespace(after)?.0, text)),
        }
        text.push(quote);
    }
}

/// Parses a number with its sign. The sign is part of the literal, because `i64::MIN` is not the negation
/// of any `i64`.
pub fn number(input: &str) -> Parsed<'_, Number> {
    let (unsigned, sign) = opt(alt((symbol("-"), symbol("+")))).parse(input)?;
    let sign = if sign == Some("-") { -1 } else { 1 };
    let (rest, number) = if let (rest, Some(text)) = opt(float).parse(unsigned)? {
        (rest, text.parse().ok().and_then(|magnitude: f64| Number::finite(magnitude * f64::from(sign))))
    } else {
        let (rest, (digits, radix)) = integer(unsigned)?;
        let signed = u64::from_str_radix(digits, radix).map(|value| i128::from(value) * i128::from(sign));
        (rest, signed.ok().and_then(|value| value.try_into().ok()).map(Number::Integer))
    };
    let number = number.ok_or(Problem::OutOfRange.at(input))?;
    Ok((whitespace(rest)?.0, number))
}

/// Parses a floating-point literal, and returns it without Java's suffix. `1.1f` is read as a double too,
/// so that it equals the header `1.1`.
fn float(input: &str) -> Parsed<'_, &str> {
    let suffix = || one_of("fFdD");
    let exponent = || recognize((one_of("eE"), opt(one_of("+-")), digit1));
    let fractional = alt((
        recognize((digit1, char('.'), opt(digit1), opt(exponent()))),
        recognize((char('.'), digit1, opt(exponent()))),
        recognize((digit1, exponent())),
    ));
    alt((terminated(fractional, opt(suffix())), terminated(digit1, suffix()))).parse(input)
}

/// Parses an integer literal by Java's rules, and returns its digits and their radix.
fn integer(input: &str) -> Parsed<'_, (&str, u32)> {
    let hexadecimal = preceded((char('0'), one_of("xX")), hex_digit1).map(|digits| (digits, 16));
    let plain = digit1.map(|digits: &str| (digits, if digits.starts_with('0') { 8 } else { 10 }));
    match terminated(alt((hexadecimal, plain)), opt(one_of("lL"))).parse(input)? {
        (_, (digits, 8)) if digits.contains(['8', '9']) => Err(Problem::NotOctal.at(input)),
        found => Ok(found),
    }
}
