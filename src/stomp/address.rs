//! The headers that name destinations.

use super::fields::Field;
use crate::model::{ConnectionId, Destination, Kind, Pattern, Refusal};

/// Each copy of a composite SEND names all the members, so their cost is quadratic.
const MAX_MEMBERS: usize = 100;

const ADVICE: &str = "Write /queue/NAME, /topic/NAME, /temp-queue/NAME or /temp-topic/NAME.";

impl Field<'_> {
    /// The members of a composite, each once, or else the one destination. `routing` is the header
    /// by which Artemis's clients say whether a name is a queue or a topic.
    pub fn members(self, speaker: ConnectionId, routing: Option<Field>) -> Result<Vec<Destination>, Refusal> {
        if routing.is_none() && memchr::memchr2(b',', b'?', self.value.as_bytes()).is_none() {
            return Ok(vec![
                Destination::parse(self.value, Some(speaker)).map_err(|error| self.refuse(error, ADVICE))?,
            ]);
        }
        let kind = routing
            .map(|field| field.keyword(&[("ANYCAST", Kind::Queue), ("MULTICAST", Kind::Topic)]))
            .transpose()?;
        let mut members = Vec::new();
        // ActiveMQ's `?option=value` does nothing over STOMP.
        let (names, options) = self.value.split_once('?').unwrap_or((self.value, ""));
        if options.split(',').skip(1).any(|text| text.trim_start().starts_with('/')) {
            return Err(self.refuse("has ?options before its last member", "Leave the options out."));
        }
        for text in names.split(',') {
            let blame = Field { value: if text.trim().is_empty() { self.value } else { text }, ..self };
            let mut member =
                Destination::parse(text, Some(speaker)).map_err(|error| blame.refuse(error, ADVICE))?;
            match routing.zip(kind) {
                Some((_, kind)) if !text.trim_start().starts_with('/') => member.kind = kind,
                Some((field, kind)) if kind != member.kind => {
                    return Err(field.refuse(
                        format_args!("contradicts {member}"),
                        "Leave out the header or the prefix.",
                    ));
                }
                _ => {}
            }
            if !members.contains(&member) {
                members.push(member);
            }
            if members.len() > MAX_MEMBERS {
                return Err(
                    self.refuse(format_args!("has over {MAX_MEMBERS} members"), "Use a topic or a wildcard.")
                );
            }
        }
        Ok(members)
    }

    pub fn pattern(self, speaker: ConnectionId) -> Result<Pattern, Refusal> {
        let [only] = self
            .members(speaker, None)?
            .try_into()
            .map_err(|_| self.refuse("names more than one destination", ADVICE))?;
        Ok(Pattern(only))
    }

    /// One destination that a message can be put in.
    pub fn target(self, speaker: ConnectionId) -> Result<Destination, Refusal> {
        let Pattern(target) = self.pattern(speaker)?;
        self.check_target(&target).map(|()| target)
    }

    pub fn check_target(self, member: &Destination) -> Result<(), Refusal> {
        member.check_target().map_err(|error| {
            Refusal::header(self.name, &member.to_string(), error, "Name a queue or topic of your own.")
        })
    }
}
