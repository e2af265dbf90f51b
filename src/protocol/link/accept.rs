//! Serves links on the same ports as STOMP's clients.

use bytes::Bytes;

use super::handler::LinkHandler;
use crate::model::{ConnectionId, Reply, Request, RequestError, Timestamp, Zone};
use crate::protocol::Output;
use crate::protocol::options::Fields;
use crate::protocol::stomp::{ClientHandler, Codec, Command, Connect, FrameHandler, ServerHandler};

/// The frame handler for a connection to a STOMP port. Its CONNECT says which of the two it is.
pub enum ClientOrLink {
    Client(ClientHandler),
    Link(LinkHandler),
}

impl ServerHandler for ClientOrLink {
    fn new(connect: Connect, connection: ConnectionId, zone: &Zone) -> Self {
        if connect.is_link {
            Self::Link(LinkHandler::default())
        } else {
            Self::Client(ClientHandler::new(connect.into_translator(connection, zone.clone())))
        }
    }
}

impl FrameHandler for ClientOrLink {
    #[inline]
    fn read(&mut self, command: Command, fields: Fields, body: Bytes, now: Timestamp) -> Request {
        match self {
            Self::Client(client) => client.read(command, fields, body, now),
            Self::Link(link) => link.read(command, fields, body, now),
        }
    }

    fn refuse(&mut self, error: RequestError, receipt: Option<&str>) -> Request {
        match self {
            Self::Client(client) => client.refuse(error, receipt),
            Self::Link(link) => link.refuse(error, receipt),
        }
    }

    fn write(&mut self, replies: &[Reply], codec: &Codec, output: &mut Output) {
        match self {
            Self::Client(client) => client.write(replies, codec, output),
            Self::Link(link) => link.write(replies, codec, output),
        }
    }

    fn window(&self) -> usize {
        match self {
            Self::Client(client) => client.window(),
            Self::Link(link) => link.window(),
        }
    }

    fn extra_body_bytes(&self) -> usize {
        match self {
            Self::Client(client) => client.extra_body_bytes(),
            Self::Link(link) => link.extra_body_bytes(),
        }
    }
}
