//! The frames that pull the backlog of a topic which has been taken off a bridge's list.

use std::mem::take;

use bytes::BytesMut;
use tokio_util::codec::Decoder;

use super::handler::BridgeHandler;
use crate::model::{Reply, Request, RequestError, Timestamp};
use crate::protocol::options::Fields;
use crate::protocol::stomp::{Command, Frame, FrameHandler, StompSession, reason_of};
use crate::protocol::{DecodeError, Output, Session};

/// The id of each receipt that the other broker is asked for.
const RECEIPT: &str = "retiring";

/// A bridge's session that also notes whether old messages still arrive, and can ask for receipts.
pub struct BacklogSession<'a> {
    session: StompSession<BridgeHandler<'a>>,
    /// Messages that were sent up to this time are the backlog.
    cutoff: Timestamp,
    has_seen_backlog: bool,
    has_receipt: bool,
}

impl<'a> BacklogSession<'a> {
    pub fn new(session: StompSession<BridgeHandler<'a>>, cutoff: Timestamp) -> Self {
        Self { session, cutoff, has_seen_backlog: false, has_receipt: false }
    }

    /// Takes all whole frames off `input`, and returns the requests that store their messages. An ERROR frame
    /// is an error.
    pub fn decode(&mut self, input: &mut BytesMut, now: Timestamp) -> Result<Vec<Request>, DecodeError> {
        let mut requests = Vec::new();
        while let Some(Frame { command, headers, body }) = self.session.codec.decode(input)? {
            let fields = Fields::new(&headers);
            match command {
                Command::Receipt => self.has_receipt = true,
                Command::Error => {
                    return Err(DecodeError::Refused(RequestError::new(reason_of(fields), ""), None));
                }
                _ => {
                    let sent = headers.get("timestamp").and_then(|millis| millis.parse().ok());
                    self.has_seen_backlog |= sent.is_none_or(|millis: u64| millis <= self.cutoff.millis());
                    requests.push(self.session.handler.read(command, fields, body.into(), now));
                }
            }
        }
        Ok(requests)
    }

    /// Appends an ACK for each message that `replies` report as stored.
    pub fn encode(&mut self, replies: &[Reply], output: &mut Output) {
        self.session.encode(replies, output);
    }

    /// Appends frames that change nothing and ask for a receipt.
    pub fn encode_ping(&self, output: &mut Output) {
        let transaction = |command| Frame::new(command).with("transaction", RECEIPT);
        self.push(
            &[transaction(Command::Begin), transaction(Command::Abort).with("receipt", RECEIPT)],
            output,
        );
    }

    /// Appends frames that delete the other broker's durable subscription and ask for a receipt.
    pub fn encode_delete(&self, output: &mut Output) {
        self.push(&self.session.handler.delete_frames(RECEIPT), output);
    }

    /// Returns whether a receipt has come since the last call.
    pub fn take_receipt(&mut self) -> bool {
        take(&mut self.has_receipt)
    }

    /// Returns whether a message of the backlog has come since the last call. One with no `timestamp` counts.
    pub fn take_backlog_seen(&mut self) -> bool {
        take(&mut self.has_seen_backlog)
    }

    fn push(&self, frames: &[Frame], output: &mut Output) {
        frames.iter().for_each(|frame| self.session.codec.push(frame, output));
    }
}
