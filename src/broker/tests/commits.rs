//! Transactions that are too large for memory, or for one batch.

use super::sim::{Sim, numbers};
use crate::model::{ConnectionId, Limits};

/// With so little memory, a transaction is staged from its fourth send on.
const CONFIG: &str = "limits.memory = 65536\n";

/// Opens a transaction that sends these numbers.
fn begin(sim: &mut Sim, numbers: std::ops::Range<usize>, headers: impl Fn(usize) -> String) -> ConnectionId {
    let sender = sim.connect();
    sim.submit(sender, "BEGIN|transaction:t", "");
    for number in numbers {
        sim.submit(sender, &format!("SEND|transaction:t|{}", headers(number)), &number.to_string());
    }
    sim.settle();
    sender
}

/// Gives the headers of the send with a number.
type Headers<'a> = &'a dyn Fn(usize) -> String;

fn to_a(_: usize) -> String {
    "destination:a".into()
}

#[test]
fn staged_sends_are_seen_only_after_the_commit_and_come_before_the_senders_next() {
    let mut sim = Sim::with_config(CONFIG);
    let consumer = sim.subscribe("destination:a");
    let sender = begin(&mut sim, 0..1000, |number| match number % 100 {
        7 => format!("destination:a|_AMQ_DUPL_ID:{number}"),
        _ => "destination:a|persistent:false".into(),
    });
    assert!(sim.bodies(consumer).is_empty() && !sim.store_is_empty());
    sim.submit(sender, "COMMIT|transaction:t", "");
    sim.request(sender, "SEND|destination:a", "1000");
    assert_eq!(sim.bodies(consumer), numbers(0..1001));
}

#[test]
fn what_is_staged_and_never_committed_leaves_nothing_behind() {
    let endings: [fn(&mut Sim, ConnectionId); _] = [
        |sim, sender| _ = sim.request(sender, "ABORT|transaction:t", ""),
        |sim, sender| _ = sim.request(sender, "DISCONNECT", ""),
        |sim, _| sim.crash(0),
    ];
    for end in endings {
        let mut sim = Sim::with_config(CONFIG);
        let sender = begin(&mut sim, 0..100, to_a);
        end(&mut sim, sender);
        let consumer = sim.subscribe("destination:a");
        assert!(sim.bodies(consumer).is_empty() && sim.store_is_empty());
    }
}

#[test]
fn after_a_crash_at_any_batch_every_subscription_has_all_of_a_commit_or_none_before_later_sends() {
    let subscribe = |sim: &mut Sim, name: usize| {
        sim.subscribe(&format!("destination:/topic/t|activemq.subscriptionName:{name}"))
    };
    let mut outcomes = Vec::new();
    for batches in 0..12 {
        let mut sim = Sim::with_config(CONFIG);
        (0..5).for_each(|name| _ = subscribe(&mut sim, name));
        sim.crash(0);
        let sender = begin(&mut sim, 0..20, |_| "destination:/topic/t".into());
        sim.submit(sender, "COMMIT|transaction:t", "");
        (0..batches).for_each(|_| _ = sim.sync());
        sim.crash(0);
        sim.send("destination:/topic/t", "20");
        let consumers = Vec::from_iter((0..5).map(|name| subscribe(&mut sim, name)));
        let received = Vec::from_iter(consumers.into_iter().map(|consumer| sim.bodies(consumer)));
        let has_committed = *outcomes.push_mut(received[0].len() > 1);
        assert_eq!(received, vec![numbers(if has_committed { 0..21 } else { 20..21 }); 5]);
    }
    assert!(outcomes.is_sorted() && !outcomes[0] && outcomes[1]);
}

#[test]
fn staged_sends_that_together_pass_a_limit_are_all_refused() {
    let own_queue = |number| format!("destination:q{number}");
    let own_name = |number| format!("destination:a|_AMQ_LVQ_NAME:{number}");
    // Those with a duplicate id stay in memory.
    let half_staged =
        |number| if number % 2 == 0 { to_a(0) } else { format!("destination:a|_AMQ_DUPL_ID:{number}") };
    let cases: [(&str, Headers, &str); _] = [
        ("[[policy]]\nmatch = '/queue/a'\nmax_length = 99", &half_staged, "is full"),
        ("[[policy]]\nmatch = '/queue/a'\nmax_length = 99", &to_a, "is full"),
        ("limits.queues = 99", &own_queue, "limits.queues"),
        ("limits.last_values = 99", &own_name, "limits.last_values"),
    ];
    for (config, headers, complaint) in cases {
        let mut sim = Sim::with_config(&format!("{CONFIG}{config}"));
        let sender = begin(&mut sim, 0..100, headers);
        sim.submit(sender, "COMMIT|transaction:t", "");
        sim.settle();
        let error = sim.client(sender).error.take().unwrap().message;
        assert!(error.contains(complaint) && sim.store_is_empty(), "{error}");

        let sender = begin(&mut sim, 0..99, headers);
        sim.request(sender, "COMMIT|transaction:t", "");
        assert_eq!(sim.broker.counters().enqueued, 99);
    }
}

#[test]
fn a_staged_transaction_that_is_repeated_is_dropped_by_the_one_id_that_it_has() {
    // The queue has no room for the repeat, which needs none.
    let mut sim = Sim::with_config(&format!("{CONFIG}[[policy]]\nmatch = '/queue/a'\nmax_length = 150"));
    for _ in 0..2 {
        let sender = begin(&mut sim, 0..100, |number| {
            format!("destination:a|{}", if number == 50 { "_AMQ_DUPL_ID:x" } else { "" })
        });
        sim.request(sender, "COMMIT|transaction:t", "");
    }
    let consumer = sim.subscribe("destination:a");
    assert_eq!((sim.bodies(consumer), sim.broker.counters().duplicates), (numbers(0..100), 100));
}

#[test]
fn steps_that_cannot_be_staged_are_refused_at_the_limit_and_small_transactions_go_on() {
    let mut sim = Sim::with(Limits::with_memory(1 << 20));
    let job = |_| "destination:a|AMQ_SCHEDULED_DELAY:5".into();
    let hoarder = begin(&mut sim, 0..1900, job);
    let (second, small) = (begin(&mut sim, 0..1900, job), begin(&mut sim, 0..10, job));
    assert!(sim.client(second).error.take().unwrap().message.contains("limits.memory"));
    [hoarder, small].into_iter().for_each(|sender| _ = sim.request(sender, "COMMIT|transaction:t", ""));
}
