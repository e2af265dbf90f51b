//! The settings for retries and dead letters, which a message, a subscription or a policy can give.

use std::time::Duration;

use super::{Destination, DestinationError, Pattern, parse_number};

/// What one source (a failure, a subscription, a message or a policy, in that order) says about retries.
/// `None` leaves a setting to the next source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Redelivery {
    pub delay: Option<Duration>,
    pub multiplier: Option<f64>,
    pub max_delay: Option<Duration>,
    pub limit: Option<Count>,
    pub jitter: Option<f64>,
    pub ordered: Option<bool>,
    pub on_abort: Option<bool>,
    pub dead_letter: Option<DeadLetterQueue>,
}

impl Redelivery {
    /// Takes each setting that is `None` from `fallback`.
    pub fn or(self, fallback: &Self) -> Self {
        Self {
            delay: self.delay.or(fallback.delay),
            multiplier: self.multiplier.or(fallback.multiplier),
            max_delay: self.max_delay.or(fallback.max_delay),
            limit: self.limit.or(fallback.limit),
            jitter: self.jitter.or(fallback.jitter),
            ordered: self.ordered.or(fallback.ordered),
            on_abort: self.on_abort.or(fallback.on_abort),
            dead_letter: self.dead_letter.or_else(|| fallback.dead_letter.clone()),
        }
    }

    pub fn parse_multiplier(text: &str) -> Result<f64, &'static str> {
        let number = parse_number(text).filter(|number| (1.0..f64::INFINITY).contains(number));
        number.ok_or("is not a number of at least 1")
    }

    pub fn parse_jitter(text: &str) -> Result<f64, &'static str> {
        let number = parse_number(text).filter(|number| (0.0..=1.0).contains(number));
        number.ok_or("is not a number from 0 to 1")
    }
}

/// A number of retries or repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    Finite(u64),
    Unlimited,
}

impl Count {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match text.trim() {
            "-1" => Ok(Self::Unlimited),
            number => number.parse().map(Self::Finite).map_err(|_| "is neither a count nor -1"),
        }
    }

    /// The count less one, or `None` if it is zero.
    pub fn decrement(self) -> Option<Self> {
        match self {
            Self::Finite(count) => count.checked_sub(1).map(Self::Finite),
            Self::Unlimited => Some(self),
        }
    }
}

/// A queue's name, in which `{name}` stands for the name of the destination that a dead letter comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct DeadLetterQueue(pub std::sync::Arc<str>);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DeadLetterError {
    #[error(transparent)]
    Destination(#[from] DestinationError),
    #[error("is not a single lasting queue, so dead letters could be lost there")]
    NotAQueue,
    #[error("has a placeholder other than {{name}}")]
    Placeholder,
}

impl DeadLetterQueue {
    pub fn parse(text: &str) -> Result<Self, DeadLetterError> {
        let queue = Destination::parse(text, None)?;
        if !queue.is_stored_queue() || queue.name.contains([',', '?']) || queue.check_target().is_err() {
            return Err(DeadLetterError::NotAQueue);
        }
        if queue.name.replace("{name}", "").contains(['{', '}']) {
            return Err(DeadLetterError::Placeholder);
        }
        Ok(Self(queue.name))
    }

    /// A pattern that matches every queue that this name could stand for.
    pub fn pattern(&self) -> Pattern {
        let Some((start, _)) = self.0.split_once("{name}") else {
            return Pattern(Destination::queue(&self.0));
        };
        Pattern(Destination::queue(&format!("{}>", start.trim_end_matches(|character| character != '.'))))
    }

    /// The queue for the dead letters of `origin`.
    pub fn for_origin(&self, origin: &Destination) -> Destination {
        let name = self.0.replace("{name}", &origin.name);
        // The name is cut to the limit, since nobody could subscribe to a longer one.
        Destination::queue(name[..name.floor_char_boundary(Destination::MAX_NAME_BYTES)].trim_end())
    }
}

impl Default for DeadLetterQueue {
    fn default() -> Self {
        Self("ActiveMQ.DLQ".into())
    }
}
