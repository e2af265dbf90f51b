//! What a client has to remember in order to send valid requests.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Ack, DeliveryId, History, Mode, RequestId};

/// A client's view of its own subscriptions, deliveries and transactions.
#[derive(Default)]
pub struct Client {
    pub subscriptions: BTreeSet<RequestId>,
    /// The deliveries that it has received and not yet settled.
    pub held: BTreeSet<DeliveryId>,
    /// Its open transactions, each with the deliveries that were settled in it.
    pub transactions: BTreeMap<RequestId, Vec<DeliveryId>>,
}

impl Client {
    pub fn receive(&mut self, id: DeliveryId, history: &History) {
        let subscription = history.deliveries[id].subscription;
        if self.subscriptions.contains(&subscription) && history.subscription(subscription).ack != Ack::Auto {
            self.held.insert(id);
        }
    }

    pub fn is_attached_to(&self, durable: usize, history: &History) -> bool {
        self.subscriptions.iter().any(|&id| history.subscription(id).mode == Mode::Durable(durable))
    }
}
