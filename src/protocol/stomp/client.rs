//! The client's side of STOMP's handshake, for the links and bridges that this broker dials.

use std::time::Duration;

use bytes::BytesMut;
use tokio_util::codec::Decoder;

use super::codec::Codec;
use super::foreign::reason_of;
use super::frame::{Command, Frame};
use super::handshake::{Connected, LINK};
use crate::model::Limits;
use crate::protocol::options::Fields;
use crate::protocol::{DecodeError, Output};

/// What this broker's CONNECT says. It is not `Debug`, so that the password cannot reach a log.
pub struct ConnectOptions<'a> {
    pub virtual_host: &'a str,
    /// The user and the password.
    pub login: Option<&'a (String, String)>,
    /// The heart-beat interval to offer for both directions. Zero offers none.
    pub heartbeat: Duration,
    pub client_id: Option<String>,
    /// The version of the link protocol, to open a link.
    pub link_version: Option<u32>,
}

/// A login at another broker that has been sent and not yet answered.
pub struct ClientHandshake {
    codec: Codec,
    heartbeat: Duration,
}

impl ClientHandshake {
    /// Appends the CONNECT frame to `output`.
    pub fn start(options: &ConnectOptions, limits: Limits, output: &mut Output) -> Self {
        let mut frame = Frame::new(Command::Connect)
            .with("accept-version", "1.1,1.2")
            .with("host", options.virtual_host)
            .with("heart-beat", &format!("{0},{0}", options.heartbeat.as_millis()));
        if let Some((user, password)) = options.login {
            frame = frame.with("login", user).with("passcode", password);
        }
        if let Some(id) = &options.client_id {
            frame = frame.with("client-id", id);
        }
        if let Some(version) = options.link_version {
            frame = frame.with(LINK, &version.to_string());
        }
        let codec = Codec::new(limits);
        codec.push(&frame, output);
        Self { codec, heartbeat: options.heartbeat }
    }

    /// Takes the other broker's answer off `input`, once all of it has come.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, DecodeError> {
        self.codec.decode(input)
    }

    /// Returns the codec for the rest of the connection and what was agreed, or why the login has failed.
    pub fn finish(mut self, answer: &Frame) -> Result<(Codec, Connected), String> {
        if answer.command != Command::Connected {
            return Err(reason_of(Fields::new(&answer.headers)));
        }
        let connected = Connected::parse(answer, self.heartbeat)
            .ok_or("the other broker speaks neither STOMP 1.1 nor 1.2")?;
        self.codec.log_in(connected.version);
        Ok((self.codec, connected))
    }
}
