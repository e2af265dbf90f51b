//! The connection to the engine that an HTTP request uses.

use std::collections::VecDeque;

use crate::engine::{BodyHandle, ConnectionHandle};
use crate::model::{
    Action, Delivery, ErrorKind, Message, OnError, Peer, Reply, Request, RequestError, RequestId,
    RequestResult, SubscriptionName,
};
use crate::net::Context;
use crate::protocol::describe;
use crate::protocol::options::Translator;

/// A connection to the engine. If it is dropped without a disconnect, the broker treats it as lost.
pub struct HttpSession {
    connection: ConnectionHandle,
    bodies: BodyHandle,
    translator: Translator,
    replies: VecDeque<Reply>,
}

impl HttpSession {
    pub fn open(context: &Context, peer: Peer) -> Self {
        let client_id = peer.client_id.clone();
        let connection = context.engine.connect(peer);
        let translator =
            Translator { connection: connection.id, client_id, max_rate: None, zone: context.zone.clone() };
        Self { connection, bodies: context.engine.bodies.clone(), translator, replies: VecDeque::new() }
    }

    /// Reads a request's parameters, which mean the same as STOMP's headers.
    pub fn translator(&self) -> &Translator {
        &self.translator
    }

    /// Makes a request, and returns its result once what it has changed is synced.
    pub async fn request(&mut self, action: Action) -> Result<RequestResult, RequestError> {
        if let Some(body) = action.message().and_then(Message::large_body) {
            self.bodies.make_room(body.pieces()).await.map_err(|error| describe(&error))?;
        }
        self.send(action, Some(RequestId::default()));
        loop {
            if let Reply::Result(_, outcome) = self.reply().await? {
                return Ok(outcome);
            }
        }
    }

    /// Makes a request without waiting for its result.
    pub fn submit(&self, action: Action) {
        self.send(action, None);
    }

    /// An error is only an HTTP response, so it does not close the connection.
    fn send(&self, action: Action, id: Option<RequestId>) {
        self.connection.submit(vec![Request { on_error: OnError::Continue, ..Request::new(action, id) }], 0);
    }

    /// Waits for the next delivery. Cancelling the wait loses nothing.
    pub async fn message(&mut self) -> Result<Delivery, RequestError> {
        loop {
            if let Reply::Message(delivery) = self.reply().await? {
                return Ok(delivery);
            }
        }
    }

    /// Waits until the broker has looked through all that a subscription can take, and returns the
    /// message that it has found.
    pub async fn drain(&mut self, subscription: SubscriptionName) -> Result<Option<Delivery>, RequestError> {
        self.send(Action::Drain(subscription), Some(RequestId::default()));
        let mut found = None;
        loop {
            match self.reply().await? {
                Reply::Message(delivery) => found = Some(delivery),
                Reply::Result(..) => return Ok(found),
                _ => {}
            }
        }
    }

    async fn reply(&mut self) -> Result<Reply, RequestError> {
        if self.replies.is_empty() {
            self.replies.extend(self.connection.replies().await.unwrap_or_default());
        }
        match self.replies.pop_front() {
            Some(Reply::Error(_, error)) => Err(describe(&error)),
            None | Some(Reply::Close) => {
                Err(RequestError::new("the broker has stopped", "Try again when it is back.")
                    .with_kind(ErrorKind::Broker))
            }
            Some(reply) => Ok(reply),
        }
    }
}
