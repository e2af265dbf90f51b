//! The grammar of a frame's head: a command line, then header lines.

use std::borrow::Cow;

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag};
use nom::character::complete::char;
use nom::combinator::{cond, map_opt, opt, rest};
use nom::multi::fold_many0;
use nom::sequence::{preceded, separated_pair, terminated};
use nom::{IResult, Parser};

use super::{Command, Frame, Version};
use crate::model::Headers;

/// Reads whole lines, without the blank one that ends them. `None` if the command is unknown.
pub fn head(text: &str, version: Version) -> Option<Frame> {
    let (lines, command) = command(text).ok()?;
    let has_escapes = !command.is_handshake() && lines.contains('\\');
    let add = |mut headers: Headers, (name, value)| {
        match version {
            Version::V1_0 if !command.is_handshake() => headers.push(str::trim(name), str::trim(value)),
            _ if has_escapes => headers.push(&unescape(name, version), &unescape(value, version)),
            _ => headers.push(name, value),
        }
        headers
    };
    let (_, headers) = fold_many0(header, || Headers::with_capacity(lines.len()), add).parse(lines).ok()?;
    Some(Frame { headers, ..Frame::new(command) })
}

fn command(input: &str) -> IResult<&str, Command> {
    map_opt(line, |name| Command::ALL.into_iter().find(|command| command.name() == name.trim_ascii()))
        .parse(input)
}

/// Later colons belong to the value. A line without one is a name with an empty value.
fn header(input: &str) -> IResult<&str, (&str, &str)> {
    line.and_then(separated_pair(up_to(b':'), opt(char(':')), rest)).parse(input)
}

fn line(input: &str) -> IResult<&str, &str> {
    terminated(up_to(b'\n'), char('\n'))
        .map(|line: &str| line.strip_suffix('\r').unwrap_or(line))
        .parse(input)
}

/// As `take_till`, which would decode each character, for an ASCII byte.
fn up_to(byte: u8) -> impl Fn(&str) -> IResult<&str, &str> {
    move |input| {
        let (taken, rest) = input.split_at(memchr::memchr(byte, input.as_bytes()).unwrap_or(input.len()));
        Ok((rest, taken))
    }
}

/// An unknown escape is kept as it is, for the sake of Windows paths.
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
