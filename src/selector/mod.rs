//! Message selectors: the subset of SQL-92 that JMS defines, over headers that are all text.
//!
//! `token` and `parse` turn text into an `expression`, which reads a message through `property` and
//! computes with `value`. `docs/selectors.md` describes the language.
//!
//! A selector is stored as its text, so what parses today must parse, and mean the same, for good.

mod error;
mod expression;
mod like;
mod parse;
mod property;
#[cfg(test)]
mod tests;
mod token;
mod value;

use std::fmt;

pub use error::SyntaxError;
use expression::Expression;
use property::Candidate;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::model::Message;

/// How deep parentheses, `NOT` and signs may nest. Nothing else recurses, so this bounds the stack.
const MAX_DEPTH: usize = 32;

pub struct Selector {
    text: Box<str>,
    condition: Expression,
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let condition = parse::selector(text).map_err(|fault| fault.locate(text))?;
        Ok(Self { text: text.into(), condition })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether the condition is true, as opposed to false or unknown.
    pub fn matches(&self, message: &Message, redelivered: bool, failures: u32) -> bool {
        self.condition.truth(&Candidate::new(message, redelivered, failures)) == Some(true)
    }
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Selector").field(&self.text).finish()
    }
}
