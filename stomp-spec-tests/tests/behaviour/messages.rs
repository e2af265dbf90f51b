//! The headers of a message on its way from sender to receiver.

use stomp_spec_tests::{Broker, Frame, Version};

use crate::support::*;

/// What a consumer gets for a SEND with these headers.
fn delivered(broker: &Broker, headers: Headers) -> Frame {
    broker.connect().request(Frame::send(QUEUE, "hello").with_all(headers));
    let [message] = expect_waiting(broker, QUEUE, ["hello"]);
    message
}

#[test]
fn headers_that_the_broker_does_not_own_pass_through_unchanged() {
    let headers = [
        ("priority", "7"),
        ("JMSXGroupID", "customer-1"),
        ("client-id", "billing"),
        ("correlation-id", "a:b"),
        ("type", "Order"),
        ("reply-to", "/queue/answers"),
        ("timestamp", "1700000000000"),
        ("MiXeD-Case", " Padded "),
    ];
    assert_headers(&delivered(&Broker::start(), &headers), &headers);
}

#[test]
fn a_message_has_the_headers_that_activemq_always_adds() {
    let start = now();
    let message = delivered(&Broker::start(), &[]);
    assert_headers(&message, &[("expires", "0"), ("priority", "4")]);
    assert!((start..=now()).contains(&message.number("timestamp")), "{message:?}");
    assert_lacks(&message, &["receipt", "redelivered", "JMSXDeliveryCount"]);
}

#[test]
fn a_message_is_persistent_unless_it_says_otherwise_in_any_letter_case() {
    let broker = Broker::start();
    for (headers, persistent) in [
        (&[][..], Some("true")),
        (&[("persistent", "TRUE")], Some("true")),
        (&[("persistent", "false")], None),
        (&[("Persistent", " False ")], None),
    ] {
        assert_eq!(delivered(&broker, headers).header("persistent"), persistent, "{headers:?}");
    }
}

#[test]
fn a_bad_value_is_refused_by_name() {
    let bad = [("expires", "tomorrow"), ("expires", "60000"), ("priority", "high")];
    assert_each_refused(&Broker::start(), &Frame::send(QUEUE, ""), &bad);
}

#[test]
fn a_sender_cannot_set_the_brokers_own_headers() {
    let broker = Broker::start();
    let names = ["message-id", "subscription", "ack", "redelivered", "JMSXDeliveryCount", JOB_ID];
    let message = delivered(&broker, &names.map(|name| (name, "forged")));
    assert!(!message.head.contains("forged"), "{message:?}");
}

#[test]
fn a_header_never_becomes_a_second_header_whichever_versions_meet() {
    let broker = Broker::start();
    let attempts = [
        r"note:a\nforged\cyes",
        r"note:a\r\nforged:yes",
        "note:a\rforged:yes",
        r"a\nforged:yes",
        r"forged\cyes:a",
    ];
    for receiver in Version::ALL {
        let mut consumer = broker.connect_as(receiver);
        consumer.subscribe(QUEUE, "auto");
        for sender in Version::ALL {
            let mut producer = broker.connect_as(sender);
            for attempt in attempts {
                producer.write_bytes(format!("SEND\ndestination:{QUEUE}\n{attempt}\n\nintact\0"));
                let [message] = consumer.expect(["intact"]);
                assert_eq!(message.header("forged"), None, "{attempt:?} from {sender} to {receiver}");
            }
        }
        consumer.disconnect();
    }
}

#[test]
fn a_1_0_client_gets_line_ends_in_a_value_spelt_out() {
    let broker = Broker::start();
    broker.connect().request(Frame::send(QUEUE, "").with("address", "1 Main St\r\nSpringfield"));
    let mut client = broker.connect_as(Version::V1_0);
    client.subscribe(QUEUE, "auto");
    assert_eq!(&client.message()["address"], r"1 Main St\r\nSpringfield");
}
