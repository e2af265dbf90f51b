//! Sends requests for a client, and keeps its own view of the connection up to date.

use super::client::Client;
use super::history::{Ack, ConnectionIndex, DeliveryId, Operation, Outcome, RequestId};
use super::world::World;

impl World {
    /// Writes a request, and updates the client's own state to match.
    pub fn perform(
        &mut self,
        connection: ConnectionIndex,
        operation: Operation,
        transaction: Option<RequestId>,
    ) {
        let id = self.write(connection, operation, transaction);
        let (history, socket) = (&self.history, self.sockets.get_mut(&connection));
        let client = socket.and_then(|socket| socket.client.as_mut()).expect("it has not left");
        client.note_request(id, history);
    }

    /// Settles a delivery. In the cumulative mode, that covers the earlier deliveries too.
    pub fn settle(
        &mut self,
        connection: ConnectionIndex,
        id: DeliveryId,
        outcome: Outcome,
        transaction: Option<RequestId>,
    ) {
        let subscription = self.history.deliveries[id].subscription;
        let first = if self.history.subscription(subscription).ack == Ack::Cumulative { 0 } else { id };
        let mut covered: Vec<_> = self.client(connection).held.range(first..=id).copied().collect();
        covered.retain(|&other| self.history.deliveries[other].subscription == subscription);
        self.perform(connection, Operation::Settle(covered, outcome), transaction);
    }

    /// Sends a request on a connection of its own, which [`Self::close_one_shots`] closes.
    pub fn request_once(&mut self, operation: Operation) {
        let connection = self.connect(Client::default());
        let id = self.write(connection, operation, None);
        self.flush(connection);
        self.one_shots.insert(connection, id);
    }

    /// Closes the connections of [`Self::request_once`] whose request has been answered.
    pub fn close_one_shots(&mut self) {
        let is_done = |connection: &ConnectionIndex, request: &mut RequestId| {
            self.history.requests[*request].answer.is_some() || !self.sockets.contains_key(connection)
        };
        for (connection, _) in self.one_shots.extract_if(.., is_done).collect::<Vec<_>>() {
            if self.clients().any(|(other, _)| other == connection) {
                self.disconnect(connection);
            }
        }
    }
}
