//! Routes in the configuration, which forward, copy, filter and relabel what is sent.

use crate::steps::*;

const IN: &str = "/queue/in";

/// Each route is given as the keys of an inline table.
fn config(routes: &[&str]) -> String {
    let routes: Vec<_> = routes.iter().map(|keys| format!("{{ {keys} }}")).collect();
    format!("{LITTLE_MEMORY}\nroute = [{}]\n", routes.join(", "))
}

#[track_caller]
fn broker_with(routes: &[&str]) -> Broker {
    Broker::with_config(&config(routes))
}

/// Shows that a queue is empty without sending it a marker, which would be routed.
#[track_caller]
fn assert_empty(broker: &Broker, queue: &str) {
    assert_eq!(broker.listener(queue, &[("browser", "true")]).message().header("browser"), Some("end"));
}

fn costing(price: u32) -> Frame {
    Frame::send(IN, price).with("price", price)
}

#[test]
fn a_forwarded_message_keeps_its_headers_and_names_its_origin() {
    let broker = broker_with(&["from = '/queue/orders.*', to = '/queue/work'"]);
    broker.publish([Frame::send("/queue/orders.east", "order").with("colour", "red").with("priority", 7)]);
    let [message] = broker.expect_queued(QUEUE, ["order"]);
    assert_headers(
        &message,
        &[
            ("destination", QUEUE),
            ("original-destination", "/queue/orders.east"),
            ("colour", "red"),
            ("priority", "7"),
        ],
    );
    assert_empty(&broker, "/queue/orders.east");
}

#[test]
fn a_wire_tap_gets_a_copy_under_the_same_id_even_of_a_topic_with_no_subscriber() {
    let broker = broker_with(&[
        "from = '/queue/in', copy_to = '/queue/tap'",
        "from = '/topic/>', copy_to = '/queue/tap'",
    ]);
    broker.publish([Frame::send(IN, "order"), Frame::send(TOPIC, "news")]);
    let [original] = broker.listener(IN, &[]).expect(["order"]);
    assert_lacks(&original, &["original-destination"]);
    let [copy, _] = broker.expect_queued("/queue/tap", ["order", "news"]);
    assert_headers(&copy, &[("message-id", &original["message-id"]), ("original-destination", IN)]);
}

#[test]
fn the_first_route_whose_selector_matches_decides_and_the_rest_stays() {
    let broker = broker_with(&[
        "from = '/queue/in', when = 'price * 2 > 100', to = '/queue/large'",
        "from = '/queue/in', when = 'price > 10', to = '/queue/medium'",
    ]);
    broker.publish([costing(70), costing(5), costing(20), Frame::send(IN, "no price")]);
    broker.expect_queued("/queue/large", ["70"]);
    broker.expect_queued("/queue/medium", ["20"]);
    broker.expect_queued(IN, ["5", "no price"]);
}

#[test]
fn a_filter_drops_and_counts_what_it_selects_after_earlier_taps_and_before_later_ones() {
    let broker = broker_with(&[
        "from = '/queue/in', copy_to = '/queue/before'",
        "from = '/queue/in', when = 'price = 0', drop = true",
        "from = '/queue/in', copy_to = '/queue/after'",
    ]);
    broker.publish([0, 1].map(costing));
    broker.expect_queued("/queue/before", ["0", "1"]);
    broker.expect_queued("/queue/after", ["1"]);
    broker.expect_queued(IN, ["1"]);
    assert_counted(broker, &[("filtered", 1)]);
}

#[test]
fn a_list_may_hold_queues_topics_and_virtual_topics() {
    let broker =
        broker_with(&["from = '/queue/in', to = ['/queue/work', '/topic/news', '/topic/VirtualTopic.A']"]);
    let clients = [QUEUE, TOPIC, "/queue/Consumer.X.VirtualTopic.A"]
        .map(|destination| broker.listener(destination, &[]));
    broker.publish_texts(IN, &["for all"]);
    for mut client in clients {
        client.expect(["for all"]);
    }
}

#[test]
fn a_header_that_is_set_replaces_the_senders_and_later_routes_and_selectors_see_it() {
    let mut broker = broker_with(&[
        "from = '/queue/in', when = 'price > 10', set = { tier = 'gold', checked = 'yes' }",
        "from = '/queue/in', when = \"tier = 'gold'\", to = '/queue/work'",
    ]);
    broker.publish([20, 5].map(|price| costing(price).with("tier", "plain")));
    broker.crash_and_restart();
    let [gold] = broker.listener(QUEUE, &[("selector", "checked = 'yes'")]).expect(["20"]);
    assert!(&gold["tier"] == "gold" && !gold.head.contains("plain"), "{gold:?}");
    assert_eq!(&broker.expect_queued(IN, ["5"])[0]["tier"], "plain");
}

#[test]
fn a_header_set_for_one_target_does_not_reach_another() {
    let broker = broker_with(&[
        "from = '/queue/in', to = ['/queue/work', '/queue/other']",
        "from = '/queue/work', set = { tier = 'gold' }",
    ]);
    broker.publish_texts(IN, &["order"]);
    assert_eq!(&broker.expect_queued(QUEUE, ["order"])[0]["tier"], "gold");
    assert_lacks(&broker.expect_queued(OTHER_QUEUE, ["order"])[0], &["tier"]);
}

#[test]
fn targets_are_routed_in_turn_and_two_ways_to_one_queue_are_no_cycle() {
    let broker = broker_with(&[
        "from = '/queue/via.*', when = 'price > 10', to = '/queue/work'",
        "from = '/queue/in', when = 'price = 20', to = '/queue/via.left'",
        "from = '/queue/in', to = '/queue/via.right'",
    ]);
    broker.publish([20, 30, 5].map(costing));
    assert_eq!(&broker.expect_queued(QUEUE, ["20", "30"])[0]["original-destination"], IN);
    broker.expect_queued("/queue/via.right", ["5"]);
}

#[test]
fn a_full_target_refuses_the_send_and_no_other_gets_it() {
    let routes = config(&["from = '/queue/in', copy_to = ['/queue/other', '/queue/work']"]);
    let broker = Broker::with_config(&(routes + "[[policy]]\nmatch = '/queue/work'\nmax_length = 1"));
    broker.publish_texts(QUEUE, &["filler"]);
    assert_refused(broker.client(), Frame::send(IN, "refused"), &["max_length", QUEUE]);
    assert_empty(&broker, IN);
    assert_empty(&broker, OTHER_QUEUE);
}

#[test]
fn a_crash_leaves_each_message_at_every_target_or_at_none() {
    let mut broker = broker_with(&["from = '/queue/in', copy_to = '/queue/other', to = '/queue/work'"]);
    crash_amid(&mut broker, 500, (0..3000).map(|number| numbered(IN, number, 1024)));
    let kept = drain_numbers(&broker, QUEUE).len();
    assert!(kept >= 500);
    broker.expect_queued_numbers(OTHER_QUEUE, 0..kept);
    assert_empty(&broker, IN);
}

#[test]
fn a_message_is_routed_when_it_is_committed_or_fired() {
    let broker = broker_with(&["from = '/queue/in', to = '/queue/work'"]);
    broker.publish(transaction([Frame::send(IN, "aborted")], Frame::abort));
    broker.publish(transaction([Frame::send(IN, "committed")], Frame::commit));
    broker.publish([Frame::send(IN, "pending").with(DELAY, HOUR), Frame::send(IN, "fired").with(DELAY, 20)]);
    broker.expect_queued(QUEUE, ["committed", "fired"]);
    assert_eq!(&expect_jobs(&broker, ["pending"])[0]["original-destination"], IN);
}

#[test]
fn retries_and_dead_letters_are_not_routed() {
    let broker = broker_with(&["from = '/queue/>', copy_to = '/topic/news'"]);
    let mut tap = broker.listener(TOPIC, &[]);
    let mut worker = broker.worker(IN, &[("redelivery-delay", "0"), ("redelivery-limit", "1")]);
    broker.publish_texts(IN, &["poison"]);
    for _ in 0..2 {
        let [message] = worker.expect(["poison"]);
        worker.nack(&message);
    }
    broker.listener(DEAD_LETTERS, &[]).expect(["poison"]);
    tap.expect(["poison"]);
    tap.expect_no_more_from(TOPIC);
}

#[test]
fn a_cycle_stops_the_start_and_is_named() {
    let through_three = [
        "from = '/queue/a', to = '/topic/b'",
        "from = '/topic/b', copy_to = ['/queue/out', '/queue/c']",
        "from = '/queue/c', when = 'n = 1', to = '/queue/a'",
    ];
    let cycles: [(&[&str], &[&str]); 3] = [
        (&["from = '/queue/a', to = '/queue/a'"], &["cycle", "/queue/a"]),
        (&["from = '/queue/>', copy_to = '/queue/tap'"], &["cycle", "/queue/tap"]),
        (&through_three, &["cycle", "/queue/a", "/topic/b", "/queue/c"]),
    ];
    for (routes, words) in cycles {
        assert_mentions(&Launch::on_free_port().config(&config(routes)).failure(), words);
    }
}

#[test]
fn a_route_that_makes_no_sense_stops_the_start_and_names_its_fault() {
    for (keys, fault) in [
        ("to = '/queue/b'", "from"),
        ("from = '/queue/a', too = '/queue/b'", "too"),
        ("from = '/queue/a', to = '/queue/b.*'", "/queue/b.*"),
        ("from = '/queue/a', to = '/temp-queue/b'", "/temp-queue/b"),
        ("from = '/queue/a', when = 'n = = 1', to = '/queue/b'", "position"),
        ("from = '/queue/a', to = '/queue/b', drop = true", "drop"),
        ("from = '/queue/a', set = { message-id = 'mine' }", "message-id"),
    ] {
        // The line that the message quotes would mention the fault by itself.
        let failure = Launch::on_free_port().config(&config(&[keys])).failure().replace(keys, "");
        assert_mentions(&failure, &[fault]);
    }
}
