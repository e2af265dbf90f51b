//! Storing, paging and ordering a queue's messages, and what a restart keeps of them.

use super::sim::{START, Sim, numbers};
use crate::broker::Input;
use crate::model::{BrokerError, Counters, Limits};

#[test]
fn neither_receipt_nor_delivery_comes_before_the_sync() {
    let mut sim = Sim::new();
    let client = sim.subscribe("destination:a");
    sim.submit(client, "SEND|destination:a", "stored");
    sim.submit(client, "SEND|destination:/topic/none|receipt:covers-the-first", "");
    assert!(sim.client(client).receipts.is_empty());
    assert!(sim.take(client).is_empty());

    sim.settle();
    assert_eq!(sim.client(client).receipts.len(), 1);
    assert_eq!(sim.bodies(client), ["stored"]);
}

#[test]
fn a_transient_message_does_not_touch_the_store() {
    let mut sim = Sim::new();
    let client = sim.subscribe("destination:a");
    sim.store.disk().failing = true;
    sim.send("destination:a|persistent:false", "quick");
    sim.advance(100);
    assert_eq!(sim.bodies(client), ["quick"]);
}

#[test]
fn a_commit_shows_no_copy_before_the_whole_is_synced() {
    let mut sim = Sim::new();
    let client = sim.subscribe("destination:/topic/t");
    for head in ["BEGIN", "SEND|destination:/topic/t", "SEND|destination:a", "COMMIT"] {
        sim.submit(client, &format!("{head}|transaction:x"), "");
    }
    assert!(sim.take(client).is_empty());
    sim.settle();
    assert_eq!(sim.take(client).len(), 1);
}

#[test]
fn a_commit_is_whole_after_its_subscription_has_ended() {
    let mut sim = Sim::new();
    sim.send("destination:a", "in");
    let client = sim.subscribe("destination:a|ack:client");
    let id = sim.take_one(client).ack_id();
    for head in ["BEGIN|transaction:x", &format!("ACK|id:{id}|transaction:x"), "UNSUBSCRIBE|id:s"] {
        sim.request(client, head, "");
    }
    let other = sim.subscribe("destination:a");
    sim.request(client, "COMMIT|transaction:x", "");
    assert!(sim.take(other).is_empty());
    assert!(sim.store_is_empty());
}

#[test]
fn a_paged_backlog_keeps_its_order_and_stays_within_its_memory() {
    let mut sim = Sim::with_memory(64 << 10);
    sim.send_numbered(0..5000, |number| format!("destination:a|persistent:{}", number % 3 == 0));
    assert!(sim.resident_bytes() <= 8 << 10);

    let client = sim.subscribe("destination:a");
    assert_eq!(sim.bodies(client), numbers(0..5000));
    assert!(sim.store_is_empty());
    assert_eq!(sim.resident_bytes(), 0);
}

#[test]
fn a_queue_that_has_paged_gets_off_the_disk_under_steady_traffic() {
    let mut sim = Sim::with_memory(64 << 10);
    sim.send_numbered(0..100, |_| "destination:a|persistent:false".into());
    let client = sim.connect();
    sim.submit(client, "SUBSCRIBE|destination:a", "");
    for number in 100..200 {
        sim.submit(client, "SEND|destination:a|persistent:false", &number.to_string());
        sim.sync();
    }
    sim.submit(client, "SEND|destination:a|persistent:false", "200");
    assert_eq!(sim.bodies(client), numbers(0..201));
}

#[test]
fn a_crash_marks_what_may_have_been_delivered_and_a_clean_stop_what_was() {
    let marked = |end: fn(&mut Sim)| {
        let mut sim = Sim::new();
        sim.send_numbered(0..3000, |_| "destination:a".into());
        sim.subscribe("destination:a|ack:client|prefetch-count:2");
        end(&mut sim);
        let client = sim.subscribe("destination:a");
        sim.take(client).iter().take_while(|message| message.delivery.redelivered).count()
    };
    assert_eq!(marked(Sim::restart), 2);
    assert!((2..3000).contains(&marked(|sim| sim.crash(0))));
}

#[test]
fn what_auto_mode_has_not_written_returns() {
    let mut sim = Sim::new();
    let stalled = sim.subscribe("destination:a");
    sim.client(stalled).stalled = true;
    sim.send_numbered(0..3, |_| "destination:a".into());
    sim.hang_up(stalled);
    let client = sim.subscribe("destination:a");
    assert_eq!(sim.bodies(client), numbers(0..3));
}

#[test]
fn unacknowledged_bytes_are_bounded_whatever_the_prefetch() {
    let mut sim = Sim::with(Limits { unacknowledged: 1000, ..Limits::default() });
    sim.send_numbered(0..6, |_| "destination:a".into());
    let client = sim.subscribe("destination:a|ack:client");
    let first = sim.take(client);
    assert_eq!(first.len(), 4);
    sim.ack(client, &first[3]);
    assert_eq!(sim.bodies(client), numbers(4..6));
}

#[test]
fn what_a_private_queue_paged_is_swept_away() {
    for crash in [false, true] {
        let mut sim = Sim::with_memory(0);
        let client = sim.subscribe("destination:/topic/t|ack:client|prefetch-count:1");
        sim.send_numbered(0..20_000, |_| "destination:/topic/t".into());
        assert!(!sim.store_is_empty());
        if crash {
            sim.crash(0)
        } else {
            sim.hang_up(client)
        }
        assert!(sim.store_is_empty());
    }
}

#[test]
fn each_removal_is_counted() {
    let mut sim = Sim::new();
    let expires = START.millis() + 10;
    sim.send("destination:/topic/nobody", "unrouted");
    sim.send(&format!("destination:a|expires:{expires}"), "expired");
    sim.send(&format!("destination:a|expires:{expires}|persistent:true"), "dead letter");
    sim.send("destination:a", "acknowledged");
    sim.send("destination:a|AMQ_SCHEDULED_DELAY:1h", "removed");
    sim.advance(10);
    let client = sim.subscribe("destination:a");
    sim.request(client, "SEND|destination:/temp-queue/t", "discarded");
    sim.request(client, "ACK|id:9-9", "");
    sim.request(
        client,
        "SEND|destination:/topic/ActiveMQ.Scheduler.Management|AMQ_SCHEDULER_ACTION:REMOVEALL",
        "",
    );
    sim.request(client, "DISCONNECT", "");

    let one_of_each = Counters {
        acknowledged: 1,
        dead_lettered: 1,
        expired: 1,
        unrouted: 1,
        discarded: 1,
        stale_acks: 1,
        jobs_removed: 1,
        enqueued: 5,
        ..Counters::default()
    };
    assert_eq!(sim.broker.counters(), one_of_each);
}

#[test]
fn unused_queues_leave_the_store_and_all_but_the_last_leave_memory() {
    let mut sim = Sim::new();
    let client = sim.subscribe("destination:/queue/>");
    sim.send_numbered(0..3000, |number| format!("destination:a.{number}"));
    assert_eq!(sim.take(client).len(), 3000);
    assert!(sim.store_is_empty());
    assert_eq!(sim.broker.queues.all().count(), 1024);
    assert_eq!(
        sim.broker
            .sessions
            .consumers()
            .map(|consumer| sim.broker.sessions.memberships(consumer).count())
            .sum::<usize>(),
        1024
    );
}

#[test]
fn a_busy_subscription_does_not_starve_another_on_its_connection() {
    let mut sim = Sim::new();
    for queue in ["busy", "other"] {
        (0..4).for_each(|_| {
            _ = sim.send(&format!("destination:{queue}|persistent:false"), &"x".repeat(1 << 20))
        });
    }
    let client = sim.connect();
    sim.client(client).stalled = true;
    for queue in ["busy", "other"] {
        sim.request(client, &format!("SUBSCRIBE|destination:{queue}"), "");
    }
    sim.client(client).stalled = false;
    sim.settle();
    let sources: Vec<_> =
        sim.take(client).iter().map(|it| it.delivery.message.destination.name.to_string()).collect();
    assert!(sources.len() == 8 && sources[..4].contains(&"other".into()), "{sources:?}");
}

#[test]
fn what_a_consumer_gives_back_is_paged_and_keeps_its_order() {
    let mut sim = Sim::with_memory(256 << 10);
    sim.send_numbered(0..500, |_| format!("destination:a|padding:{}", "x".repeat(10_000)));
    let first = sim.subscribe("destination:a|ack:client");
    assert_eq!(sim.take(first).len(), 500);
    sim.request(first, "DISCONNECT", "");
    assert!(sim.resident_bytes() <= 256 << 10);

    let second = sim.subscribe("destination:a");
    let returned = sim.take(second);
    assert_eq!(Vec::from_iter(returned.iter().map(|it| it.body())), numbers(0..500));
    assert!(returned.iter().all(|it| it.delivery.redelivered && it.delivery.failures == 0));
    assert!(sim.store_is_empty());
}

#[test]
fn what_was_given_back_keeps_its_order_across_a_restart() {
    for restart in [Sim::restart, |sim: &mut Sim| sim.crash(0)] {
        let mut sim = Sim::with_memory(256 << 10);
        sim.send_numbered(0..20, |_| format!("destination:a|padding:{}", "x".repeat(10_000)));
        let first = sim.subscribe("destination:a|ack:client|prefetch-count:15");
        sim.request(first, "DISCONNECT", "");
        restart(&mut sim);
        let second = sim.subscribe("destination:a");
        assert_eq!(sim.bodies(second), numbers(0..20));
    }
}

#[test]
fn what_was_given_back_waits_with_its_lane_for_a_busy_group() {
    let mut sim = Sim::with_memory(0);
    let headers = ["JMSXGroupID:g", "JMSXGroupID:g", "", &format!("padding:{}", "x".repeat(40_000))];
    sim.send_numbered(0..4, |number| format!("destination:a|{}", headers[number]));
    sim.subscribe("destination:a|ack:client");
    sim.restart();

    let owner = sim.subscribe("destination:a|ack:client|prefetch-count:1");
    let (first, other) = (sim.take_one(owner), sim.subscribe("destination:a"));
    assert!(sim.take(other).is_empty());
    sim.ack(owner, &first);
    assert_eq!((sim.bodies(owner), sim.bodies(other)), (numbers(1..2), numbers(2..4)));
}

#[test]
fn a_dead_letter_queue_under_a_policy_that_dead_letters_keeps_its_letters() {
    let mut sim = Sim::with_config("[[policy]]\nmatch = '>'\nmax_length = 2\noverflow = 'dead-letter'");
    sim.send_numbered(0..10, |_| "destination:a".into());
    sim.advance(10);
    sim.crash(0);
    let dead = sim.subscribe("destination:ActiveMQ.DLQ");
    assert_eq!(sim.bodies(dead), numbers(0..8));
}

#[test]
fn a_reload_drops_the_messages_that_a_topic_no_longer_retains() {
    let mut sim = Sim::with_config("policy = [{ match = '/topic/>', retain = 5 }]");
    for topic in ["fewer", "none", "more"] {
        sim.send_numbered(0..5, |_| format!("destination:/topic/{topic}"));
    }
    let config = "policy = [{ match = '/topic/fewer', retain = 2 }, { match = '/topic/more', retain = 9 }]";
    sim.input(Input::Reload(crate::config::rules_of(config).into()));
    for (topic, kept) in [("fewer", 3..5), ("none", 0..0), ("more", 0..5)] {
        let client = sim.subscribe(&format!("destination:/topic/{topic}|activemq.retroactive:true"));
        assert_eq!(sim.bodies(client), numbers(kept), "{topic}");
    }
}

#[test]
fn a_wildcard_consumer_joins_a_new_queue_before_its_first_message() {
    let config = "limits.queue_memory = '1 MiB'
                  policy = [{ match = '/queue/w.>', max_length = 1, overflow = 'drop' }]";
    let mut sim = Sim::with_config(config);
    let (consumer, producer) = (sim.subscribe("destination:/queue/w.>"), sim.connect());
    let large = "1".repeat(200_000);
    for body in [&large, "2", "3"] {
        sim.submit(producer, "SEND|destination:w.new|persistent:false", body);
    }
    sim.settle();
    assert_eq!(Vec::from_iter(sim.bodies(consumer).iter().map(|body| &body[..1])), ["1", "2", "3"]);
}

#[test]
fn a_commit_makes_its_dead_letters_and_sends_in_order() {
    let mut sim = Sim::new();
    sim.send("destination:a", "rejected");
    let client = sim.subscribe("destination:a|ack:client-individual");
    let message = sim.take_one(client);
    sim.request(client, "BEGIN|transaction:t", "");
    sim.request(client, &format!("NACK|id:{}|requeue:false|transaction:t", message.ack_id()), "");
    sim.request(client, "SEND|destination:ActiveMQ.DLQ|transaction:t", "sent");
    sim.request(client, "COMMIT|transaction:t", "");
    let reader = sim.subscribe("destination:ActiveMQ.DLQ");
    assert_eq!(sim.bodies(reader), ["rejected", "sent"]);
}

#[test]
fn thousands_of_connections_can_be_closed_at_once() {
    let mut sim = Sim::new();
    let clients = Vec::from_iter((0..5000).map(|_| sim.connect()));
    for &client in &clients {
        sim.broker.cx.close(client, BrokerError::ClosedByOperator);
    }
    sim.settle();
    assert!(clients.iter().all(|&client| sim.broker.inboxes.get(client).is_none()));
}
