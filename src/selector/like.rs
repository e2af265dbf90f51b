//! The patterns of `LIKE`.
//!
//! The segment between two `%` has a fixed length, so its earliest match is always the best one, and
//! matching never backtracks. It takes linear time, unless a segment holds a `_`: then it takes at worst
//! the product of the two lengths.

use std::mem;

pub struct LikePattern {
    /// The segments that a `%` follows. The first has to match at the start of the text.
    leading: Vec<Segment>,
    /// The segment after the last `%`, which has to match at the end of the text.
    last: Segment,
}

/// A part of a pattern that has no `%`.
#[derive(Default)]
struct Segment(Vec<Piece>);

enum Piece {
    Literal(String),
    AnyCharacter,
}

impl LikePattern {
    /// Parses a pattern. `escape` has an effect only before `%`, `_` and itself.
    pub fn new(pattern: &str, escape: Option<char>) -> Self {
        let (mut leading, mut last) = (Vec::new(), Segment::default());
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
            .and_then(|rest| middle.iter().try_fold(rest, |rest, segment| segment.skip_past(rest)))
            .is_some()
    }
}

impl Segment {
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

    /// The rest of `text` after the first match of this segment.
    fn skip_past<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self.0.as_slice() {
            [] => Some(text),
            [Piece::Literal(literal)] => text.split_once(literal.as_str()).map(|(_, rest)| rest),
            _ => text.char_indices().find_map(|(start, _)| self.strip_prefix(&text[start..])),
        }
    }
}
