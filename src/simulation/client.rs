//! What a client has to remember in order to send valid requests.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Ack, DeliveryId, History, Mode, Operation, Request, RequestId};

/// A client's view of its own subscriptions, deliveries and transactions.
#[derive(Default)]
pub struct Client {
    pub subscriptions: BTreeSet<RequestId>,
    /// The deliveries that it has received and not yet settled.
    pub held: BTreeSet<DeliveryId>,
    /// Its open transactions, each with the deliveries that were settled in it.
    pub transactions: BTreeMap<RequestId, Vec<DeliveryId>>,
    /// The transactions to which it has added an invalid step. The broker will refuse their further steps.
    failed: BTreeSet<RequestId>,
    /// For each request that settles deliveries, those that it holds again if the request is refused.
    settling: BTreeMap<RequestId, Vec<DeliveryId>>,
}

impl Client {
    pub fn receive(&mut self, id: DeliveryId, history: &History) {
        let subscription = history.deliveries[id].subscription;
        if self.subscriptions.contains(&subscription) && history.subscription(subscription).ack != Ack::Auto {
            self.held.insert(id);
        }
    }

    /// Updates the view for a request that the client has just written.
    pub fn note_request(&mut self, id: RequestId, history: &History) {
        let Request { operation, transaction, .. } = &history.requests[id];
        match *operation {
            Operation::Subscribe(_) => _ = self.subscriptions.insert(id),
            Operation::Unsubscribe(ended) => self.end_subscriptions(history, |id| id == ended),
            Operation::InvalidStep => self.failed.extend(transaction),
            Operation::Settle(..) if transaction.is_some_and(|begin| self.failed.contains(&begin)) => {}
            Operation::Settle(ref covered, _) => {
                self.held.retain(|held| !covered.contains(held));
                match *transaction {
                    Some(begin) => self.transactions.entry(begin).or_default().extend(covered),
                    None => _ = self.settling.insert(id, covered.clone()),
                }
            }
            Operation::Begin(_) => _ = self.transactions.insert(id, Vec::new()),
            Operation::Commit(begin) => {
                _ = self.settling.insert(id, self.transactions.remove(&begin).unwrap())
            }
            Operation::Abort(begin) => {
                // A browser has no redelivery policy, so an abort never counts as a failure for it.
                let fails = |&id: &DeliveryId| {
                    history.plan.fails_on_abort
                        && history.subscription(history.deliveries[id].subscription).mode != Mode::Browse
                };
                let (failed, restored) =
                    self.transactions.remove(&begin).into_iter().flatten().partition(fails);
                self.settling.insert(id, failed);
                self.restore(restored, history);
            }
            Operation::CloseSession(session) => {
                let is_closed = |id: RequestId| history.requests[id].operation.session() == Some(session);
                self.end_subscriptions(history, is_closed);
                let dropped = self.transactions.extract_if(.., |&begin, _| is_closed(begin));
                let restored = dropped.flat_map(|(_, settled)| settled).collect();
                self.restore(restored, history);
            }
            _ => {}
        }
    }

    /// Takes back the deliveries that a refused request would have settled.
    pub fn note_refusal(&mut self, id: RequestId, history: &History) {
        let unsettled = self.settling.remove(&id).unwrap_or_default();
        self.restore(unsettled, history);
    }

    fn restore(&mut self, deliveries: Vec<DeliveryId>, history: &History) {
        deliveries.into_iter().for_each(|id| self.receive(id, history));
    }

    fn end_subscriptions(&mut self, history: &History, is_ended: impl Fn(RequestId) -> bool) {
        self.subscriptions.retain(|&id| !is_ended(id));
        self.held.retain(|&held| !is_ended(history.deliveries[held].subscription));
    }

    pub fn is_attached_to(&self, durable: usize, history: &History) -> bool {
        self.subscriptions.iter().any(|&id| history.subscription(id).mode == Mode::Durable(durable))
    }
}
