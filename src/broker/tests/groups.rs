//! How messages that wait for their group or for a sync work together with the other features.

use super::sim::{START, Sim, numbers};

/// A broker where the first message of a group is with a full consumer, and the rest have been parked by an
/// idle one.
fn with_parked_messages(config: &str, headers: &str) -> Sim {
    let mut sim = Sim::with_config(&format!("limits.queue_memory = 32000\n{config}"));
    let owner = sim.subscribe("destination:a|ack:client|prefetch-count:1");
    sim.send("destination:a|JMSXGroupID:g", "first");
    sim.take_one(owner);
    sim.subscribe("destination:a");
    sim.send_numbered(0..600, |number| {
        format!("destination:a|JMSXGroupID:g|{}", if number % 2 == 0 { headers } else { "" })
    });
    sim
}

#[test]
fn parked_messages_expire() {
    let mut sim = with_parked_messages("", &format!("expires:{}", START.millis() + 100));
    sim.advance(100);
    assert_eq!(sim.broker.counters().expired, 300);
    assert!(sim.resident_bytes() < 16_000);
}

#[test]
fn parked_messages_give_way_to_a_limit() {
    let mut sim =
        with_parked_messages("[[policy]]\nmatch = 'a'\nmax_length = 100\noverflow = 'dead-letter'", "");
    sim.send_numbered(600..700, |_| "destination:a|JMSXGroupID:g".into());
    let dead = sim.subscribe("destination:ActiveMQ.DLQ");
    assert_eq!(sim.bodies(dead), numbers(0..600));
}

#[test]
fn a_returned_message_that_nobody_selects_does_not_hold_its_group() {
    let mut sim = Sim::new();
    let worker = |kind| format!("destination:a|ack:client|redelivery-ordered:true|selector:kind = '{kind}'");
    let (leaver, stayer) = (sim.subscribe(&worker("a")), sim.subscribe(&worker("b")));
    sim.send("destination:a|kind:a", "a");
    sim.send("destination:a|kind:b", "b");
    assert!(sim.take(stayer).is_empty());
    sim.request(leaver, "DISCONNECT", "");
    assert_eq!(sim.bodies(stayer), ["b"]);
}

#[test]
fn a_value_that_changes_faster_than_the_disk_syncs_still_reaches_its_consumer() {
    let mut sim = Sim::new();
    let (consumer, sender) = (sim.subscribe("destination:a"), sim.connect());
    for number in 0..20 {
        sim.submit(sender, "SEND|destination:a|_AMQ_LVQ_NAME:price", &number.to_string());
        sim.sync();
    }
    assert!(sim.take(consumer).len() >= 18);
}

#[test]
fn the_receipt_of_an_expired_message_covers_its_dead_letter() {
    let mut sim = Sim::new();
    let sender = sim.connect();
    sim.submit(
        sender,
        &format!("SEND|destination:a|persistent:true|expires:{}|receipt:r", START.millis()),
        "",
    );
    assert!(sim.client(sender).receipts.is_empty());
    sim.settle();
    assert_eq!((sim.client(sender).receipts.len(), sim.broker.counters().dead_lettered), (1, 1));
}

#[test]
fn the_successor_of_a_lost_exclusive_consumer_gets_its_unwritten_messages_first() {
    let mut sim = Sim::new();
    let [holder, successor] = [(); 2].map(|()| sim.subscribe("destination:a|activemq.exclusive:true"));
    sim.client(holder).stalled = true;
    sim.send_numbered(0..200, |_| format!("destination:a|padding:{}", "x".repeat(10_000)));
    sim.hang_up(holder);
    sim.settle();
    assert_eq!(sim.bodies(successor), numbers(0..200));
}
