//! The grammar of a frame's head: a command line, then header lines.

use std::borrow::Cow;

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag};
use nom::character::complete::char;
use nom::combinator::{cond, map_opt, opt, rest};
use nom::multi::fold_many0;
use nom::sequence::{preceded, separated_pair};
use nom::{IResult, Parser};

use super::{Command, Version};
use crate::model::Headers;
use crate::protocol::options::{Field, Fields};

/// The lines of a head, given where each one's line feed is.
pub fn lines<'a>(text: &'a str, ends: &[usize]) -> impl ExactSizeIterator<Item = &'a str> {
    let mut start = 0;
    ends.iter().map(move |&end| {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        line.strip_suffix('\r').unwrap_or(line)
    })
}

pub fn command(line: &str) -> Option<Command> {
    Command::ALL.into_iter().find(|command| command.name() == line.trim_ascii())
}

/// Parses header lines. The fields point into the lines, or into `unescaped` if the lines have escapes.
pub fn headers<'a>(
    lines: impl ExactSizeIterator<Item = &'a str>,
    encoding: HeaderEncoding,
    unescaped: &'a mut Headers,
) -> Fields<'a> {
    let pairs = lines.map(|line| header(line).map_or((line, ""), |(_, pair)| pair));
    match encoding {
        HeaderEncoding::Literal => pairs.map(|(name, value)| Field { name, value }).collect(),
        HeaderEncoding::Padded => {
            pairs.map(|(name, value)| Field { name: name.trim(), value: value.trim() }).collect()
        }
        HeaderEncoding::Escaped(version) => {
            pairs.for_each(|(name, value)| {
                unescaped.push(&unescape(name, version), &unescape(value, version))
            });
            Fields::new(unescaped)
        }
    }
}

/// How the header lines of one frame are to be read.
#[derive(Clone, Copy)]
pub enum HeaderEncoding {
    /// Names and values are taken as they are.
    Literal,
    /// STOMP 1.0: there are no escapes, and spaces around names and values are dropped.
    Padded,
    /// The head has backslashes, which are escapes of this version.
    Escaped(Version),
}

impl HeaderEncoding {
    pub fn of(head: &str, command: Command, version: Version) -> Self {
        match version {
            _ if command.is_handshake() => Self::Literal,
            Version::V1_0 => Self::Padded,
            _ if memchr::memchr(b'\\', head.as_bytes()).is_some() => Self::Escaped(version),
            _ => Self::Literal,
        }
    }
}

/// Splits a line at its first colon. A line without one is a name with an empty value.
#[inline]
fn header(line: &str) -> IResult<&str, (&str, &str)> {
    separated_pair(name, opt(tag(":")), rest).parse(line)
}

/// Takes a line up to its first colon. It is faster than nom's `take_till`, which decodes each character.
fn name(line: &str) -> IResult<&str, &str> {
    let (name, rest) = line.split_at(line.bytes().position(|byte| byte == b':').unwrap_or(line.len()));
    Ok((rest, name))
}

/// Replaces a text's escapes. An unknown escape is kept as it is, for the sake of Windows paths.
fn unescape(text: &str, version: Version) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let carriage_return = map_opt(cond(version == Version::V1_2, char('r')), |found| found.and(Some("\r")));
    let escape = alt((char('n').map(|_| "\n"), char('c').map(|_| ":"), tag("\\"), carriage_return));
    let piece = alt((is_not("\\"), preceded(char('\\'), escape), tag("\\")));
    let unescaped: IResult<&str, String> =
        fold_many0(piece, String::new, |done, piece| done + piece).parse(text);
    unescaped.map_or(text.into(), |(_, unescaped)| unescaped.into())
}
