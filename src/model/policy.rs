//! Redelivery settings, and the policies that give them to destinations.

use std::time::Duration;

use super::{Destination, DestinationError, Pattern, parse_number};

/// What one source (a NACK, SUBSCRIBE, SEND or policy) says about retries. `None` leaves a
/// setting to the next source.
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

/// A queue's name, in which `{name}` stands for the name of the dead letter's destination.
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
    pub fn reach(&self) -> Pattern {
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

/// What the configuration says about a destination.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub redelivery: Redelivery,
    /// The most messages a second that all of a queue's consumers get together.
    pub max_rate: Option<f64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Option<Overflow>,
    /// How long a message lives if it has no expiry of its own.
    pub lifetime: Option<Duration>,
    /// After this long without a consumer, a durable subscription or a virtual topic's queue is removed.
    pub idle_timeout: Option<Duration>,
    /// A consumer that holds messages and settles none for this long is reported as stalled.
    pub stall_timeout: Option<Duration>,
    /// How many of a topic's last messages are kept for retroactive subscribers.
    pub retain: Option<usize>,
    /// How long a duplicate id is remembered.
    pub duplicate_window: Option<Duration>,
}

/// What happens when a message is sent to a full queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Overflow {
    #[default]
    Refuse,
    DeadLetterOldest,
    DropOldest,
}

impl Policy {
    pub fn or(self, fallback: &Self) -> Self {
        Self {
            redelivery: self.redelivery.or(&fallback.redelivery),
            max_rate: self.max_rate.or(fallback.max_rate),
            max_length: self.max_length.or(fallback.max_length),
            max_bytes: self.max_bytes.or(fallback.max_bytes),
            overflow: self.overflow.or(fallback.overflow),
            lifetime: self.lifetime.or(fallback.lifetime),
            idle_timeout: self.idle_timeout.or(fallback.idle_timeout),
            stall_timeout: self.stall_timeout.or(fallback.stall_timeout),
            retain: self.retain.or(fallback.retain),
            duplicate_window: self.duplicate_window.or(fallback.duplicate_window),
        }
    }

    /// The key and value of the limit, if any, that this many waiting messages and bytes would exceed.
    pub fn limit_passed_by(&self, messages: u64, bytes: u64) -> Option<(&'static str, u64)> {
        let length = self.max_length.filter(|&limit| messages > limit).map(|limit| ("max_length", limit));
        length.or(self.max_bytes.filter(|&limit| bytes > limit).map(|limit| ("max_bytes", limit)))
    }
}

/// All configured policies. If several match a destination, each key comes from the most specific one that
/// has it.
#[derive(Clone, Debug, Default)]
pub struct Policies {
    most_specific_first: Vec<(Pattern, Policy)>,
}

impl Policies {
    pub fn new(mut policies: Vec<(Pattern, Policy)>) -> Self {
        policies.sort_by(|(a, _), (b, _)| a.specificity().cmp(&b.specificity()));
        policies.reverse();
        Self { most_specific_first: policies }
    }

    /// The merged policy of a destination.
    pub fn of(&self, destination: &Destination) -> Policy {
        let matching = self.most_specific_first.iter().filter(|(pattern, _)| pattern.matches(destination));
        matching.fold(Policy::default(), |merged, (_, policy)| merged.or(policy))
    }

    /// Looks up one key of a destination's policy. If no policy has the key, no pattern is matched, which
    /// makes this cheaper than [`Self::of`].
    pub fn get<T>(&self, destination: &Destination, key: impl Fn(&Policy) -> Option<T>) -> Option<T> {
        self.most_specific_first
            .iter()
            .find_map(|(pattern, policy)| key(policy).filter(|_| pattern.matches(destination)))
    }

    pub fn limits_any_queue(&self) -> bool {
        self.most_specific_first.iter().any(|(_, policy)| policy.max_length.or(policy.max_bytes).is_some())
    }
}

/// Reads a number of messages a second.
pub fn parse_rate(text: &str) -> Result<f64, &'static str> {
    parse_number(text).filter(|rate| *rate > 0.0 && rate.is_finite()).ok_or("is not a rate above zero")
}
