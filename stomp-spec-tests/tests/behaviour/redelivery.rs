//! Retries after a NACK: their waits, their number, and where those settings come from.

use stomp_spec_tests::{Broker, Client, Frame};

use crate::support::*;

/// Fails the next message once for each wait, and returns its last retry.
#[track_caller]
fn expect_back_off(client: &mut Client, waits: &[u64]) -> Frame {
    waits.iter().fold(client.message(), |message, wait| {
        let due = now() + wait;
        client.nack(&message);
        expect_not_before(client, due, message.text())
    })
}

/// Sends a message to a new consumer with these headers.
fn consumer_of_one_message(broker: &Broker, headers: Headers) -> Client {
    broker.connect().send_all(QUEUE, &["failing"]);
    consumer_with(broker, QUEUE, headers)
}

/// Sends a message, fails it until it is dead-lettered, and returns how often it was retried.
fn count_retries(broker: &Broker, send: Headers, subscribe: Headers, nack: Headers) -> usize {
    let mut client = consumer_with(broker, QUEUE, subscribe);
    client.subscribe(DEAD_LETTERS, "auto");
    client.request(Frame::send(QUEUE, "failing").with_all(send));
    let mut deliveries = 0;
    loop {
        let message = client.message();
        if &message["destination"] == DEAD_LETTERS {
            client.disconnect();
            return deliveries - 1;
        }
        deliveries += 1;
        assert!(deliveries < 100, "the message is never dead-lettered");
        client.request(client.nack_for(&message).with_all(nack));
    }
}

#[test]
fn by_default_the_first_wait_is_a_second_and_the_next_twice_that() {
    expect_back_off(&mut consumer_of_one_message(&Broker::start(), &[]), &[1000, 2000]);
}

#[test]
fn by_default_a_message_is_retried_six_times() {
    assert_eq!(count_retries(&Broker::start(), &[("redelivery-delay", "0")], &[], &[]), 6);
}

#[test]
fn each_wait_is_the_last_times_the_multiplier_up_to_the_cap() {
    for (delay, multiplier, cap, waits) in [
        ("40", "3", "1h", &[40, 120, 360][..]),
        ("100ms", "1.5", "1h", &[100, 150]),
        ("10", "100000", "150", &[10, 150, 150]),
        ("200", "2", "10", &[200]),
    ] {
        let by_header = [
            ("redelivery-delay", delay),
            ("Redelivery-Multiplier", multiplier),
            ("redelivery-max-delay", cap),
        ];
        expect_back_off(&mut consumer_of_one_message(&Broker::start(), &by_header), waits);
    }
}

#[test]
fn a_policy_sets_the_back_off_too() {
    let broker = Broker::with_config(
        r#"
        [[policy]]
        match = "/queue/work"
        redelivery = { delay = "10ms", multiplier = 100000, max_delay = "1200ms", jitter = 0 }
        "#,
    );
    expect_back_off(&mut consumer_of_one_message(&broker, &[]), &[10, 1200]);
}

#[test]
fn a_delay_on_a_nack_is_the_wait_before_that_retry() {
    let broker = Broker::start();
    let mut client =
        consumer_of_one_message(&broker, &[("redelivery-delay", "1h"), ("redelivery-multiplier", "1000")]);
    let mut message = client.message();
    for wait in [200, 0, 100] {
        let due = now() + wait;
        client.request(client.nack_for(&message).with("redelivery-delay", wait));
        message = expect_not_before(&mut client, due, "failing");
    }
}

#[test]
fn jitter_spreads_retries_that_failed_together() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "client");
    client.request_all((0..30).map(|number| numbered(QUEUE, number, 0)));
    expect_numbers(&mut client, 0..29);
    let last = client.message();
    let earliest = now() + 200;
    client.request(client.nack_for(&last).with("redelivery-delay", 400).with("redelivery-jitter", 0.5));
    let first = client.message();
    assert!(now() >= earliest);

    let mut order = vec![number_of(&first)];
    order.extend((1..30).map(|_| number_of(&client.message())));
    assert!(!order.is_sorted(), "the retries kept their order");
    order.sort();
    assert!(order.into_iter().eq(0..30));
}

#[test]
fn each_setting_comes_from_the_nack_else_the_subscribe_else_the_send_else_the_policy() {
    let broker =
        Broker::with_config("[[policy]]\nmatch = '/queue/work'\nredelivery = { delay = '1ms', limit = 4 }");
    let [three, two, one, none] = ["3", "2", "1", "0"].map(|limit| [("redelivery-limit", limit)]);
    let unrelated = [("redelivery-multiplier", "1")];
    assert_eq!(count_retries(&broker, &unrelated, &unrelated, &unrelated), 4);
    assert_eq!(count_retries(&broker, &three, &unrelated, &unrelated), 3);
    assert_eq!(count_retries(&broker, &three, &two, &unrelated), 2);
    assert_eq!(count_retries(&broker, &three, &two, &one), 1);
    assert_eq!(count_retries(&broker, &none, &one, &three), 3);
    assert_eq!(count_retries(&broker, &none, &[], &[]), 0);
}

#[test]
fn of_the_policies_that_match_the_most_specific_wins_key_by_key() {
    let broker = Broker::with_config(
        r#"
        [[policy]]
        match = "/queue/*"
        redelivery = { delay = "1ms", limit = 3 }

        [[policy]]
        match = "/queue/work"
        redelivery = { limit = 2 }

        [[policy]]
        match = "/queue/>"
        redelivery = { delay = "1h", limit = 5 }

        [[policy]]
        match = "/topic/work"
        redelivery = { limit = 0 }
        "#,
    );
    assert_eq!(count_retries(&broker, &[], &[], &[]), 2);
}

#[test]
fn a_limit_of_minus_one_retries_for_ever() {
    let broker = Broker::start();
    let mut client =
        consumer_of_one_message(&broker, &[("redelivery-delay", "0"), ("redelivery-limit", "-1")]);
    assert_eq!(expect_back_off(&mut client, &[0; 20]).number("JMSXDeliveryCount"), 21);
}

#[test]
fn a_retry_keeps_its_id_and_tells_its_count_whether_stored_or_transient() {
    let broker = Broker::start();
    let mut client = consumer_with(&broker, QUEUE, &[("redelivery-delay", "10")]);
    for persistent in [true, false] {
        client.request(Frame::send(QUEUE, "failing").with("persistent", persistent).with("colour", "red"));
        let mut message = client.message();
        let id = message["message-id"].to_owned();
        for count in ["2", "3"] {
            client.nack(&message);
            message = client.message();
            let expected = [
                ("message-id", &*id),
                ("redelivered", "true"),
                ("JMSXDeliveryCount", count),
                ("colour", "red"),
            ];
            assert_headers(&message, &expected);
        }
    }
}

#[test]
fn later_messages_pass_a_waiting_retry_and_a_due_retry_passes_the_backlog() {
    let broker = Broker::start();
    broker.connect().send_all(QUEUE, &["slow", "quick", "backlog"]);
    let mut client = consumer_with(&broker, QUEUE, &[("prefetch-count", "1")]);
    for (text, delay) in [("slow", "1h"), ("quick", "0")] {
        let [message] = client.expect([text]);
        client.request(client.nack_for(&message).with("redelivery-delay", delay));
    }
    let [retry] = client.expect(["quick"]);
    client.ack(&retry);
    client.expect(["backlog"]);
}

#[test]
fn the_count_and_the_due_time_survive_a_crash() {
    let mut broker = Broker::start();
    let mut client = consumer_of_one_message(&broker, &[("redelivery-delay", "0")]);
    let message = expect_back_off(&mut client, &[0]);
    let due = now() + 800;
    client.request(client.nack_for(&message).with("redelivery-delay", 800));
    broker.crash_and_restart();
    let retry = expect_not_before(&mut broker.subscriber(QUEUE, "auto"), due, "failing");
    assert_headers(&retry, &[("redelivered", "true"), ("JMSXDeliveryCount", "3")]);
}

#[test]
fn on_a_topic_only_the_subscription_that_failed_gets_the_retry() {
    let broker = Broker::start();
    let mut bystander = broker.subscriber(TOPIC, "auto");
    let mut failing = consumer_with(&broker, TOPIC, &[("redelivery-delay", "50")]);
    failing.send_all(TOPIC, &["news"]);
    expect_back_off(&mut failing, &[50]);
    bystander.expect(["news"]);
    bystander.expect_no_more_from(TOPIC);
}

#[test]
fn a_bad_or_unknown_setting_is_refused_on_every_frame_that_takes_one() {
    let broker = Broker::start();
    let bad = [
        ("redelivery-delay", "soon"),
        ("redelivery-multiplier", "-1"),
        ("redelivery-multiplier", "NaN"),
        ("redelivery-max-delay", "-1s"),
        ("redelivery-limit", "-2"),
        ("redelivery-jitter", "1.5"),
        ("redelivery-ordered", "sometimes"),
        ("redelivery-on-abort", "perhaps"),
        ("redelivery-dealy", "1s"),
        ("Redelivery-Limits", "1"),
        ("dead-letter-to", TOPIC),
    ];
    for frame in [Frame::send(QUEUE, ""), Frame::subscribe(QUEUE), Frame::new("NACK").with("id", "any")] {
        assert_each_refused(&broker, &frame, &bad);
    }
}
