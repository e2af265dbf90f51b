//! A frame's headers, from which each meaning takes its own. What is left passes through, or is
//! refused as a typo.

use std::fmt::Display;
use std::time::Duration;

use foldhash::HashSet;

use crate::model::{Count, DeadLetterQueue, Headers, Redelivery, Refusal, Timestamp, parse_duration};

/// In bytes, of the names that the broker keeps in memory or repeats in each MESSAGE.
pub const LONGEST_NAME: usize = 1000;

/// By these, RabbitMQ's clients set what a policy sets here.
pub const QUEUE_ARGUMENTS: [&str; 10] = [
    "x-queue-name",
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-overflow",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-stream-offset",
];

pub struct Fields<'a> {
    left: Vec<Field<'a>>,
    /// The [`signature`] of each name. Most names that are asked for are absent, and this tells at once.
    signatures: u64,
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

/// One bit, which is the same in any letter case.
fn signature(name: &str) -> u64 {
    1 << ((name.len() + 5 * usize::from(name.bytes().next().unwrap_or_default() % 32)) % 64)
}

impl<'a> FromIterator<Field<'a>> for Fields<'a> {
    fn from_iter<I: IntoIterator<Item = Field<'a>>>(fields: I) -> Self {
        let left = Vec::from_iter(fields);
        Self { signatures: left.iter().fold(0, |bits, field| bits | signature(field.name)), left }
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

    pub fn required(&mut self, name: &str) -> Result<Field<'a>, Refusal> {
        self.exact(name).ok_or_else(|| missing(name))
    }

    /// Takes an option header, in any letter case.
    #[inline]
    pub fn option(&mut self, name: &str) -> Option<Field<'a>> {
        self.may_have(name).then(|| self.take(|field| is_spelling_of(field.name, name)))?
    }

    /// Takes an option that has two names. They must not disagree.
    pub fn either(&mut self, name: &str, alias: &str) -> Result<Option<Field<'a>>, Refusal> {
        match (self.option(name), self.option(alias)) {
            (Some(first), Some(second)) if first.value.trim() != second.value.trim() => {
                Err(second.refuse(format_args!("disagrees with {}", first.name), "Give only one of the two."))
            }
            (first, second) => Ok(first.or(second)),
        }
    }

    /// Reads an option header that also passes through.
    pub fn peek(&self, name: &str) -> Option<Field<'a>> {
        self.may_have(name).then(|| self.iter().find(|field| is_spelling_of(field.name, name)))?
    }

    /// The first header left whose name has one of these beginnings.
    pub fn starting_with(&self, prefixes: &[&str]) -> Option<Field<'a>> {
        self.iter().find(|field| prefixes.iter().any(|prefix| has_prefix(field.name, prefix)))
    }

    /// Call once the known headers are taken: a typo must not send a message at once.
    pub fn refuse_unknown(&self, prefixes: &[&str]) -> Result<(), Refusal> {
        self.starting_with(prefixes).map_or(Ok(()), |field| {
            Err(field.refuse("is not a header that this frame takes", "Check the header's spelling."))
        })
    }

    pub fn is_on(&mut self, flag: &str) -> Result<bool, Refusal> {
        Ok(self.option(flag).flag()? == Some(true))
    }

    pub fn refuse_unsupported(&self, names: &[&str]) -> Result<(), Refusal> {
        names.iter().find_map(|name| self.peek(name)).map_or(Ok(()), |field| Err(field.unsupported()))
    }

    /// For flags that ask for something unsupported when they are true.
    pub fn refuse_if_on(&mut self, flags: &[&str]) -> Result<(), Refusal> {
        for field in flags.iter().filter_map(|flag| self.option(flag)) {
            if Some(field).flag()? == Some(true) {
                return Err(field.unsupported());
            }
        }
        Ok(())
    }

    /// Takes the `redelivery-*` headers and `dead-letter-to`, and copies them to `kept`.
    pub fn redelivery(&mut self, kept: &mut Headers) -> Result<Redelivery, Refusal> {
        let mut take = |name| self.option(name).inspect(|field| kept.push(field.name, field.value));
        let count = "Give the number of retries, or -1 for no limit.";
        let queue = "Name a queue, such as /queue/DLQ.{name}.";
        let settings = Redelivery {
            delay: take("redelivery-delay").duration()?,
            multiplier: take("redelivery-multiplier")
                .parse(Redelivery::parse_multiplier, "1 keeps the wait fixed.")?,
            max_delay: take("redelivery-max-delay").duration()?,
            limit: take("redelivery-limit").parse(Count::parse, count)?,
            jitter: take("redelivery-jitter")
                .parse(Redelivery::parse_jitter, "0.2 spreads waits by 20% each way.")?,
            ordered: take("redelivery-ordered").flag()?,
            on_abort: take("redelivery-on-abort").flag()?,
            dead_letter: take("dead-letter-to").parse(DeadLetterQueue::parse, queue)?,
        };
        self.refuse_unknown(&["redelivery-", "AMQ_SCHEDULE"])?;
        Ok(settings)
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

    fn take(&mut self, wanted: impl Fn(&Field) -> bool) -> Option<Field<'a>> {
        let mut first = None;
        self.left.retain(|field| {
            let is_wanted = wanted(field);
            first = first.or(is_wanted.then_some(*field));
            !is_wanted
        });
        first
    }
}

/// The usual spelling is much quicker to compare.
fn is_spelling_of(text: &str, word: &str) -> bool {
    text == word || text.eq_ignore_ascii_case(word)
}

pub fn missing(name: &str) -> Refusal {
    Refusal::new(
        format_args!("the {name} header is missing"),
        format_args!("Add a {name} header to the frame."),
    )
}

pub fn has_prefix(text: &str, prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

impl Field<'_> {
    pub fn refuse(self, problem: impl Display, advice: impl Display) -> Refusal {
        Refusal::header(self.name, self.value, problem, advice)
    }

    pub fn unsupported(self) -> Refusal {
        self.refuse(
            "is not supported",
            "Leave the header out. Ignoring it would deliver what you did not ask for.",
        )
    }

    /// Reads one of these words, in any letter case.
    pub fn keyword<T: Copy>(self, words: &[(&str, T)]) -> Result<T, Refusal> {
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

/// Reads the value of a header that may be absent.
pub trait OptionalField<'a>: Sized {
    fn parse<T, E: Display>(
        self,
        parser: impl Fn(&str) -> Result<T, E>,
        advice: &str,
    ) -> Result<Option<T>, Refusal>;

    fn flag(self) -> Result<Option<bool>, Refusal>;

    /// Any text of up to `bytes`.
    fn short(self, bytes: usize) -> Result<Option<&'a str>, Refusal>;

    fn duration(self) -> Result<Option<Duration>, Refusal> {
        self.parse(
            parse_duration,
            "Give whole milliseconds, such as 1500, or a text such as '1s 500ms' or '2h'.",
        )
    }

    fn instant(self) -> Result<Option<Timestamp>, Refusal> {
        self.parse(
            Timestamp::parse,
            "Give milliseconds since 1970, or RFC 3339 such as 2030-01-31T09:00:00Z.",
        )
    }

    fn number<T: std::str::FromStr>(self, advice: &str) -> Result<Option<T>, Refusal> {
        self.parse(|text| text.parse().map_err(|_| "is not a whole number in range"), advice)
    }
}

impl<'a> OptionalField<'a> for Option<Field<'a>> {
    fn short(self, bytes: usize) -> Result<Option<&'a str>, Refusal> {
        match self {
            Some(field) if field.value.len() > bytes => Err(field.refuse(
                format_args!("is longer than {bytes} bytes"),
                "Use a shorter value, such as a hash of this one.",
            )),
            _ => Ok(self.map(|field| field.value)),
        }
    }

    fn parse<T, E: Display>(
        self,
        parser: impl Fn(&str) -> Result<T, E>,
        advice: &str,
    ) -> Result<Option<T>, Refusal> {
        self.map(|field| parser(field.value.trim()).map_err(|problem| field.refuse(problem, advice)))
            .transpose()
    }

    fn flag(self) -> Result<Option<bool>, Refusal> {
        self.map(|field| field.keyword(&[("true", true), ("false", false)])).transpose()
    }
}
