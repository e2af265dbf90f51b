//! Ack modes, the ids that ACK and NACK take, and prefetch.

use stomp_spec_tests::{Broker, Frame, Version};

use crate::support::*;

#[test]
fn a_bad_ack_mode_is_refused_by_name() {
    let bad = [("ack", "individual"), ("ack", "client_individual")];
    assert_each_refused(&Broker::start(), &Frame::subscribe(QUEUE), &bad);
}

#[test]
fn ack_and_nack_take_either_id_in_every_version() {
    let broker = Broker::start();
    for version in Version::ALL {
        for (header, source) in
            [("id", "ack"), ("id", "message-id"), ("message-id", "message-id"), ("message-id", "ack")]
        {
            let mut client = broker.connect_as(version);
            client.subscribe(QUEUE, "client-individual");
            client.request(Frame::send(QUEUE, "twice").with("redelivery-delay", 0));
            for command in ["NACK", "ACK"] {
                let [message] = client.expect(["twice"]);
                client.request(Frame::new(command).with(header, &message[source]));
            }
            client.disconnect();
            expect_waiting(&broker, QUEUE, []);
        }
    }
}

#[test]
fn a_nack_is_cumulative_in_client_mode_only() {
    let broker = Broker::start();
    for (mode, failed, left) in
        [("client", &["one", "two"][..], &["three"][..]), ("client-individual", &["two"], &["one", "three"])]
    {
        let mut client = broker.subscriber(QUEUE, mode);
        client.send_all(QUEUE, &["one", "two", "three"]);
        let [_, two, _] = client.expect(["one", "two", "three"]);
        client.request(client.nack_for(&two).with("requeue", false));
        client.disconnect();
        assert_eq!(texts(&drain(&broker, DEAD_LETTERS)), failed);
        assert_eq!(texts(&drain(&broker, QUEUE)), left);
    }
}

#[test]
fn two_subscriptions_of_one_connection_settle_their_copies_separately() {
    let broker = Broker::start();
    for version in Version::SINCE_1_1 {
        let mut client = broker.connect_as(version);
        client.request_all(["a", "b"].map(|id| Frame::subscribe_as(id, TOPIC).with("ack", "client")));
        client.request(Frame::send(TOPIC, "copy").with("redelivery-delay", 0));
        let [first, second] = client.expect(["copy"; 2]);
        client.nack(&second);
        client.ack(&first);
        assert_eq!(&client.message()["subscription"], &second["subscription"]);
        client.expect_idle();
    }
}

#[test]
fn a_repeated_or_unknown_ack_or_nack_is_counted_and_gets_its_receipt() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "client");
    client.send_all(QUEUE, &["covered", "acknowledged", "open"]);
    let [covered, acknowledged, _] = client.expect(["covered", "acknowledged", "open"]);
    client.ack(&acknowledged);

    client.ack(&acknowledged);
    client.nack(&acknowledged);
    client.ack(&covered);
    client.request(Frame::new("ACK").with("id", "no such id"));
    client.disconnect();
    expect_waiting(&broker, QUEUE, ["open"]);
    assert_counted(broker, &[("stale_acks", 4)]);
}

#[test]
fn an_id_from_an_earlier_connection_or_run_never_settles_a_different_message() {
    for between in [|_: &mut Broker| {}, Broker::stop_and_restart, Broker::crash_and_restart] {
        let mut broker = Broker::start();
        let mut client = broker.subscriber(QUEUE, "client");
        client.send_all(QUEUE, &["old"]);
        let [old] = client.expect(["old"]);
        client.ack(&old);
        client.disconnect();
        between(&mut broker);

        let mut client = broker.subscriber(QUEUE, "client");
        client.send_all(QUEUE, &["new"]);
        let [new] = client.expect(["new"]);
        assert_ne!(&new["message-id"], &old["message-id"]);
        client.request_all(["ack", "message-id"].map(|id| Frame::new("ACK").with("id", &old[id])));
        client.disconnect();
        expect_waiting(&broker, QUEUE, ["new"]);
    }
}

#[test]
fn a_connection_cannot_settle_what_another_holds() {
    let broker = Broker::start();
    let mut holder = broker.subscriber(QUEUE, "client");
    holder.send_all(QUEUE, &["held"]);
    let [message] = holder.expect(["held"]);
    broker.subscriber(OTHER_QUEUE, "client").ack(&message);
    holder.disconnect();
    expect_waiting(&broker, QUEUE, ["held"]);
}

#[test]
fn prefetch_bounds_what_is_unacknowledged_and_each_ack_lets_one_more_through() {
    for (headers, prefetch) in [
        (&[("activemq.prefetchSize", "3")][..], 3),
        (&[("ActiveMQ.PREFETCHSIZE", "2")], 2),
        (&[("prefetch-count", "2")], 2),
        (&[("activemq.prefetchSize", "0")], 1),
        (&[], 1000),
    ] {
        let broker = Broker::start();
        broker.connect().request_all((0..prefetch + 2).map(|number| numbered(QUEUE, number, 0)));
        let mut client = consumer_with(&broker, QUEUE, headers);
        let [first] = client.expect(["0"]);
        expect_numbers(&mut client, 1..prefetch);
        client.expect_idle();
        client.ack(&first);
        expect_numbers(&mut client, [prefetch]);
        client.expect_idle();
    }
}

#[test]
fn a_consumer_whose_prefetch_is_full_misses_its_turns() {
    let broker = Broker::start();
    let mut full = consumer_with(&broker, QUEUE, &[("prefetch-count", "1")]);
    let mut free = broker.subscriber(QUEUE, "auto");
    broker.connect().send_all(QUEUE, &["one", "two", "three", "four"]);
    full.expect(["one"]);
    free.expect(["two", "three", "four"]);
}

#[test]
fn in_auto_mode_what_was_never_written_to_the_socket_is_not_settled() {
    let broker = Broker::start();
    // Larger than any socket's buffers, so it cannot be written to a client that does not read.
    broker.connect().request(numbered(QUEUE, 7, 24 << 20));
    let mut client = broker.subscriber(QUEUE, "auto");
    while client.byte() != Some(b'M') {}
    drop(client);
    expect_numbers(&mut broker.subscriber(QUEUE, "auto"), [7]);
}
