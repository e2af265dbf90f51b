//! `consumerMaxRate`.

use stomp_spec_tests::{Broker, Client, Frame, Version};

use crate::support::*;

const RATE: &str = "consumerMaxRate";

fn send_backlog(broker: &Broker, destination: &str, count: usize) {
    broker.connect().request_all((0..count).map(|_| Frame::send(destination, "work")));
}

/// The next messages, of which none may come before its turn.
#[track_caller]
fn expect_paced(client: &mut Client, start: u64, gap: u64, count: u64) {
    for turn in 0..count {
        expect_not_before(client, start + turn * gap, "work");
    }
}

#[test]
fn at_a_rate_of_10_a_consumer_gets_100_of_150_messages_in_10_seconds() {
    let broker = Broker::start();
    send_backlog(&broker, QUEUE, 150);
    let start = now();
    let mut client = broker.connect();
    client.request(Frame::subscribe(QUEUE).with(RATE, 10));
    expect_paced(&mut client, start, 100, 101);
    // Half as long again allows for a busy machine, and still tells this rate from a lower one.
    assert!(now() < start + 15_000, "took {} ms", now() - start);
}

#[test]
fn a_rate_may_be_a_fraction_and_holds_on_a_topic_too() {
    let broker = Broker::start();
    let mut client = consumer_with(&broker, TOPIC, &[("CONSUMERMAXRATE", "2.5")]);
    let start = now();
    send_backlog(&broker, TOPIC, 3);
    expect_paced(&mut client, start, 400, 3);
}

#[test]
fn a_rate_on_connect_holds_for_each_subscription_that_sets_none() {
    let broker = Broker::start();
    let mut client = Client::connect(broker.address(), Frame::connect(Version::V1_2).with(RATE, 0.001));
    for queue in [QUEUE, OTHER_QUEUE] {
        send_backlog(&broker, queue, 2);
        client.subscribe(queue, "auto");
        assert_eq!(&client.message()["destination"], queue);
    }
    client.request(Frame::subscribe(TOPIC).with(RATE, -1));
    client.send_all(TOPIC, &["unlimited"; 3]);
    client.expect(["unlimited"; 3]);
}

#[test]
fn a_pause_earns_no_burst() {
    let broker = Broker::start();
    let mut client = consumer_with(&broker, QUEUE, &[(RATE, "20")]);
    client.expect_no_more_from(QUEUE);
    sleep_past(now() + 500);
    let start = now();
    send_backlog(&broker, QUEUE, 8);
    expect_paced(&mut client, start, 50, 8);
}

#[test]
fn a_waiting_consumer_holds_no_messages_back_from_the_others() {
    let broker = Broker::start();
    let mut slow = consumer_with(&broker, QUEUE, &[(RATE, "0.001")]);
    send_backlog(&broker, QUEUE, 21);
    slow.expect(["work"]);
    expect_waiting(&broker, QUEUE, ["work"; 20]);
}

#[test]
fn a_rate_that_is_not_positive_is_refused_by_name() {
    let broker = Broker::start();
    let bad = ["0", "-2", "fast", "NaN"].map(|rate| (RATE, rate));
    assert_each_refused(&broker, &Frame::subscribe(QUEUE), &bad);
    assert_refused(broker.open(), Frame::connect(Version::V1_2).with(RATE, "fast"), &[RATE, "fast"]);
}
