//! Messages that outlive their `expires`.

use stomp_spec_tests::{Broker, Frame};

use crate::support::*;

#[test]
fn a_message_is_delivered_until_it_expires_and_zero_is_never() {
    let broker = Broker::start();
    let later = now() + HOUR;
    let instants = [later.to_string(), rfc_3339(later), "0".to_owned()];
    broker
        .connect()
        .request_all(instants.map(|instant| Frame::send(QUEUE, "fresh").with("expires", instant)));
    let messages = expect_waiting(&broker, QUEUE, ["fresh"; 3]);
    assert_eq!(messages.map(|message| message.number("expires")), [later, later, 0]);
}

#[test]
fn only_a_message_sent_with_persistent_true_is_dead_lettered_when_it_expires() {
    let broker = Broker::start();
    let expires = now() + 300;
    let expiring = |text| Frame::send(QUEUE, text).with("expires", expires);
    broker.connect().request_all([
        expiring("unmarked"),
        expiring("persistent").with("persistent", true),
        expiring("transient").with("persistent", false),
        Frame::send(QUEUE, "fresh"),
    ]);
    sleep_past(expires);

    expect_waiting(&broker, QUEUE, ["fresh"]);
    let [dead_letter] = expect_waiting(&broker, DEAD_LETTERS, ["persistent"]);
    assert_headers(&dead_letter, &[("original-destination", QUEUE), ("expires", "0")]);
    assert_mentions(&dead_letter["dlqDeliveryFailureCause"].to_lowercase(), &["expired"]);
    assert_counted(broker, &[("dead_lettered", 1)]);
}

#[test]
fn a_message_that_expires_outside_a_stored_queue_is_counted_and_dropped() {
    let broker = Broker::start();
    for destination in [TOPIC, "/temp-queue/own"] {
        let mut client = broker.subscriber(destination, "auto");
        client.request(Frame::send(destination, "stale").with("persistent", true).with("expires", now() - 1));
        client.expect_no_more_from(destination);
    }
    expect_waiting(&broker, DEAD_LETTERS, []);
    assert_counted(broker, &[("expired", 2)]);
}

#[test]
fn a_message_that_expires_while_the_broker_is_down_is_not_delivered() {
    let mut broker = Broker::start();
    let expires = now() + 300;
    broker.connect().request(Frame::send(QUEUE, "stale").with("persistent", true).with("expires", expires));
    broker.kill();
    sleep_past(expires);
    broker.start_again();
    expect_waiting(&broker, QUEUE, []);
    expect_waiting(&broker, DEAD_LETTERS, ["stale"]);
}

#[test]
fn a_jobs_lifetime_starts_again_at_each_firing() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "auto");
    let start = now();
    client
        .request(Frame::send(QUEUE, "tick").with("expires", start + HOUR).with(PERIOD, 300).with(REPEAT, 1));
    let shortest_lifetime = start + HOUR - now();
    for (message, due) in client.expect(["tick"; 2]).iter().zip([start + 300, start + 600]) {
        assert!((due + shortest_lifetime..=now() + HOUR).contains(&message.number("expires")), "{message:?}");
    }
}
