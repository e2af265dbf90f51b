//! The patterns of `LIKE`.
//!
//! What lies between two `%` has a fixed length, so its earliest place is always the best one and no
//! choice is taken back. Matching is linear, unless such a stretch holds a `_`: then it is at worst the
//! product of the two lengths.

use std::mem;

pub struct LikePattern {
    /// The stretches that a `%` follows. The first is tied to the start of the text.
    leading: Vec<Stretch>,
    /// Tied to the end of the text.
    last: Stretch,
}

#[derive(Default)]
struct Stretch(Vec<Piece>);

enum Piece {
    Literal(String),
    AnyCharacter,
}

impl LikePattern {
    /// `escape` acts only before `%`, `_` and itself.
    pub fn new(pattern: &str, escape: Option<char>) -> Self {
        let (mut leading, mut last) = (Vec::new(), Stretch::default());
        let mut characters = pattern.chars().peekable();
        while let Some(character) = characters.next() {
            let is_escaped =
                |&next: &char| Some(character) == escape && ['%', '_', character].contains(&next);
            match (characters.next_if(is_escaped), character) {
                (None, '%') => leading.push(mem::take(&mut last)),
                (None, '_') => last.0.push(Piece::AnyCharacter),
                (Some(literal), _) | (None, literal) => last.push(literal),
            }
        }
        Self { leading, last }
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some((first, middle)) = self.leading.split_first() else {
            return self.last.strip_prefix(text) == Some("");
        };
        first
            .strip_prefix(text)
            .and_then(|rest| self.last.strip_suffix(rest))
            .and_then(|rest| middle.iter().try_fold(rest, |rest, stretch| stretch.skip_past(rest)))
            .is_some()
    }
}

impl Stretch {
    fn push(&mut self, character: char) {
        match self.0.last_mut() {
            Some(Piece::Literal(literal)) => literal.push(character),
            _ => self.0.push(Piece::Literal(character.into())),
        }
    }

    fn strip_prefix<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.0.iter().try_fold(text, |rest, piece| match piece {
            Piece::Literal(literal) => rest.strip_prefix(literal.as_str()),
            Piece::AnyCharacter => rest.strip_prefix(|_| true),
        })
    }

    fn strip_suffix<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.0.iter().try_rfold(text, |rest, piece| match piece {
            Piece::Literal(literal) => rest.strip_suffix(literal.as_str()),
            Piece::AnyCharacter => rest.strip_suffix(|_| true),
        })
    }

    /// What follows its first occurrence.
    fn skip_past<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self.0.as_slice() {
            [] => Some(text),
            [Piece::Literal(literal)] => text.split_once(literal.as_str()).map(|(_, rest)| rest),
            _ => text.char_indices().find_map(|(start, _)| self.strip_prefix(&text[start..])),
        }
    }
}
