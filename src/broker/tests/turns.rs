//! Work that a client can make as large as it likes is spread over turns and batches.

use super::sim::{Sim, numbers};
use crate::broker::Input;
use crate::broker::work::QUEUES_PER_SCAN;
use crate::model::{
    Action, AdminRequest, Destination, MessageAction, MessageFilter, Query, QueueRef, Report, RequestResult,
    Sort, SubscriptionName,
};

/// A turn has a few phases, each of which stops soon after the low bound that tests use.
const LONGEST_TURN: usize = 2000;

#[test]
fn what_a_consumer_gives_back_returns_over_several_turns_and_in_order() {
    let mut sim = Sim::with_memory(1 << 20);
    let first = sim.subscribe("destination:a|ack:client|prefetch-count:20000");
    sim.send_numbered(0..20_010, |_| "destination:a".into());
    let second = sim.connect();
    sim.cost_of(|sim| {
        sim.submit(first, "DISCONNECT", "");
        sim.submit(second, "SUBSCRIBE|destination:a", "");
    });
    assert!(sim.load.longest_turn < LONGEST_TURN, "{:?}", sim.load);
    assert_eq!(sim.bodies(second), numbers(0..20_010));
}

#[test]
fn a_stop_marks_the_messages_that_are_still_returning() {
    let mut sim = Sim::new();
    let first = sim.subscribe("destination:a|ack:client");
    sim.send_numbered(0..1010, |_| "destination:a".into());
    sim.submit(first, "DISCONNECT", "");
    sim.restart();
    let second = sim.subscribe("destination:a");
    assert_eq!(sim.take(second).iter().filter(|it| it.delivery.redelivered).count(), 1000);
}

#[test]
fn messages_expire_and_are_purged_over_several_turns() {
    for (has_consumer, purges) in [(false, false), (true, false), (false, true)] {
        let mut sim = Sim::new();
        let expires = sim.now.millis() + 1000;
        sim.send_numbered(0..5000, |_| format!("destination:a|persistent:false|expires:{expires}"));
        sim.send("destination:a|persistent:false", "last");
        let client = sim.connect();
        sim.cost_of(|sim| {
            if purges {
                let queue = QueueRef::Name(Destination::queue("a"));
                return sim.admin(
                    client,
                    AdminRequest::Remove(queue, MessageFilter::default(), MessageAction::Delete),
                );
            }
            sim.now = sim.now + std::time::Duration::from_secs(2);
            if has_consumer {
                sim.submit(client, "SUBSCRIBE|destination:a", "");
            }
        });
        assert!(sim.load.longest_turn < LONGEST_TURN, "{:?}", sim.load);
        let held: u64 = sim.broker.queues.all().map(|queue| queue.counts().held).sum();
        assert_eq!(
            (held, sim.take(client).len()),
            (u64::from(!purges && !has_consumer), has_consumer.into())
        );
    }
}

#[test]
fn a_reload_reaches_many_queues_over_several_turns() {
    let mut sim = Sim::new();
    sim.send_numbered(0..4000, |number| format!("destination:q{}", number / 2));
    let config = "policy = [{ match = '>', max_length = 1, overflow = 'drop' }]";
    sim.cost_of(|sim| sim.input(Input::Reload(crate::config::rules_of(config).into())));
    assert!(sim.load.longest_turn < LONGEST_TURN, "{:?}", sim.load);
    assert_eq!(sim.broker.counters().dropped, 2000);
}

#[test]
fn a_sender_to_many_subscribers_waits_for_its_deliveries_and_holds_up_no_other() {
    let mut sim = Sim::new();
    let (subscriber, sender, other) = (sim.connect(), sim.connect(), sim.subscribe("destination:a"));
    sim.submit_all(subscriber, (0..300).map(|id| format!("SUBSCRIBE|id:{id}|destination:/topic/t")));
    sim.cost_of(|sim| {
        sim.submit_all(sender, (0..50).map(|_| "SEND|destination:/topic/t".into()));
        sim.submit(other, "SEND|destination:a|persistent:false|receipt:r", "");
        assert_eq!((sim.client(other).receipts.len(), sim.take(other).len()), (1, 1));
    });
    assert!(sim.load.longest_turn < LONGEST_TURN && sim.load.most_resident < 1 << 20, "{:?}", sim.load);
    assert_eq!(sim.take(subscriber).len(), 300 * 50);
}

#[test]
fn a_drain_waits_for_a_search_that_takes_several_turns() {
    let mut sim = Sim::new();
    sim.send_numbered(0..10_000, |number| {
        format!("destination:w.{}|persistent:false|k:{number}", number / 9900 * number)
    });
    for (source, key) in [("w.0", 9899), ("w.>", 9898), ("w.>", 9999)] {
        let client = sim.connect();
        sim.submit(
            client,
            &format!("SUBSCRIBE|id:s|destination:{source}|selector:k = {key}|max-messages:1"),
            "",
        );
        sim.perform(client, Action::Drain(SubscriptionName::Id("s".into()))).unwrap();
        assert_eq!(sim.bodies(client), [key.to_string()]);
    }
}

#[test]
fn reports_go_through_many_queues_over_several_turns() {
    let mut sim = Sim::new();
    sim.send_numbered(0..3000, |number| format!("destination:q{number:04}"));
    let (operator, client) = (sim.connect(), sim.subscribe("destination:/temp-queue/answers"));
    sim.admin(
        operator,
        AdminRequest::Queues(Query {
            offset: 10,
            limit: 2,
            sort: Sort::Name,
            search: "/queue/q".into(),
            ..Query::default()
        }),
    );
    assert!(sim.client(operator).receipts.is_empty());
    sim.settle();
    let Some((_, RequestResult::Report(report))) = sim.client(operator).receipts.pop() else {
        panic!("no report")
    };
    let Report::Queues(list) = *report else { panic!("no list") };
    assert_eq!(list.total, 3000);
    assert_eq!(Vec::from_iter(list.items.iter().map(|row| &row.queue)), ["/queue/q0010", "/queue/q0011"]);

    let request = "SEND|destination:/queue/ActiveMQ.Statistics.Destination.>|reply-to:/temp-queue/answers";
    sim.cost_of(|sim| _ = sim.request(client, request, ""));
    assert!(sim.load.longest_turn < LONGEST_TURN, "{:?}", sim.load);
    assert_eq!(sim.take(client).len(), 3000);
}

#[test]
fn many_queues_are_announced_to_a_new_subscriber_over_several_turns() {
    let (mut sim, mut client) = (Sim::new(), None);
    sim.send_numbered(0..3000, |number| format!("destination:q{number}"));
    sim.cost_of(|sim| client = Some(sim.subscribe("destination:/topic/ActiveMQ.Advisory.Queue")));
    assert!(sim.load.longest_turn < LONGEST_TURN, "{:?}", sim.load);
    assert_eq!(sim.take(client.unwrap()).len(), 3000);
}

#[test]
fn a_browser_sees_the_transient_messages_that_are_still_returning() {
    let mut sim = Sim::new();
    sim.send_numbered(0..10_000, |_| "destination:a|persistent:false".into());
    let client = sim.connect();
    sim.request(client, "SUBSCRIBE|id:1|destination:a|ack:client|prefetch-count:10000", "");
    sim.take(client);
    let requests = ["UNSUBSCRIBE|id:1", "SUBSCRIBE|id:2|destination:a|browser:true"];
    sim.submit_all(client, requests.into_iter().map(String::from));
    sim.settle();
    assert_eq!(sim.bodies(client)[..10_000], numbers(0..10_000));
}

#[test]
fn a_subscriber_to_advisories_waits_while_many_others_are_told_of_the_queues() {
    let mut sim = Sim::new();
    sim.send_numbered(0..5 * QUEUES_PER_SCAN, |number| format!("destination:q{number}"));
    let client = sim.connect();
    let subscribe = |id| format!("SUBSCRIBE|id:{id}|destination:/topic/ActiveMQ.Advisory.Expired.Queue.x");
    sim.submit_all(client, (0..12).map(subscribe));
    let mut most_replays = 0;
    for _ in 0..200 {
        sim.turn();
        sim.sync();
        most_replays = most_replays.max(sim.broker.replays.count());
    }
    assert_eq!((most_replays, sim.broker.inspect().overview().consumers), (4, 12));
}
