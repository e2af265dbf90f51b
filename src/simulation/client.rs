//! What a client has to remember in order to follow the protocol.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Ack, Act, DeliveryId, History, LinkId, Mode, Outcome, RequestId};
use super::world::World;

#[derive(Default)]
pub struct Client {
    pub subscriptions: BTreeSet<RequestId>,
    /// Received, and not yet settled.
    pub held: BTreeSet<DeliveryId>,
    /// The open ones, each with what it has settled.
    pub transactions: BTreeMap<RequestId, Vec<DeliveryId>>,
}

impl Client {
    pub fn receive(&mut self, id: DeliveryId, history: &History) {
        let subscription = history.deliveries[id].subscription;
        if self.subscriptions.contains(&subscription) && history.interest(subscription).ack != Ack::Auto {
            self.held.insert(id);
        }
    }

    pub fn is_attached_to(&self, durable: usize, history: &History) -> bool {
        self.subscriptions.iter().any(|&id| history.interest(id).mode == Mode::Durable(durable))
    }
}

impl World {
    /// Writes a request, and keeps the client's memory in step with it.
    pub fn perform(&mut self, link: LinkId, act: Act, transaction: Option<RequestId>) {
        let id = self.write(link, act, transaction);
        let (history, socket) = (&self.history, self.sockets.get_mut(&link));
        let client = socket.and_then(|socket| socket.client.as_mut()).expect("it has not left");
        match &history.requests[id].act {
            Act::Subscribe(_) => _ = client.subscriptions.insert(id),
            Act::Unsubscribe(ended) => {
                client.subscriptions.remove(ended);
                client.held.retain(|&held| history.deliveries[held].subscription != *ended);
            }
            Act::Settle(covered, _) => {
                client.held.retain(|held| !covered.contains(held));
                transaction
                    .into_iter()
                    .for_each(|id| client.transactions.entry(id).or_default().extend(covered));
            }
            Act::Begin => _ = client.transactions.insert(id, Vec::new()),
            Act::Commit(begin) => _ = client.transactions.remove(begin),
            Act::Abort(begin) => {
                // A browser has no policy.
                let is_restored = |&id: &DeliveryId| {
                    !history.plan.nacks_on_abort
                        || history.interest(history.deliveries[id].subscription).mode == Mode::Browse
                };
                let settled = client.transactions.remove(begin).into_iter().flatten();
                settled.filter(is_restored).for_each(|id| client.receive(id, history));
            }
            _ => {}
        }
    }

    pub fn settle(&mut self, link: LinkId, id: DeliveryId, outcome: Outcome, transaction: Option<RequestId>) {
        let subscription = self.history.deliveries[id].subscription;
        let first = if self.history.interest(subscription).ack == Ack::Cumulative { 0 } else { id };
        let mut covered: Vec<_> = self.client(link).held.range(first..=id).copied().collect();
        covered.retain(|&other| self.history.deliveries[other].subscription == subscription);
        self.perform(link, Act::Settle(covered, outcome), transaction);
    }

    /// A request on a connection of its own, which [`Self::dismiss_visitors`] ends.
    pub fn visit(&mut self, act: Act) {
        let link = self.connect(Client::default());
        let id = self.write(link, act, None);
        self.flush(link);
        self.visitors.insert(link, id);
    }

    pub fn dismiss_visitors(&mut self) {
        let is_done = |link: &LinkId, request: &mut RequestId| {
            self.history.requests[*request].answer.is_some() || !self.sockets.contains_key(link)
        };
        for (link, _) in self.visitors.extract_if(.., is_done).collect::<Vec<_>>() {
            if self.clients().any(|(other, _)| other == link) {
                self.disconnect(link);
            }
        }
    }
}
