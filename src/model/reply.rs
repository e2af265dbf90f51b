//! What the broker tells a connection.

use std::fmt::Display;
use std::sync::Arc;

use super::{DeliveryTag, JobId, Message, MessageId, Report, Signal, Subscription, clip};

#[derive(Debug)]
pub enum Reply {
    Message(Delivery),
    Receipt(Box<str>, RequestResult),
    /// With the id of the receipt that the refused request asked for.
    Error(RequestError, Option<Box<str>>),
    /// To a linked broker.
    Signal(Box<Signal>),
    /// This many bytes of requests are dealt with, and as many more may be read.
    Processed(usize),
    /// Always the last.
    Close,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Arc<Message>,
    pub subscription: Arc<Subscription>,
    pub tag: DeliveryTag,
    pub redelivered: bool,
    /// The attempts that the message has been charged.
    pub failures: u32,
}

/// What a receipt reports.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum RequestResult {
    #[default]
    Done,
    Sent(MessageId),
    Scheduled(JobId),
    /// How many jobs were listed or removed.
    Jobs(u64),
    Report(Box<Report>),
    /// So many SENDs were dropped as duplicates, and this is what else there is to report.
    Duplicates(u64, Box<Self>),
}

/// Why a request cannot be honoured.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestError {
    /// One line that names the cause.
    pub message: Box<str>,
    /// What to do about it.
    pub advice: Box<str>,
    pub kind: ErrorKind,
}

/// What is at fault, for front ends that have status codes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    Request,
    Size,
    Rights,
    /// What it names does not exist.
    Missing,
    /// It may succeed later: a queue is full, say.
    State,
    /// The broker is stopping, or has no room for the connection.
    Broker,
}

impl RequestError {
    pub fn new(message: impl Display, advice: impl Display) -> Self {
        // Clients' text is part of it, and it goes to a header and to the log.
        let message = message.to_string().replace(char::is_control, " ");
        Self {
            message: clip(&message, 1000).into(),
            advice: advice.to_string().into(),
            kind: ErrorKind::Request,
        }
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Reads as: `priority 'high' is not a number`.
    pub fn header(name: &str, value: &str, problem: impl Display, advice: impl Display) -> Self {
        let shown = clip(value, 200);
        let ellipsis = if shown.len() < value.len() { "..." } else { "" };
        Self::new(format_args!("{} '{shown}{ellipsis}' {problem}", clip(name, 200)), advice)
    }

    /// Reads as: `the body is over limits.body (1024 bytes)`.
    pub fn limit(what: &str, key: &str, limit: impl Display) -> Self {
        Self::new(
            format_args!("{what} over limits.{key} ({limit})"),
            format_args!("Stay within the limit, or raise limits.{key} in the broker's configuration."),
        )
        .with_kind(ErrorKind::Size)
    }
}
