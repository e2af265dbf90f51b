//! A removal that finds nothing still waits for the sync, since another removal may have emptied the queue,
//! and a crash could undo that.

use super::sim::Sim;
use crate::model::{AdminRequest, ConnectionId, Destination, MessageAction, MessageFilter, QueueRef};

const DURABLE: &str = "destination:/topic/t|activemq.subscriptionName:d";

fn assert_waits_for_the_sync(sim: &mut Sim, client: ConnectionId) {
    assert!(sim.client(client).receipts.is_empty());
    sim.settle();
    assert_eq!(sim.client(client).receipts.len(), 1);
}

#[test]
fn deleting_a_durable_subscription_again_waits_for_the_first_deletion() {
    let mut sim = Sim::new();
    let (first, second) = (sim.subscribe(DURABLE), sim.connect());
    sim.submit(first, &format!("UNSUBSCRIBE|{DURABLE}|receipt:r"), "");
    sim.submit(first, &format!("SUBSCRIBE|id:s|{DURABLE}"), "");
    sim.submit(second, &format!("UNSUBSCRIBE|{DURABLE}|receipt:r"), "");
    assert_waits_for_the_sync(&mut sim, second);
}

#[test]
fn an_operator_who_finds_a_queue_gone_or_new_waits_for_its_deletion() {
    let queue = || QueueRef::Name(Destination::queue("a"));
    let mut sim = Sim::new();
    sim.send("destination:a", "stored");
    let [first, purger, second] = [(); 3].map(|()| sim.connect());
    sim.admin(first, AdminRequest::DeleteQueue(queue(), None));
    sim.admin(purger, AdminRequest::Remove(queue(), MessageFilter::default(), MessageAction::Delete));
    assert!(sim.client(purger).receipts.is_empty());

    sim.submit(first, "SEND|destination:a|persistent:false", "");
    sim.admin(second, AdminRequest::DeleteQueue(queue(), None));
    assert_waits_for_the_sync(&mut sim, second);
    assert_eq!(sim.client(purger).receipts.len(), 1);
}
