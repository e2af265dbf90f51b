//! Wildcard consumers over many queues.

use super::sim::Sim;

const QUEUES: usize = 1000;

fn with_full_queues(depth: usize) -> Sim {
    let mut sim = Sim::new();
    sim.send_numbered(0..QUEUES * depth, |number| format!("destination:w.{}", number % QUEUES));
    sim.restart();
    sim
}

#[test]
fn a_hundred_consumers_of_one_pattern_cost_each_queue_as_much_as_one() {
    let (mut sim, mut clients) = (with_full_queues(1), Vec::new());
    let subscribe = |sim: &mut Sim| sim.subscribe("destination:w.>|ack:client|prefetch-count:20");
    let (steps, _) = sim.cost_of(|sim| clients.extend((0..100).map(|_| subscribe(sim))));
    assert!(steps < 100 * QUEUES && sim.load.longest_turn < 2000, "{steps}, {:?}", sim.load);
    assert_eq!(clients.iter().map(|&client| sim.take(client).len()).sum::<usize>(), QUEUES);
    for queue in sim.broker.queues.all() {
        assert_eq!((queue.members().count(), sim.broker.sessions.consumer_count(queue)), (1, 100));
    }

    sim.cost_of(|sim| clients.iter().rev().for_each(|&client| sim.submit(client, "DISCONNECT", "")));
    assert!(sim.load.longest_turn < 2000, "{:?}", sim.load);
    assert!(
        sim.broker.queues.all().all(|queue| queue.members().count() == 0 && queue.counts().waiting() == 1)
    );
}

#[test]
fn a_consumer_with_a_prefetch_of_one_has_only_a_few_queues_read_ahead() {
    let (mut sim, mut names) = (with_full_queues(2), Vec::new());
    sim.cost_of(|sim| {
        let client = sim.subscribe("destination:w.>|ack:client|prefetch-count:1");
        for _ in 0..20 {
            let message = sim.take_one(client);
            names.push(message.delivery.message.destination.to_string());
            sim.ack(client, &message);
        }
    });
    assert!(sim.load.reads < 30, "{:?}", sim.load);
    names.sort();
    names.dedup();
    assert_eq!(names.len(), 20, "it takes from each queue in turn");
}

#[test]
fn wildcard_consumers_share_a_queue_equally_with_those_that_name_it() {
    let mut sim = Sim::new();
    let sources = ["w.a", "w.>", "w.>", "w.>", "w.*", "w.a,w.>"];
    let clients = sources.map(|source| sim.subscribe(&format!("destination:{source}")));
    sim.send_numbered(0..60, |_| "destination:w.a|persistent:false".into());
    assert_eq!(clients.map(|client| sim.take(client).len()), [10; 6]);
}

#[test]
fn a_group_stays_with_one_of_the_consumers_of_a_pattern() {
    let mut sim = Sim::new();
    let clients = [(); 3].map(|()| sim.subscribe("destination:w.>"));
    sim.send_numbered(0..30, |number| format!("destination:w.a|JMSXGroupID:{}", number / 2 % 3));
    for client in clients {
        let groups = Vec::from_iter(sim.take(client).iter().map(|it| it.delivery.message.group.clone()));
        assert!(groups.len() == 10 && groups.iter().all(|group| *group == groups[0]), "{groups:?}");
    }
    assert!(sim.broker.queues.all().all(|queue| sim.broker.sessions.consumer_count(queue) == 3));
}

#[test]
fn the_oldest_exclusive_consumer_has_a_queue_whether_by_name_or_by_pattern() {
    let mut sim = Sim::new();
    let clients =
        ["w.>", "w.a", "w.>"].map(|it| sim.subscribe(&format!("destination:{it}|activemq.exclusive:true")));
    for client in clients {
        sim.send_numbered(0..3, |_| "destination:w.a".into());
        assert_eq!(sim.take(client).len(), 3);
        sim.request(client, "DISCONNECT", "");
    }
}

#[test]
fn a_wildcard_consumer_that_owns_a_group_has_no_more_turns_than_others() {
    let mut sim = Sim::new();
    let wildcard = sim.subscribe("destination:g.>");
    sim.send("destination:g.1|JMSXGroupID:x", "");
    let named = sim.subscribe("destination:g.1");
    sim.send_numbered(0..300, |_| "destination:g.1".into());
    assert_eq!((sim.take(wildcard).len(), sim.take(named).len()), (151, 150));
    sim.send_numbered(0..10, |_| "destination:g.1|JMSXGroupID:x".into());
    assert_eq!((sim.take(wildcard).len(), sim.take(named).len()), (10, 0));
}
