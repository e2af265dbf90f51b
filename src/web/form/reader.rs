//! Reads a URL-encoded form a piece at a time, since its `body` field may be too large for memory.

use std::sync::Arc;

use bytes::BytesMut;
use percent_encoding::percent_decode;

use super::{Parameters, headers_too_large};
use crate::model::{BodyBuilder, Limits, Pieces, RequestError};

/// How many bytes one byte can take when it is encoded.
pub const ENCODED_BYTES: usize = "%FF".len();
const BODY: &[u8] = b"body";

/// A stretch of a form that is still encoded.
enum Token<'a> {
    Name(&'a [u8]),
    Value(&'a [u8]),
    EndOfField,
}

/// Splits a form that comes in pieces. `form_urlencoded::parse` would not do: it needs the whole text, and it
/// replaces the bytes that are not UTF-8, which would corrupt a binary `body`.
#[derive(Default)]
struct Splitter {
    is_in_value: bool,
}

impl Splitter {
    /// Takes the next token off `piece`. A name or a value may be split over several tokens.
    fn next<'a>(&mut self, piece: &mut &'a [u8]) -> Option<Token<'a>> {
        let other = if self.is_in_value { b'&' } else { b'=' };
        let length = memchr::memchr2(b'&', other, piece).unwrap_or(piece.len());
        if length > 0 {
            return piece.split_off(..length).map(if self.is_in_value { Token::Value } else { Token::Name });
        }
        self.is_in_value = *piece.split_off_first()? == b'=';
        Some(if self.is_in_value { Token::Value(b"") } else { Token::EndOfField })
    }
}

/// Finds out whether a text is a form, since `curl -d` labels any text as one.
#[derive(Default)]
pub struct FormCheck {
    splitter: Splitter,
    /// The start of the present name, which is long enough to tell whether it is `body`.
    name: Vec<u8>,
    has_body: bool,
    has_odd_name: bool,
}

impl FormCheck {
    pub fn read(&mut self, mut piece: &[u8]) {
        let is_usual = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.%+*$~".contains(byte);
        while !self.has_odd_name
            && let Some(token) = self.splitter.next(&mut piece)
        {
            match token {
                Token::Name(name) => {
                    self.has_odd_name = !name.iter().all(is_usual);
                    self.name.extend(name.iter().take((BODY.len() + 1).saturating_sub(self.name.len())));
                }
                Token::Value(_) => {}
                Token::EndOfField => self.has_body |= std::mem::take(&mut self.name) == BODY,
            }
        }
    }

    /// The text is no form if it has names that no form would have, or if neither it nor the `query` has a `body`
    /// parameter. It is then the body itself.
    pub fn is_form(&self, query: &Parameters) -> bool {
        !self.has_odd_name && (self.has_body || self.name == BODY || query.body.is_some())
    }
}

/// Adds a form's fields to parameters, a piece of the form at a time.
pub struct FormReader {
    parameters: Parameters,
    limits: Limits,
    splitter: Splitter,
    /// The present field, as far as it is still encoded. Of a body's value, that is at most one escape.
    name: Vec<u8>,
    value: Vec<u8>,
    is_in_field: bool,
    /// What has been decoded of the body.
    body: BytesMut,
    builder: Option<Box<BodyBuilder>>,
}

impl FormReader {
    pub fn new(parameters: Parameters, limits: Limits) -> Self {
        let (name, value, body) = Default::default();
        Self {
            parameters,
            limits,
            splitter: Splitter::default(),
            name,
            value,
            is_in_field: false,
            body,
            builder: None,
        }
    }

    pub fn read(&mut self, mut piece: &[u8]) -> Result<(), RequestError> {
        while let Some(token) = self.splitter.next(&mut piece) {
            self.is_in_field |= !matches!(token, Token::EndOfField);
            match token {
                Token::Name(name) => self.name.extend_from_slice(name),
                Token::Value(value) if self.name == BODY => self.add_to_body(value),
                Token::Value(value) => self.value.extend_from_slice(value),
                Token::EndOfField => self.end_field()?,
            }
            if self.name.len() + self.value.len() > self.limits.header_bytes.saturating_mul(ENCODED_BYTES) {
                return Err(headers_too_large(self.limits));
            }
        }
        Ok(())
    }

    /// The pieces of a large body that has not ended yet.
    pub fn unfinished_body(&self) -> Option<&Arc<Pieces>> {
        self.builder.as_deref().map(BodyBuilder::pieces)
    }

    pub fn finish(mut self) -> Result<Parameters, RequestError> {
        self.end_field().map(|()| self.parameters)
    }

    fn add_to_body(&mut self, encoded: &[u8]) {
        self.value.extend_from_slice(encoded);
        // The next piece may complete an escape.
        let tail = self.value.len().saturating_sub(ENCODED_BYTES - 1);
        let end = memchr::memchr(b'%', &self.value[tail..]).map_or(self.value.len(), |escape| tail + escape);
        self.body.extend_from_slice(&decode(self.value.drain(..end).as_slice()));
        BodyBuilder::take_pieces(&mut self.builder, &mut self.body, usize::MAX);
    }

    fn end_field(&mut self) -> Result<(), RequestError> {
        let (name, value) = (std::mem::take(&mut self.name), decode(&std::mem::take(&mut self.value)));
        if !std::mem::take(&mut self.is_in_field) {
            return Ok(());
        } else if name != BODY {
            return self.parameters.push(decode(&name), value, self.limits);
        }
        self.body.extend_from_slice(&value);
        match self.parameters.body.replace(BodyBuilder::finish_any(self.builder.take(), &self.body.split())) {
            Some(_) => Err(RequestError::new("there are two body parameters", "Give only one.")),
            None => Ok(()),
        }
    }
}

fn decode(encoded: &[u8]) -> Vec<u8> {
    let spaced: Vec<_> = encoded.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_decode(&spaced).collect()
}
