//! Message selectors: the subset of SQL-92 that JMS defines, over headers that are all text.
//!
//! `token` and `parse` turn text into an `expression`, which reads a message through `property` and
//! computes with `value`. `index` finds among many selectors those that may match a message.
//! `docs/selectors.md` describes the language.
//!
//! A selector is stored as its text, so [`Selector::parse_stored`] must take all that any release took.

mod error;
mod expression;
mod hyphens;
mod index;
mod like;
mod parse;
mod property;
#[cfg(test)]
mod tests;
mod token;
mod value;

use std::fmt;
use std::hash::{Hash, Hasher};

use error::ParseFailure;
pub use error::SyntaxError;
use expression::Expression;
pub use index::SelectorIndex;
use property::Candidate;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::message::Message;

/// How deep parentheses, `NOT` and signs may nest. Nothing else recurses, so this bounds the stack.
const MAX_DEPTH: usize = 32;

#[cfg(test)]
thread_local! {
    /// How many times this thread has evaluated a selector.
    pub static EVALUATIONS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// A parsed selector, with the text that it was parsed from.
pub struct Selector {
    text: Box<str>,
    condition: Expression,
}

impl Selector {
    /// Reads the selector of a new request. One that has a [`mistake`](Self::mistake) is refused.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let selector = Self::parse_stored(text)?;
        selector.mistake().map_or(Ok(selector), Err)
    }

    /// Reads a selector that may be in use already, and so has to load even if it has a mistake.
    pub fn parse_stored(text: &str) -> Result<Self, SyntaxError> {
        let condition = parse::selector(text).map_err(|failure| explain(failure, text))?;
        Ok(Self { text: text.into(), condition })
    }

    /// Why the selector, though it parses, cannot mean what its writer meant.
    pub fn mistake(&self) -> Option<SyntaxError> {
        hyphens::misused_name(&self.text).map(|name| SyntaxError::hyphenated_name(&self.text, name))
    }

    /// Logs the selector's mistake, if it has one. `owner` says where the selector is used.
    pub fn warn_of_mistake(&self, owner: impl fmt::Display) {
        if let Some(mistake) = self.mistake() {
            tracing::warn!(owner = owner.to_string(), selector = self.text(), "a selector {mistake}");
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether the condition is true, as opposed to false or unknown.
    pub fn matches(&self, message: &Message, redelivered: bool, failures: u32) -> bool {
        #[cfg(test)]
        EVALUATIONS.set(EVALUATIONS.get() + 1);
        self.condition.truth(&Candidate::new(message, redelivered, failures)) == Some(true)
    }
}

/// Turns the parser's error into one for the user, with advice if `text` has a hyphenated name.
fn explain(ParseFailure { bytes_left, problem }: ParseFailure, text: &str) -> SyntaxError {
    let offset = text.len() - bytes_left;
    if let Some(name) = hyphens::name_at(text, offset) {
        return SyntaxError::hyphenated_name(text, name);
    }
    let error = SyntaxError::At { position: text[..offset].chars().count() + 1, problem };
    match hyphens::misused_name(text) {
        Some(name) => SyntaxError::Both(error.into(), SyntaxError::hyphenated_name(text, name).into()),
        None => error,
    }
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

/// Serialised selectors belong to subscriptions that exist, here or on a linked broker.
impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse_stored(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Selector {}

impl Hash for Selector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Selector").field(&self.text).finish()
    }
}
