//! The server's side of STOMP's handshake: CONNECT comes in, and CONNECTED or ERROR goes out.

use std::marker::PhantomData;
use std::mem::take;

use bytes::BytesMut;
use tokio_util::codec::Decoder;

use super::codec::Codec;
use super::frame::Frame;
use super::handshake::{Connect, HEALTH_CHECK};
use super::reply::{error_frame, write_receipt};
use super::session::{FrameHandler, StompSession};
use crate::model::{ConnectionId, Limits, Protocol, RequestError, RequestResult, Zone};
use crate::protocol::{DecodeError, Handshake, Login, LoginError, Opening, Output};

/// A [`FrameHandler`] for connections that the broker accepts.
pub trait ServerHandler: FrameHandler {
    /// Makes the handler for a connection that has logged in with `connect`.
    fn new(connect: Connect, connection: ConnectionId, zone: &Zone) -> Self;
}

/// The [`Handshake`] of a STOMP port. `H` handles the frames that follow the login.
pub struct ServerHandshake<H> {
    codec: Codec,
    /// The protocol that a client which is not a link is listed under.
    protocol: Protocol,
    /// The receipt that CONNECT asked for, which an ERROR repeats.
    receipt: Option<Box<str>>,
    handler: PhantomData<H>,
}

impl<H> ServerHandshake<H> {
    /// Appends an ERROR frame, and returns its `message`.
    fn push_error(&self, error: &Frame, output: &mut Output) -> Box<str> {
        self.codec.push(error, output);
        error.headers.get("message").unwrap_or_default().into()
    }
}

impl<H: ServerHandler> Handshake for ServerHandshake<H> {
    type Options = Connect;
    type Session = StompSession<H>;

    fn new(limits: Limits, is_websocket: bool) -> Self {
        let protocol = if is_websocket { Protocol::WebSocket } else { Protocol::Stomp };
        Self { codec: Codec::new(limits), protocol, receipt: None, handler: PhantomData }
    }

    fn decode(&mut self, input: &mut BytesMut, output: &mut Output) -> Option<Opening<Connect>> {
        let connect = match self.codec.decode(input).transpose()? {
            Ok(frame) => Connect::parse(&frame),
            Err(DecodeError::Refused(error, receipt)) => Err(error_frame(&error, receipt.as_deref())),
            Err(DecodeError::Io(error)) => return Some(Opening::Invalid(error.to_string().into())),
        };
        Some(match connect {
            Err(error) => Opening::Invalid(self.push_error(&error, output)),
            Ok(connect) if connect.is_health_check => Opening::HealthCheck,
            Ok(mut connect) => {
                self.receipt = connect.receipt.clone();
                let login = Login {
                    protocol: if connect.is_link { Protocol::Link } else { self.protocol },
                    user: take(&mut connect.login),
                    password: take(&mut connect.passcode),
                    client_id: connect.client_id.clone(),
                    heartbeats: connect.heartbeats,
                };
                Opening::Login(login, connect)
            }
        })
    }

    fn accept(
        mut self,
        connect: Connect,
        connection: ConnectionId,
        zone: &Zone,
        output: &mut Output,
    ) -> StompSession<H> {
        self.codec.log_in(connect.version);
        self.codec.push(&connect.connected(connection), output);
        StompSession::new(self.codec, H::new(connect, connection, zone))
    }

    fn refuse(&mut self, error: LoginError, output: &mut Output) -> Box<str> {
        let frame = match error {
            LoginError::TimedOut(limit) => {
                let limit = humantime::format_duration(limit);
                error_frame(&RequestError::limit("the wait for CONNECT is", "connect_time", limit), None)
            }
            LoginError::Denied(user) => {
                let advice =
                    "Put a user's name in the login header of CONNECT, and the password in passcode.";
                let error =
                    RequestError::header("login", user, "is unknown, or its passcode is wrong", advice);
                error_frame(&error, self.receipt.as_deref())
            }
            LoginError::OverLimit(error) => error_frame(error, self.receipt.as_deref()),
        };
        self.push_error(&frame, output)
    }

    fn confirm_health(&mut self, output: &mut Output) {
        write_receipt(HEALTH_CHECK, &RequestResult::Done, self.codec.version(), output.buffer());
        output.end_frame();
    }
}
