//! A request's headers while they are being read. The code for each option takes its own headers out. What is
//! left passes through to the consumer, or is refused as a typo.

use std::fmt::Display;

use foldhash::HashSet;

use crate::model::{Headers, RequestError};

/// The most bytes in a name or id that a client chooses, such as a client id, a subscription's id or a group
/// id. The broker keeps those in memory, or repeats them in each delivery.
pub const LONGEST_NAME: usize = 1000;

/// The headers of a request that have not been taken yet.
pub struct Fields<'a> {
    left: Vec<Field<'a>>,
    /// The [`signature`] bits of all names. Most names that are asked for are absent, and this shows that
    /// without a search.
    signatures: u64,
    /// Whether two names have the same bit. If not, no name is repeated, and a search can stop at its match.
    may_repeat: bool,
}

/// One header.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

/// Hashes a name to one bit, which is the same in any letter case.
fn signature(name: &str) -> u64 {
    1 << ((name.len() + 5 * usize::from(name.bytes().next().unwrap_or_default() % 32)) % 64)
}

impl<'a> FromIterator<Field<'a>> for Fields<'a> {
    fn from_iter<I: IntoIterator<Item = Field<'a>>>(fields: I) -> Self {
        let left = Vec::from_iter(fields);
        let signatures = left.iter().fold(0, |bits, field| bits | signature(field.name));
        Self { may_repeat: (signatures.count_ones() as usize) < left.len(), signatures, left }
    }
}

impl<'a> Fields<'a> {
    pub fn new(headers: &'a Headers) -> Self {
        headers.iter().map(|(name, value)| Field { name, value }).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'a>> {
        self.left.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.left.is_empty()
    }

    /// Takes one of STOMP's own headers, whose names match exactly.
    #[inline]
    pub fn exact(&mut self, name: &str) -> Option<Field<'a>> {
        self.may_have(name).then(|| self.take(|field| field.name == name))?
    }

    /// Takes one of STOMP's own headers, and fails if it is missing.
    pub fn required(&mut self, name: &str) -> Result<Field<'a>, RequestError> {
        self.exact(name).ok_or_else(|| missing(name))
    }

    /// Takes an option header, in any letter case.
    #[inline]
    pub fn option(&mut self, name: &str) -> Option<Field<'a>> {
        self.may_have(name).then(|| self.take(|field| is_spelling_of(field.name, name)))?
    }

    /// Takes an option that has two names. They must not disagree.
    pub fn either(&mut self, name: &str, alias: &str) -> Result<Option<Field<'a>>, RequestError> {
        match (self.option(name), self.option(alias)) {
            (Some(first), Some(second)) if first.value.trim() != second.value.trim() => {
                Err(second.refuse(format_args!("disagrees with {}", first.name), "Give only one of the two."))
            }
            (first, second) => Ok(first.or(second)),
        }
    }

    /// Reads an option header in any letter case, and leaves it in place.
    pub fn peek(&self, name: &str) -> Option<Field<'a>> {
        self.may_have(name).then(|| self.iter().find(|field| is_spelling_of(field.name, name)))?
    }

    /// Refuses any header left that starts with one of these. Call it once the known ones are taken.
    pub fn refuse_unknown(&self, prefixes: &[&str]) -> Result<(), RequestError> {
        let unknown = self.iter().find(|field| prefixes.iter().any(|prefix| has_prefix(field.name, prefix)));
        unknown.map_or(Ok(()), |field| Err(field.unknown()))
    }

    /// Adds what is left to `headers`. Of a repeated header, the first counts.
    pub fn pass_through(self, headers: &mut Headers) {
        let mut seen = HashSet::with_capacity_and_hasher(self.left.len(), Default::default());
        headers.reserve(self.iter().map(|field| field.name.len() + field.value.len() + 2).sum());
        for field in self.left.iter().filter(|field| seen.insert(field.name)) {
            headers.push(field.name, field.value);
        }
    }

    fn may_have(&self, name: &str) -> bool {
        self.signatures & signature(name) != 0
    }

    /// Removes all the headers that match, and returns the first.
    fn take(&mut self, wanted: impl Fn(&Field) -> bool) -> Option<Field<'a>> {
        let first = self.left.remove(self.left.iter().position(&wanted)?);
        if self.may_repeat {
            self.left.retain(|field| !wanted(field));
        }
        Some(first)
    }
}

/// Compares in any letter case. It tries an exact match first, since that is usual and much quicker.
fn is_spelling_of(text: &str, word: &str) -> bool {
    text == word || text.eq_ignore_ascii_case(word)
}

pub fn missing(name: &str) -> RequestError {
    RequestError::new(
        format_args!("the {name} header is missing"),
        format_args!("Add a {name} header to the frame."),
    )
}

pub fn has_prefix(text: &str, prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

impl Field<'_> {
    pub fn refuse(self, problem: impl Display, advice: impl Display) -> RequestError {
        RequestError::header(self.name, self.value, problem, advice)
    }

    pub fn unknown(self) -> RequestError {
        self.refuse("is not a header that this frame takes", "Check the header's spelling.")
    }

    /// Reads one of these words, in any letter case.
    pub fn keyword<T: Copy>(self, words: &[(&str, T)]) -> Result<T, RequestError> {
        let value = self.value.trim();
        let found = words.iter().find(|(word, _)| is_spelling_of(value, word));
        found.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let known = words.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
            self.refuse(
                format_args!("is not one of {known}"),
                format_args!("Set {} to one of those.", self.name),
            )
        })
    }
}
