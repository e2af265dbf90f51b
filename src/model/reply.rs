//! What the broker tells a connection.

use std::fmt::Display;
use std::sync::Arc;

use super::{DeliveryTag, JobId, Message, MessageId, Report, Signal, Subscription, clip};

/// One thing that the broker sends to a connection.
#[derive(Debug)]
pub enum Reply {
    Message(Delivery),
    Receipt(Box<str>, RequestResult),
    /// A refusal, with the id of the receipt that the refused request asked for.
    Error(RequestError, Option<Box<str>>),
    /// A control frame for a linked broker.
    Signal(Box<Signal>),
    /// The broker has processed this many bytes of requests, so the connection may read as many more.
    Processed(usize),
    /// Closes the connection. No reply follows it.
    Close,
}

/// A message on its way to one subscription.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Arc<Message>,
    pub subscription: Arc<Subscription>,
    pub tag: DeliveryTag,
    pub redelivered: bool,
    /// How many earlier attempts count as failed.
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
    /// The number of SENDs that were dropped as duplicates, and the result of the rest of the request.
    Duplicates(u64, Box<Self>),
}

/// Why a request cannot be honoured.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestError {
    /// One line that names the cause.
    pub message: Box<str>,
    /// What the client can do about the error.
    pub advice: Box<str>,
    pub kind: ErrorKind,
}

/// The class of an error, for front ends that have status codes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    Request,
    Size,
    Rights,
    /// Something that the request names does not exist.
    Missing,
    /// The request may succeed later, as when a queue is full.
    State,
    /// The broker is stopping, or has no room for the connection.
    Broker,
}

impl RequestError {
    pub fn new(message: impl Display, advice: impl Display) -> Self {
        // Control characters are removed, since the message quotes a client's text and goes into a header
        // and the log.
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

    /// An error about a header's value, such as `priority 'high' is not a number`.
    pub fn header(name: &str, value: &str, problem: impl Display, advice: impl Display) -> Self {
        let shown = clip(value, 200);
        let ellipsis = if shown.len() < value.len() { "..." } else { "" };
        Self::new(format_args!("{} '{shown}{ellipsis}' {problem}", clip(name, 200)), advice)
    }

    /// An error about a limit, such as `the body is over limits.body (1024 bytes)`.
    pub fn limit(what: &str, key: &str, limit: impl Display) -> Self {
        Self::new(
            format_args!("{what} over limits.{key} ({limit})"),
            format_args!("Stay within the limit, or raise limits.{key} in the broker's configuration."),
        )
        .with_kind(ErrorKind::Size)
    }
}
