//! An error in the words that a client reads.

use std::fmt::Display;

use super::clip;

/// Why a request cannot be honoured, in words. Front ends make one for a request that they cannot read, and
/// for each [`BrokerError`](super::BrokerError).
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
        // Control characters become spaces, since the message quotes a client's text and goes into a header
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
