//! Which message becomes a dead letter when a consumer that holds several keeps crashing.

use super::sim::{Sim, numbers};
use crate::model::ConnectionId;

const WORKER: &str = "ack:client-individual";

/// Starts a worker on these queues again and again. It takes a second for all that it holds, and
/// crashes as soon as it gets the message `poison`. Returns what it has acknowledged.
fn work(sim: &mut Sim, queues: &[&str], poison: &str) -> Vec<String> {
    let mut done = Vec::new();
    'restart: for _ in 0..100 {
        let worker = sim.connect();
        for queue in queues {
            sim.request(worker, &format!("SUBSCRIBE|id:{queue}|destination:{queue}|{WORKER}"), "");
        }
        loop {
            let held = sim.take(worker);
            if held.is_empty() {
                return done;
            }
            if held.iter().any(|message| message.body() == poison) {
                sim.hang_up(worker);
                continue 'restart;
            }
            sim.advance(1000);
            held.iter().for_each(|message| sim.ack(worker, message));
            done.extend(held.iter().map(|message| message.body()));
        }
    }
    panic!("the worker goes on crashing");
}

fn dead_letters(sim: &mut Sim) -> Vec<String> {
    let reader = sim.subscribe("destination:ActiveMQ.DLQ");
    sim.bodies(reader)
}

#[test]
fn only_the_message_that_crashes_a_concurrent_worker_is_dead_lettered() {
    for limit in [0, 1, 6] {
        for poison in ["0", "1", "3"] {
            let mut sim = Sim::new();
            sim.send_numbered(0..4, |_| format!("destination:a|redelivery-limit:{limit}"));
            let innocent = Vec::from_iter(numbers(0..4).into_iter().filter(|body| body != poison));
            assert_eq!(work(&mut sim, &["a"], poison), innocent, "limit {limit}");
            assert_eq!(dead_letters(&mut sim), [poison], "limit {limit}");
        }
    }
}

#[test]
fn a_message_of_another_subscription_on_the_connection_is_not_blamed() {
    for (poison, innocent) in [("0", "1"), ("1", "0")] {
        let mut sim = Sim::new();
        sim.send_numbered(0..2, |number| format!("destination:{}", ["a", "b"][number]));
        assert_eq!(work(&mut sim, &["a", "b"], poison), [innocent]);
        assert_eq!(dead_letters(&mut sim), [poison]);
    }
}

/// Returns a worker that has been given the suspect "0", with "1" and "2" behind it.
fn with_suspect(config: &str) -> (Sim, ConnectionId) {
    let mut sim = Sim::with_config(config);
    sim.send_numbered(0..3, |_| "destination:a|redelivery-limit:1".into());
    let crashed = sim.subscribe(&format!("destination:a|{WORKER}"));
    sim.hang_up(crashed);
    let worker = sim.subscribe(&format!("destination:a|{WORKER}"));
    (sim, worker)
}

#[test]
fn a_worker_that_waits_for_a_batch_gets_the_rest_after_a_bounded_time() {
    for (config, wait) in [("", 10_000), ("policy = [{ match = '/queue/a', stall_timeout = '5m' }]", 300_000)]
    {
        let (mut sim, worker) = with_suspect(config);
        sim.advance(600_000);
        assert_eq!(sim.times(worker), [0, wait, wait]);
    }
}

#[test]
fn a_suspect_stays_alone_until_its_transaction_commits_and_lets_replies_pass() {
    let (mut sim, worker) = with_suspect("");
    let suspect = sim.take_one(worker);
    sim.request(worker, "SUBSCRIBE|id:replies|destination:replies", "");
    sim.request(worker, "BEGIN|transaction:t", "");
    sim.request(worker, &format!("ACK|id:{}|transaction:t", suspect.ack_id()), "");
    sim.send("destination:replies", "reply");
    assert_eq!(sim.bodies(worker), ["reply"]);
    sim.request(worker, "COMMIT|transaction:t", "");
    assert_eq!(sim.bodies(worker), numbers(1..3));
}

#[test]
fn other_workers_go_on_while_a_suspect_is_alone() {
    let (mut sim, worker) = with_suspect("");
    let other = sim.subscribe(&format!("destination:a|{WORKER}"));
    assert_eq!((sim.bodies(worker), sim.bodies(other)), (numbers(0..1), numbers(1..3)));
}

#[test]
fn a_suspect_waits_for_what_the_other_subscriptions_on_its_connection_hold() {
    for queues in [["a", "b"], ["b", "a"]] {
        for poison in numbers(0..4) {
            let mut sim = Sim::new();
            sim.send_numbered(0..4, |number| format!("destination:{}", ["a", "b", "b", "b"][number]));
            assert_eq!(work(&mut sim, &queues, &poison).len(), 3, "{queues:?}");
            assert_eq!(dead_letters(&mut sim), [poison], "{queues:?}");
        }
    }
}

/// Returns a worker that holds a message of the queue `b`, while the suspect "0" is next in `a`.
fn with_waiting_suspect() -> (Sim, ConnectionId) {
    let mut sim = Sim::new();
    sim.send_numbered(0..2, |_| "destination:a|redelivery-limit:1".into());
    let crashed = sim.subscribe(&format!("destination:a|{WORKER}"));
    sim.hang_up(crashed);
    sim.send("destination:b", "held");
    let worker = sim.subscribe(&format!("destination:b|{WORKER}"));
    sim.request(worker, &format!("SUBSCRIBE|id:a|destination:a|{WORKER}"), "");
    (sim, worker)
}

#[test]
fn a_waiting_suspect_goes_ahead_of_a_busy_subscription() {
    let (mut sim, worker) = with_waiting_suspect();
    sim.send("destination:b", "later");
    let held = sim.take_one(worker);
    sim.ack(worker, &held);
    assert_eq!(sim.bodies(worker), ["0"]);
}

#[test]
fn a_connection_goes_on_if_another_worker_has_taken_the_suspect() {
    let (mut sim, worker) = with_waiting_suspect();
    let other = sim.subscribe(&format!("destination:a|{WORKER}"));
    sim.send("destination:b", "later");
    let held = sim.take_one(worker);
    sim.ack(worker, &held);
    assert_eq!(sim.bodies(other), ["0"]);
    assert_eq!(sim.bodies(worker), ["1", "later"]);
}

#[test]
fn a_suspect_waits_for_other_subscriptions_for_a_bounded_time() {
    let (mut sim, worker) = with_waiting_suspect();
    sim.advance(60_000);
    assert_eq!(sim.times(worker), [0, 10_000, 20_000]);
}

#[test]
fn a_suspect_stops_waiting_when_the_other_subscription_ends() {
    let (mut sim, worker) = with_waiting_suspect();
    sim.take_one(worker);
    sim.request(worker, "UNSUBSCRIBE|destination:b", "");
    assert_eq!(sim.bodies(worker), ["0"]);
}

#[test]
fn a_suspect_that_is_paged_out_on_its_way_to_the_owner_of_its_group_frees_the_group() {
    let mut sim = Sim::with_memory(1);
    let padding = "x".repeat(3000);
    sim.send_numbered(0..3, |n| {
        format!("destination:a|n:{n}|JMSXGroupID:g|redelivery-limit:1|pad:{padding}")
    });
    sim.send_numbered(3..300, |n| format!("destination:a|n:{n}"));
    sim.send("destination:b", "held");
    let crashed = sim.subscribe(&format!("destination:a|{WORKER}|selector:n = 1 OR n > 2"));
    let owner = sim.subscribe(&format!("destination:b|{WORKER}"));
    let only_the_group = format!("destination:a|{WORKER}|selector:n < 3|activemq.prefetchSize:1");
    sim.request(owner, &format!("SUBSCRIBE|id:a|{only_the_group}"), "");
    sim.hang_up(crashed);
    // This one comes across the suspect first, and assigns it to the owner.
    let other = sim.subscribe(&only_the_group);
    sim.hang_up(other);

    let mut done = Vec::new();
    while let held @ [_, ..] = &sim.take(owner)[..] {
        held.iter().rev().for_each(|message| sim.ack(owner, message));
        done.extend(held.iter().map(|message| message.body()));
    }
    assert_eq!(done, ["held", "0", "1", "2"]);
}
