//! Retries, their settings, and dead letters.

use std::collections::BTreeSet;

use super::sim::{Received, Sim, numbers};
use crate::model::ConnectionId;

const DAY: u64 = 24 * 3600 * 1000;
const WORKER: &str = "destination:a|ack:client-individual";

/// NACKs each delivery, and returns the waits between them.
fn waits(sim: &mut Sim, client: ConnectionId, nack: &str) -> Vec<u64> {
    let mut waits = Vec::new();
    let mut message = sim.take_one(client);
    loop {
        let failed_at = sim.now.since(super::sim::START).as_millis() as u64;
        sim.nack(client, &message, nack);
        sim.advance(DAY);
        let Some(retry) = sim.take(client).pop() else { return waits };
        waits.push(retry.at - failed_at);
        message = retry;
    }
}

#[test]
fn each_setting_comes_from_the_nearest_source_that_has_it() {
    let minute = 60_000;
    let cases: [(&str, &str, &str, &[u64]); 7] = [
        ("", "", "", &[1000, 2000, 4000, 8000, 16_000, 32_000]),
        ("redelivery-delay:2m|redelivery-limit:4", "", "", &[2 * minute, 4 * minute, 5 * minute, 5 * minute]),
        ("redelivery-delay:10m|redelivery-limit:2", "", "", &[10 * minute, 10 * minute]),
        (
            "redelivery-delay:10|redelivery-limit:9",
            "redelivery-limit:3|redelivery-multiplier:3",
            "",
            &[10, 30, 90],
        ),
        (
            "",
            "redelivery-delay:10|redelivery-limit:9",
            "redelivery-limit:2|redelivery-multiplier:5",
            &[10, 50],
        ),
        ("redelivery-limit:2", "redelivery-delay:10", "redelivery-delay:1h", &[60 * minute, 60 * minute]),
        ("redelivery-limit:0", "", "", &[]),
    ];
    for (send, subscribe, nack, expected) in cases {
        let mut sim = Sim::new();
        sim.send(&format!("destination:a|{send}"), "bad");
        let client = sim.subscribe(&format!("{WORKER}|{subscribe}"));
        assert_eq!(waits(&mut sim, client, nack), expected, "{send}; {subscribe}; {nack}");
        let dead = sim.subscribe("destination:ActiveMQ.DLQ");
        assert_eq!(sim.bodies(dead), ["bad"]);
    }
}

#[test]
fn jitter_spreads_waits_within_its_bounds() {
    let mut sim = Sim::new();
    sim.send("destination:a|redelivery-jitter:0.5|redelivery-multiplier:1|redelivery-limit:100", "");
    let client = sim.subscribe(WORKER);
    let waits = BTreeSet::from_iter(waits(&mut sim, client, ""));
    assert!(
        (500..600).contains(waits.first().unwrap()) && (1400..=1500).contains(waits.last().unwrap()),
        "{waits:?}"
    );
}

#[test]
fn the_count_and_due_time_survive_a_crash() {
    let mut sim = Sim::new();
    sim.send("destination:a|redelivery-delay:1h", "");
    let client = sim.subscribe(WORKER);
    let first = sim.take_one(client);
    sim.nack(client, &first, "");
    sim.crash(1000);
    let client = sim.subscribe(WORKER);
    sim.advance(DAY);
    let retry = sim.take_one(client);
    assert_eq!((retry.at, retry.delivery.failures), (3_600_000, 1));
    assert_eq!(retry.delivery.message.id, first.delivery.message.id);
}

#[test]
fn paged_retries_come_ahead_of_the_backlog() {
    let mut sim = Sim::with_memory(32 << 10);
    sim.send_numbered(0..1000, |_| "destination:a".into());
    let failing = sim.subscribe("destination:a|ack:client");
    let last = sim.take(failing).pop().unwrap();
    sim.nack(failing, &last, "");
    sim.request(failing, "DISCONNECT", "");
    sim.send_numbered(1000..1500, |_| "destination:a".into());
    assert!(sim.resident_bytes() <= 8 << 10);

    sim.advance(1000);
    let client = sim.subscribe("destination:a");
    assert_eq!(sim.bodies(client), numbers(0..1500));
}

#[test]
fn a_message_that_crashes_its_consumer_is_dead_lettered_and_its_neighbour_is_not() {
    let mut sim = Sim::new();
    sim.send_numbered(0..2, |_| "destination:a|redelivery-limit:2".into());
    for _ in 0..3 {
        let client = sim.subscribe(WORKER);
        // On its last attempt, the first message is alone for a while.
        sim.advance(10_000);
        assert_eq!(sim.bodies(client), numbers(0..2));
        sim.hang_up(client);
    }
    let (client, dead) = (sim.subscribe(WORKER), sim.subscribe("destination:ActiveMQ.DLQ"));
    assert_eq!(sim.take_one(client).delivery.failures, 0);
    assert!(sim.take_one(dead).header("dlqDeliveryFailureCause").contains("connection"));
}

#[test]
fn a_lost_browser_or_plain_topic_subscriber_makes_no_dead_letter() {
    for (destination, option) in [("/queue/a", "browser:true"), ("/topic/t", "activemq.retroactive:true")] {
        let mut sim = Sim::with_config("policy = [{ match = '/topic/t', retain = 1 }]");
        sim.send(&format!("destination:{destination}|redelivery-limit:0"), "");
        let client =
            sim.subscribe(&format!("destination:{destination}|{option}|ack:client|activemq.prefetchSize:1"));
        sim.take_one(client);
        sim.hang_up(client);
        let dead = sim.subscribe("destination:ActiveMQ.DLQ");
        assert_eq!((sim.take(dead).len(), sim.broker.counters().failed), (0, 0), "{destination}");
    }
}

#[test]
fn a_dead_letter_is_retried_without_limit() {
    let mut sim = Sim::new();
    sim.send("destination:a|redelivery-limit:0|dead-letter-to:DLQ.{name}", "");
    let (client, dead) = (sim.subscribe(WORKER), sim.subscribe("destination:DLQ.a|ack:client"));
    assert!(waits(&mut sim, client, "").is_empty());
    for failures in 0..20 {
        let dead_letter = sim.take_one(dead);
        assert_eq!(dead_letter.delivery.failures, failures);
        sim.nack(dead, &dead_letter, "requeue:false");
        sim.advance(DAY);
    }
}

#[test]
fn an_ordered_queue_waits_for_its_failed_message_across_a_crash() {
    let mut sim = Sim::new();
    sim.send_numbered(0..2, |_| "destination:a|redelivery-ordered:true|redelivery-limit:1".into());
    let client = sim.subscribe(WORKER);
    let first = sim.take_one(client);
    sim.nack(client, &first, "");
    sim.crash(0);

    let client = sim.subscribe(WORKER);
    sim.advance(5000);
    let retry = sim.take_one(client);
    assert_eq!((retry.body(), retry.at), ("0".into(), 1000));
    sim.nack(client, &retry, "");
    assert_eq!(sim.bodies(client), ["1"]);
}

#[test]
fn a_free_group_is_found_behind_a_paged_one_that_waits() {
    let mut sim = Sim::with_memory(32 << 10);
    sim.send_numbered(0..3000, |number| {
        format!("destination:a|JMSXGroupID:stuck|persistent:{}", number % 2 == 0)
    });
    sim.send("destination:a|JMSXGroupID:free", "free");
    let client = sim.subscribe(&format!("{WORKER}|redelivery-ordered:true"));
    let mut out = sim.take(client);
    assert_eq!(out.iter().map(Received::body).collect::<Vec<_>>(), ["0", "free"]);
    assert!(sim.resident_bytes() <= 16 << 10);

    for number in 1..3000 {
        sim.ack(client, &out[0]);
        out[0] = sim.take_one(client);
        assert_eq!(out[0].body(), number.to_string());
    }
}

#[test]
fn a_queue_counts_as_failing_for_ten_minutes() {
    let mut sim = Sim::new();
    let client = sim.subscribe(WORKER);
    sim.send("destination:a", "");
    let message = sim.take_one(client);
    sim.nack(client, &message, "requeue:false");
    let failing =
        |sim: &Sim| sim.broker.queues.all().filter(|queue| queue.has_failed_lately(sim.now)).count();
    sim.advance(599_000);
    assert_eq!(failing(&sim), 1);
    sim.advance(1000);
    assert_eq!(failing(&sim), 0);
}

#[test]
fn an_ack_that_repeats_an_id_header_of_the_application_settles_its_own_message() {
    let mut sim = Sim::new();
    sim.send_numbered(0..2, |_| "destination:a".into());
    let client = sim.subscribe(WORKER);
    let ids = Vec::from_iter(sim.take(client).iter().map(|message| message.delivery.message.id.0));
    sim.request(client, &format!("ACK|id:{}|message-id:{}", ids[1], ids[0]), "");
    sim.request(client, "DISCONNECT", "");
    let client = sim.subscribe(WORKER);
    assert_eq!(sim.bodies(client), ["1"]);
}
