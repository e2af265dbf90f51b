//! The state of one simulated connection.

use std::collections::VecDeque;

use super::client::Client;
use super::clock::Micros;
use super::history::DeliveryId;
use crate::model::{self, ConnectionId};

/// The broker's end of a connection, with the client at the other end.
pub struct Socket {
    pub id: ConnectionId,
    /// The client, or `None` once it has left.
    pub client: Option<Client>,
    /// Requests that the client has written, which the broker will read all at once.
    pub unread: Vec<model::Request>,
    /// Deliveries that wait to be written to the socket. Their bodies are read only then.
    pub unwritten: VecDeque<(DeliveryId, model::Content)>,
    pub has_hung_up: bool,
    pub is_closing: bool,
    /// The real time at which the socket next takes bytes.
    pub due: Option<Micros>,
}
