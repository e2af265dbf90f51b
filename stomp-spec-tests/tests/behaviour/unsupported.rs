//! Features that would change who gets a message, and so are refused by name rather than ignored.

use stomp_spec_tests::{Broker, Client, Frame, Version};

use crate::support::*;

#[track_caller]
fn assert_unsupported(broker: &Broker, frame: &Frame, headers: Headers) {
    for (name, value) in headers {
        assert_refused(broker.connect(), frame.clone().with(name, value), &[name, "not supported"]);
    }
}

#[test]
fn special_subscriptions_are_refused() {
    let headers = [
        ("selector", "colour = 'red'"),
        ("browser", "true"),
        ("activemq.subscriptionName", "mine"),
        ("activemq.subcriptionName", "mine"),
        ("durable-subscription-name", "mine"),
        ("durable-subscriber-name", "mine"),
        ("durable", "true"),
        ("persistent", "true"),
        ("activemq.exclusive", "true"),
        ("activemq.noLocal", "TRUE"),
        ("no-local", "true"),
        ("activemq.retroactive", "true"),
        ("activemq.priority", "5"),
        ("x-message-ttl", "1000"),
    ];
    assert_unsupported(&Broker::start(), &Frame::subscribe(TOPIC), &headers);
}

#[test]
fn other_brokers_headers_on_a_send_are_refused() {
    let broker = Broker::start();
    let headers = [
        ("_AMQ_SCHED_DELIVERY", "4000000000000"),
        ("_AMQ_DUPL_ID", "17"),
        ("_AMQ_LVQ_NAME", "price"),
        ("_amq_group_id", "17"),
        ("x-delay", "1000"),
        ("expiration", "1000"),
        ("x-message-ttl", "1000"),
    ];
    assert_unsupported(&broker, &Frame::send(QUEUE, "misunderstood"), &headers);
    expect_waiting(&broker, QUEUE, []);
}

#[test]
fn special_destinations_are_refused() {
    let broker = Broker::start();
    for destination in [
        "/queue/orders.*",
        "/topic/orders.>",
        "/queue/a,/topic/b",
        "/topic/VirtualTopic.Orders",
        "/queue/Consumer.A.VirtualTopic.Orders",
        "/topic/ActiveMQ.Advisory.Connection",
        "/queue/ActiveMQ.Statistics.Broker",
    ] {
        for frame in [Frame::send(destination, ""), Frame::subscribe(destination)] {
            assert_refused(broker.connect(), frame, &[destination, "not supported"]);
        }
    }
}

#[test]
fn a_header_that_asks_for_nothing_is_accepted() {
    let broker = Broker::start();
    let mut client =
        Client::connect(broker.address(), Frame::connect(Version::V1_2).with("client-id", "billing"));
    let switches = ["browser", "durable", "activemq.exclusive", "activemq.noLocal", "activemq.retroactive"];
    client.request(
        Frame::subscribe(QUEUE).with_all(&switches.map(|name| (name, "false"))).with("activemq.priority", 0),
    );
    client.expect_no_more_from(QUEUE);
}
