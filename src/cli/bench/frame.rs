//! A broker's frame, read where it lies.
//!
//! The broker's own codec copies and unescapes every header. Here that would cost as much as the
//! work that is being measured.

use anyhow::{Context, Result, ensure};
use memchr::{memchr, memchr_iter};

#[derive(Debug, Default, PartialEq)]
pub struct RawFrame<'a> {
    pub command: &'a [u8],
    /// Still escaped, as an ACK needs it.
    pub ack: Option<&'a [u8]>,
    pub body: &'a [u8],
    head: &'a [u8],
}

impl<'a> RawFrame<'a> {
    /// Takes a frame off the front of `input`, if it is all there.
    pub fn take(input: &mut &'a [u8]) -> Result<Option<Self>> {
        *input = input.trim_ascii_start();
        let Some((frame, content_length)) = Self::head(input) else { return Ok(None) };
        let rest = &input[frame.head.len()..];
        let length = content_length.map(parse_length).transpose()?.or_else(|| memchr(0, rest));
        let Some(length) = length.filter(|&length| length < rest.len()) else { return Ok(None) };
        ensure!(rest[length] == 0, "the broker sent a frame that does not end at its content-length");
        *input = &rest[length + 1..];
        Ok(Some(Self { body: &rest[..length], ..frame }))
    }

    /// The frame without its body, and its `content-length`.
    fn head(input: &'a [u8]) -> Option<(Self, Option<&'a [u8]>)> {
        let (mut frame, mut content_length, mut start) = (Self::default(), None, 0);
        for end in memchr_iter(b'\n', input) {
            let line = without_return(&input[start..end]);
            if start == 0 {
                frame.command = line;
            } else if line.is_empty() {
                return Some((Self { head: &input[..=end], ..frame }, content_length));
            }
            frame.ack = frame.ack.or(line.strip_prefix(b"ack:"));
            content_length = content_length.or(line.strip_prefix(b"content-length:"));
            start = end + 1;
        }
        None
    }

    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        let mut lines = self.head.split(|&byte| byte == b'\n').map(without_return);
        lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))
    }

    /// What an ERROR says. The rest of its body may be a stack trace.
    pub fn complaint(&self) -> String {
        let message = String::from_utf8_lossy(self.header("message").unwrap_or_default()).replace("\\c", ":");
        let body = String::from_utf8_lossy(self.body);
        let detail = body.lines().take(2).collect::<Vec<_>>().join(" ");
        if detail.contains(&message) { detail } else { format!("{message} {detail}").trim().into() }
    }
}

fn without_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

fn parse_length(digits: &[u8]) -> Result<usize> {
    let length = str::from_utf8(digits).ok().and_then(|text| text.trim().parse().ok());
    length.context("the broker sent a content-length that is not a length")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_taken_only_when_it_is_whole() {
        let counted = &b"\nMESSAGE\r\nack:a\\cb\r\nack:other\r\ncontent-length:3\r\n\r\nx\0y\0"[..];
        let plain = &b"MESSAGE\nack:a\\cb\n\nx\n\ny\0"[..];
        for (bytes, body) in [(counted, &b"x\0y"[..]), (plain, b"x\n\ny")] {
            for end in 0..bytes.len() {
                assert_eq!(RawFrame::take(&mut &bytes[..end]).unwrap(), None);
            }
            let mut input = bytes;
            let frame = RawFrame::take(&mut input).unwrap().unwrap();
            assert_eq!((frame.command, frame.ack, frame.body), (&b"MESSAGE"[..], Some(&b"a\\cb"[..]), body));
            assert!(input.is_empty());
        }
    }

    #[test]
    fn a_wrong_content_length_is_an_error() {
        for length in ["1", "-1", "many", "99999999999999999999"] {
            let frame = format!("MESSAGE\ncontent-length:{length}\n\nbody\0");
            assert!(RawFrame::take(&mut frame.as_bytes()).is_err(), "{length}");
        }
    }
}
