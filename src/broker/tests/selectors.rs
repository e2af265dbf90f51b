//! What many selectors cost, counted in evaluations, steps and messages read.

use super::sim::{Sim, numbers};
use crate::model::ConnectionId;

const CONSUMERS: usize = 1000;

/// Subscribes a consumer for each key, whose id is that key.
fn subscribe_each(sim: &mut Sim, headers: &str) -> ConnectionId {
    let client = sim.connect();
    sim.submit_all(
        client,
        (0..CONSUMERS).map(|key| format!("SUBSCRIBE|id:{key}|selector:k = '{key}'|{headers}")),
    );
    client
}

fn send_keyed(sim: &mut Sim, count: usize, headers: &str) {
    sim.send_numbered(0..count, |number| format!("k:{}|{headers}", number % CONSUMERS));
}

/// Checks that each consumer has got the messages for its key, in order.
fn assert_each_got_its_own(sim: &mut Sim, client: ConnectionId, count: usize) {
    let mut next = Vec::from_iter(0..CONSUMERS);
    let messages = sim.take(client);
    assert_eq!(messages.len(), count);
    for message in messages {
        let key: usize = message.delivery.subscription.id.as_deref().unwrap().parse().unwrap();
        assert_eq!(message.body(), next[key].to_string());
        next[key] += CONSUMERS;
    }
}

#[test]
fn a_message_costs_only_the_selectors_that_ask_for_its_value() {
    for headers in ["destination:/queue/a", "destination:/queue/a|persistent:false", "destination:/topic/a"] {
        let (mut sim, mut client) = (Sim::new(), None);
        let (steps, _) = sim.cost_of(|sim| client = Some(subscribe_each(sim, headers)));
        assert!(steps < 40 * CONSUMERS, "{steps}");

        let (steps, evaluations) = sim.cost_of(|sim| send_keyed(sim, 3000, headers));
        assert!(steps < 40 * 3000 && evaluations < 4 * 3000, "{headers}: {steps}, {evaluations}");
        assert_each_got_its_own(&mut sim, client.unwrap(), 3000);

        let leave = (0..CONSUMERS).map(|key| format!("UNSUBSCRIBE|id:{key}"));
        let (steps, _) = sim.cost_of(|sim| sim.submit_all(client.unwrap(), leave));
        assert!(steps < 40 * CONSUMERS, "{steps}");
    }
}

#[test]
fn new_selectors_search_a_backlog_together() {
    const BACKLOG: usize = 10_000;
    for memory in [1 << 20, 64 << 20] {
        let (mut sim, mut client) = (Sim::with_memory(memory), None);
        send_keyed(&mut sim, BACKLOG, "destination:a");
        let (_, evaluations) = sim.cost_of(|sim| client = Some(subscribe_each(sim, "destination:a")));
        // One pass for each consumer would take ten million.
        assert!(evaluations < 20 * BACKLOG, "{evaluations}");
        assert!(sim.load.messages_read < 5 * BACKLOG, "{:?}", sim.load);
        assert_each_got_its_own(&mut sim, client.unwrap(), BACKLOG);
        assert_eq!(sim.resident_bytes(), 0);
    }
}

#[test]
fn new_selectors_read_the_stored_retries_together() {
    let mut sim = Sim::new();
    let first = sim.subscribe("destination:a|ack:client");
    send_keyed(&mut sim, CONSUMERS, "destination:a");
    let last = sim.take(first).pop().unwrap();
    sim.nack(first, &last, "redelivery-delay:100");
    sim.crash(100);

    let mut client = None;
    let (_, evaluations) = sim.cost_of(|sim| client = Some(subscribe_each(sim, "destination:a")));
    assert!(evaluations < 50 * CONSUMERS && sim.load.reads < 100, "{evaluations}, {:?}", sim.load);
    assert_each_got_its_own(&mut sim, client.unwrap(), CONSUMERS);
}

#[test]
fn the_matches_of_busy_consumers_stay_within_the_allowance() {
    let mut sim = Sim::with_memory(8 << 20);
    sim.send_numbered(0..20_000, |number| format!("destination:a|k:{}", number / 200));
    let mut client = None;
    sim.cost_of(|sim| client = Some(subscribe_each(sim, "destination:a|ack:client|prefetch-count:1")));
    assert_eq!(sim.take(client.unwrap()).len(), 100);
    assert!(sim.load.most_resident < 3 << 20, "{:?}", sim.load);
}

#[test]
fn polling_with_a_selector_searches_only_what_is_new() {
    let mut sim = Sim::with_memory(1 << 20);
    sim.send_numbered(0..5000, |_| "destination:a|k:other".into());
    let poll = |sim: &mut Sim| {
        let client = sim.subscribe("destination:a|selector:k LIKE 'mine%'|max-messages:1");
        sim.request(client, "DISCONNECT", "");
        sim.bodies(client)
    };
    assert!(poll(&mut sim).is_empty());
    sim.send_numbered(0..3, |_| "destination:a|k:mine".into());
    let mut bodies = Vec::new();
    let (_, evaluations) = sim.cost_of(|sim| bodies.extend((0..10).flat_map(|_| poll(sim))));
    assert_eq!(bodies, numbers(0..3));
    assert!(evaluations < 10 && sim.load.messages_read < 10, "{evaluations}, {:?}", sim.load);
}

#[test]
fn consumers_that_are_shut_out_or_share_a_selector_cost_nothing() {
    for options in ["activemq.exclusive:true", "selector:k = '0'"] {
        let mut sim = Sim::new();
        let client = sim.connect();
        sim.submit_all(client, (0..CONSUMERS).map(|id| format!("SUBSCRIBE|id:{id}|destination:a|{options}")));
        let send =
            |sim: &mut Sim| sim.send_numbered(0..1000, |_| "destination:a|k:0|persistent:false".into());
        let (steps, _) = sim.cost_of(send);
        assert!(steps < 20 * 1000, "{options}: {steps}");
        assert_eq!(sim.bodies(client), numbers(0..1000));
    }
}
