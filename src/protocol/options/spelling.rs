//! Tells a typo of one of the broker's names from a name of the application's own.

use super::fields::{Field, Fields};
use crate::model::RequestError;

/// A name with this many letters is still recognised at an edit distance of two. A shorter one allows one.
const LONG_NAME: usize = 14;

impl Fields<'_> {
    /// Refuses a header that is a near miss of one of `names`. Call it once those are taken.
    pub fn refuse_near_misses(&self, names: &[&str]) -> Result<(), RequestError> {
        self.iter().try_for_each(|field| field.refuse_near_miss(names))
    }
}

impl Field<'_> {
    pub fn refuse_near_miss(self, names: &[&str]) -> Result<(), RequestError> {
        let nearest = names.iter().filter_map(|name| {
            let edits = if letters(name).count() >= LONG_NAME { 2 } else { 1 };
            Some((edit_distance(self.name, name, edits)?, name))
        });
        nearest.min().map_or(Ok(()), |(_, name)| {
            Err(self.refuse(
                format_args!("is not a header that this frame takes, and looks like {name}"),
                format_args!("Write {name}, or give your own header a name that is less like it."),
            ))
        })
    }
}

/// How many letters are added, dropped, changed or swapped between two names, if it is at most `limit`.
/// Letter case and punctuation do not count.
pub fn edit_distance(text: &str, name: &str, limit: usize) -> Option<usize> {
    // Names that differ much in length are the usual case, and cost no allocation.
    if text.len().abs_diff(name.len()) > limit + 3 {
        return None;
    }
    let [text, name] = [text, name].map(|it| letters(it).collect::<String>());
    Some(strsim::osa_distance(&text, &name)).filter(|&edits| edits <= limit)
}

/// Whether `text` starts with the lower-case `prefix`, if letter case and punctuation do not count.
pub fn starts_like(text: &str, prefix: &str) -> bool {
    letters(text).take(prefix.len()).eq(prefix.chars())
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|character| character.is_alphanumeric()).map(|letter| letter.to_ascii_lowercase())
}
