//! Why a selector is refused, and where.

use std::ops::Range;

use nom::error::{ErrorKind, ParseError};

use super::MAX_DEPTH;
use crate::message::clip;

/// Why a selector is refused. Each message continues a sentence that starts with the header that held it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SyntaxError {
    /// A syntax error. The position is counted in characters, from 1.
    #[error("has a syntax error at position {position} ({problem})")]
    At { position: usize, problem: Problem },
    #[error("reads {0} as a subtraction (for the header of that name, write \"{0}\" in double quotes)")]
    HyphenatedName(Box<str>),
    /// A syntax error that quoting the name would not cure, and a hyphenated name.
    #[error("{0}, and {1}")]
    Both(Box<Self>, Box<Self>),
}

impl SyntaxError {
    pub(super) fn hyphenated_name(text: &str, name: Range<usize>) -> Self {
        Self::HyphenatedName(clip(&text[name], 200).into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("the {0} is not closed")]
    Unclosed(&'static str),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("the number is out of range")]
    OutOfRange,
    #[error("a number with a leading 0 is octal")]
    NotOctal,
    #[error("test for NULL with IS NULL")]
    ComparedWithNull,
    #[error("nested more than {MAX_DEPTH} deep")]
    TooDeep,
}

/// The error type of the nom parsers. Most only mean "try the next alternative", so the position in
/// characters is not worked out until the parse has failed.
#[derive(Debug)]
pub struct ParseFailure {
    /// The length of the input that remains where the problem is.
    pub bytes_left: usize,
    pub problem: Problem,
}

pub type Parsed<'a, T> = nom::IResult<&'a str, T, ParseFailure>;

impl Problem {
    /// Ends the parse with this problem, located at the start of `input`.
    pub fn at(self, input: &str) -> nom::Err<ParseFailure> {
        nom::Err::Failure(ParseFailure { bytes_left: input.len(), problem: self })
    }
}

impl ParseError<&str> for ParseFailure {
    /// Reports a missing value. Everywhere but at the start of an operand, the grammar says itself what it
    /// expects.
    fn from_error_kind(input: &str, _: ErrorKind) -> Self {
        Self { bytes_left: input.len(), problem: Problem::Expected("a value") }
    }

    fn append(_: &str, _: ErrorKind, failure: Self) -> Self {
        failure
    }
}
