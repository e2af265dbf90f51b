//! Where a message goes when it has failed for good, and what it looks like there.

use stomp_spec_tests::{Broker, Frame};

use crate::support::*;

/// Delivers a SEND and gives up on it, with further headers on the NACK. Returns the delivery.
fn reject(broker: &Broker, send: Frame, nack: Headers) -> Frame {
    let mut client = broker.subscriber(&send["destination"], "client");
    client.request(send);
    let message = client.message();
    client.request(client.nack_for(&message).with("requeue", false).with_all(nack));
    client.disconnect();
    message
}

#[test]
fn a_dead_letter_keeps_its_id_body_and_headers_and_says_where_it_came_from_and_why() {
    let broker = Broker::start();
    let send = Frame::send_bytes(QUEUE, b"a\0b").with("colour", "red");
    let message = reject(&broker, send, &[("reason", "no such customer: 17")]);
    expect_waiting(&broker, QUEUE, []);
    let [dead_letter] = expect_waiting(&broker, DEAD_LETTERS, ["a\0b"]);
    assert_headers(&dead_letter, &["message-id", "timestamp", "colour"].map(|name| (name, &message[name])));
    assert_headers(
        &dead_letter,
        &[("original-destination", QUEUE), ("dlqDeliveryFailureCause", "no such customer: 17")],
    );
    assert_counted(broker, &[("dead_lettered", 1)]);
}

#[test]
fn a_dead_letter_is_persistent_and_never_expires_whatever_the_message_was() {
    let mut broker = Broker::start();
    let sources = [QUEUE, TOPIC, "/temp-queue/own"];
    for source in sources {
        reject(
            &broker,
            Frame::send(source, source).with("persistent", false).with("expires", now() + HOUR),
            &[],
        );
    }
    broker.crash_and_restart();
    for dead_letter in expect_waiting(&broker, DEAD_LETTERS, sources) {
        assert_headers(&dead_letter, &[("persistent", "true"), ("expires", "0")]);
        assert_ne!(&dead_letter["dlqDeliveryFailureCause"], "");
    }
}

#[test]
fn a_policy_can_give_each_queue_its_own_dead_letter_queue() {
    let broker =
        Broker::with_config("[[policy]]\nmatch = '/queue/orders.>'\ndead_letter = '/queue/DLQ.{name}'");
    for (source, dead_letters) in [
        ("/queue/orders.eu", "/queue/DLQ.orders.eu"),
        ("/queue/orders.us.west", "/queue/DLQ.orders.us.west"),
        ("/queue/mail", DEAD_LETTERS),
    ] {
        reject(&broker, Frame::send(source, source), &[]);
        expect_waiting(&broker, dead_letters, [source]);
    }
}

#[test]
fn a_header_can_name_the_dead_letter_queue() {
    let broker = Broker::start();
    let send = Frame::send(QUEUE, "doomed").with("dead-letter-to", "/queue/{name}.failed");
    reject(&broker, send.clone(), &[]);
    expect_waiting(&broker, "/queue/work.failed", ["doomed"]);
    reject(&broker, send, &[("Dead-Letter-To", OTHER_QUEUE)]);
    expect_waiting(&broker, OTHER_QUEUE, ["doomed"]);
}

#[test]
fn each_failed_copy_of_a_topic_message_is_a_dead_letter_of_its_own() {
    let mut broker = Broker::start();
    let subscribers = [(); 2].map(|()| consumer_with(&broker, TOPIC, &[("redelivery-limit", "0")]));
    broker.connect().send_all(TOPIC, &["copy"]);
    for mut subscriber in subscribers {
        let message = subscriber.message();
        subscriber.nack(&message);
    }
    broker.crash_and_restart();
    expect_waiting(&broker, DEAD_LETTERS, ["copy"; 2]);
}

#[test]
fn a_dead_letter_that_fails_is_retried_without_limit() {
    let broker = Broker::start();
    reject(&broker, Frame::send(QUEUE, "stubborn").with("redelivery-limit", 0), &[]);
    let mut client = consumer_with(&broker, DEAD_LETTERS, &[("redelivery-delay", "0")]);
    for attempt in 0..10 {
        let [dead_letter] = client.expect(["stubborn"]);
        assert_eq!(&dead_letter["original-destination"], QUEUE);
        client.request(client.nack_for(&dead_letter).with("requeue", attempt % 2 == 0));
    }
    assert_counted(broker, &[("dead_lettered", 1)]);
}
