//! Subscriptions to every destination that matches a pattern.

use crate::steps::*;

mod portable {
    use super::*;

    /// Names and patterns are given as what follows a common first segment.
    const NAMES: [&str; 7] = ["", ".a", ".ab", ".b", ".a.x", ".b.x", ".a.x.y"];
    const PATTERNS: [(&str, &[&str]); 6] = [
        (".*", &[".a", ".ab", ".b"]),
        (".*.x", &[".a.x", ".b.x"]),
        (".*.*.*", &[".a.x.y"]),
        (".a.>", &[".a", ".a.x", ".a.x.y"]),
        (".*.x.>", &[".a.x", ".b.x", ".a.x.y"]),
        (".>", &NAMES),
    ];

    fn send_to_every_name(server: &Server, root: &str) {
        server.publish(NAMES.map(|name| Frame::send(&format!("{root}{name}"), name)));
    }

    #[test]
    fn on_topics_a_star_is_one_segment_and_a_final_arrow_is_zero_or_more() {
        let server = Server::start();
        for (pattern, matches) in PATTERNS {
            let root = new_topic();
            let mut client = server.listener(&format!("{root}{pattern}"), &[]);
            send_to_every_name(&server, &root);
            for name in matches {
                assert_eq!(&client.expect([name])[0]["destination"], format!("{root}{name}"));
            }
            client.expect_no_more_from(&format!("{root}{}", matches[0]));
        }
    }

    #[test]
    fn on_queues_a_pattern_takes_from_those_that_match_and_leaves_the_rest() {
        let server = Server::start();
        for (pattern, matches) in PATTERNS {
            let root = new_queue();
            send_to_every_name(&server, &root);
            let mut client = server.client();
            // With a receipt requested here, ActiveMQ 5.17 does not deliver what already waits.
            client.write(Frame::subscribe(&format!("{root}{pattern}")));
            for message in expect_in_any_order(&mut client, matches) {
                assert_eq!(&message["destination"], format!("{root}{}", message.text()));
            }
            for name in NAMES.into_iter().filter(|name| !matches.contains(name)) {
                server.listener(&format!("{root}{name}"), &[]).expect([name]);
            }
        }
    }

    #[test]
    fn a_pattern_covers_queues_that_come_later_until_it_is_unsubscribed() {
        let (server, root) = (Server::start(), new_queue());
        let pattern = format!("{root}.*");
        let mut client = server.listener(&pattern, &[]);
        client.expect_no_more_from(&format!("{root}.new"));
        client.request(Frame::unsubscribe(&pattern));
        for queue in [format!("{root}.new"), format!("{root}.newer")] {
            server.publish_texts(&queue, &["left"]);
            server.expect_queued(&queue, ["left"]);
        }
    }

    #[test]
    fn a_hash_or_a_star_within_a_segment_is_an_ordinary_character() {
        let (server, root) = (Server::start(), new_topic());
        for literal in [format!("{root}.a#"), format!("{root}.a*")] {
            let mut client = server.listener(&literal, &[]);
            send_to_every_name(&server, &root);
            client.expect_no_more_from(&literal);
        }
    }
}

const ORDERS: &str = "/queue/orders.*";
const EAST: &str = "/queue/orders.east";
const WEST: &str = "/queue/orders.west";

#[test]
fn a_pattern_for_all_queues_takes_nothing_from_topics_or_private_queues() {
    let broker = Broker::start();
    broker.durable("app", TOPIC, &[]).disconnect();
    let mut everything = broker.listener("/queue/>", &[]);
    let mut owner = broker.client();
    owner.request_all([Frame::send("/temp-queue/own", "private"), Frame::send(TOPIC, "news")]);
    everything.expect_no_more_from(QUEUE);
    owner.subscribe("/temp-queue/own", "auto");
    owner.expect(["private"]);
}

#[test]
fn a_pattern_shares_a_queue_with_its_other_consumers() {
    let broker = Broker::start();
    let clients = [ORDERS, EAST].map(|destination| broker.listener(destination, &[]));
    broker.publish_texts(EAST, &["order"; 4]);
    for mut client in clients {
        client.expect(["order"; 2]);
    }
}

#[test]
fn one_prefetch_and_one_cumulative_ack_span_all_the_queues() {
    let broker = Broker::start();
    broker.publish((0..5).map(|number| Frame::send(&format!("/queue/orders.{number}"), "order")));
    let mut client = broker.listener(ORDERS, &[("ack", "client"), (PREFETCH, "2")]);
    for _ in 0..2 {
        let [_, last] = client.expect(["order"; 2]);
        client.expect_idle();
        client.ack(&last);
    }
    client.disconnect();
    let mut successor = broker.listener(ORDERS, &[]);
    successor.expect(["order"]);
    successor.expect_idle();
}

#[test]
fn a_busy_queue_does_not_starve_the_others() {
    let broker = Broker::start();
    broker.publish([EAST, WEST].into_iter().flat_map(|queue| vec![Frame::send(queue, queue); 200]));
    let mut client = broker.worker(ORDERS, &[(PREFETCH, "1")]);
    let mut seen = Vec::new();
    for _ in 0..100 {
        let message = client.message();
        client.write(client.ack_for(&message));
        seen.push(message);
    }
    assert!([EAST, WEST].iter().all(|queue| texts(&seen).contains(queue)));
}

#[test]
fn a_pattern_finds_the_paged_queues_of_an_earlier_run_and_keeps_the_order_of_each() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    broker.publish((0..2000).map(|number| numbered([EAST, WEST][number % 2], number / 2, 1024)));
    broker.crash_and_restart();
    let mut client = broker.listener(ORDERS, &[]);
    let messages: Vec<_> = (0..2000).map(|_| client.message()).collect();
    for queue in [EAST, WEST] {
        assert!(
            messages.iter().filter(|message| &message["destination"] == queue).map(number_of).eq(0..1000)
        );
    }
}

#[test]
fn a_failed_message_follows_the_policy_of_its_own_queue() {
    let broker =
        broker_with_policy(EAST, "dead_letter = '/queue/DLQ.{name}'\nredelivery = { delay = 0, limit = 1 }");
    let mut client = broker.worker(ORDERS, &[]);
    broker.publish([Frame::send(EAST, "poison").with(DELAY, 1)]);
    for _ in 0..2 {
        let [message] = client.expect(["poison"]);
        client.nack(&message);
    }
    let [dead_letter] = broker.expect_queued("/queue/DLQ.orders.east", ["poison"]);
    assert_eq!(&dead_letter["original-destination"], EAST);
}

#[test]
fn a_transaction_settles_messages_of_several_queues_and_the_rest_return_to_their_own() {
    let mut broker = Broker::start();
    broker.publish_texts(EAST, &["1 east", "3 east"]);
    broker.publish_texts(WEST, &["2 west", "4 west"]);
    let mut client = broker.worker(ORDERS, &[]);
    let messages = expect_in_any_order(&mut client, &["1 east", "2 west", "3 east", "4 west"]);
    client
        .request_all(transaction(messages[..2].iter().map(|message| client.ack_for(message)), Frame::commit));
    client.disconnect();
    broker.crash_and_restart();
    broker.expect_queued(EAST, ["3 east"]);
    broker.expect_queued(WEST, ["4 west"]);
}

#[test]
fn a_send_to_a_pattern_is_refused() {
    let broker = Broker::start();
    for pattern in [ORDERS, "/topic/news.>"] {
        assert_refused(broker.client(), Frame::send(pattern, ""), &[pattern]);
        assert_refused(broker.client(), Frame::send(pattern, "").with(DELAY, HOUR), &[pattern]);
    }
}
