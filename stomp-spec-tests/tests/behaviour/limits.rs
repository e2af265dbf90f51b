//! The bounds on what one client can make the broker hold.

use stomp_spec_tests::{Broker, Client, Frame, Version};

use crate::support::*;

/// The ERROR must come though the frame never ends, so the broker cannot have waited for the excess.
#[track_caller]
fn assert_cut_off(mut client: Client, start_of_frame: &str, limit: &str) {
    client.write_bytes(start_of_frame);
    assert_explains(&client.frame(), &[limit]);
    client.expect_closed();
}

#[test]
fn a_declared_body_is_refused_before_it_is_sent() {
    for (config, limit) in [("", 100 << 20), ("limits.body = 1000", 1000)] {
        let broker = Broker::with_config(config);
        let head = format!("SEND\ndestination:{QUEUE}\ncontent-length:{}\n\n", limit + 1);
        assert_cut_off(broker.connect(), &head, "limits.body");
    }
}

#[test]
fn a_body_may_reach_its_limit_but_not_pass_it() {
    let broker = Broker::with_config("limits.body = '1KiB'");
    broker.connect().request_all([numbered(QUEUE, 0, 1024), Frame::send_bytes(QUEUE, &[0; 1024])]);
    assert_refused(broker.connect(), numbered(QUEUE, 0, 1025), &["limits.body"]);
    assert_cut_off(
        broker.connect(),
        &format!("SEND\ndestination:{QUEUE}\n\n{}", "x".repeat(1100)),
        "limits.body",
    );
    assert_eq!(drain(&broker, QUEUE).len(), 2);
}

#[test]
fn the_bytes_of_a_frames_headers_are_limited() {
    for (config, limit) in [("", 64 << 10), ("limits.header_bytes = '1KiB'", 1024)] {
        let broker = Broker::with_config(config);
        broker.connect().request(Frame::send(QUEUE, "").with("long", "x".repeat(limit - 100)));
        assert_refused(
            broker.connect(),
            Frame::send(QUEUE, "").with("long", "x".repeat(limit)),
            &["limits.header_bytes"],
        );
        assert_cut_off(
            broker.connect(),
            &format!("SEND\nlong:{}", "x".repeat(limit + 10)),
            "limits.header_bytes",
        );
    }
}

#[test]
fn the_number_of_a_frames_headers_is_limited() {
    // `destination` and `receipt` are two of the lines.
    let with_lines =
        |lines| (2..lines).fold(Frame::send(QUEUE, ""), |frame, line| frame.with(&format!("h{line}"), ""));
    for (config, limit) in [("", 1000), ("limits.header_lines = 10", 10)] {
        let broker = Broker::with_config(config);
        broker.connect().request(with_lines(limit));
        assert_refused(broker.connect(), with_lines(limit + 1), &["limits.header_lines"]);
    }
}

#[test]
fn little_may_be_sent_before_connect_succeeds() {
    for (config, limit) in [("", 16 << 10), ("limits.connect_bytes = 500", 500)] {
        let broker = Broker::with_config(config);
        broker.open().handshake(Frame::connect(Version::V1_2).with("long", "x".repeat(limit - 100)));
        for start in ["CONNECT\nlong:", "CONNECT\n\n"] {
            assert_cut_off(
                broker.open(),
                &format!("{start}{}", "x".repeat(limit + 10)),
                "limits.connect_bytes",
            );
        }
    }
}

#[test]
fn frames_right_behind_connect_do_not_count_against_its_limit() {
    let broker = Broker::start();
    let mut client = broker.open();
    let script = [Frame::connect(Version::V1_2), numbered(QUEUE, 0, 100_000).with("receipt", 1)];
    client.write_all(script);
    client.reply("CONNECTED");
    client.reply("RECEIPT");
}

#[test]
fn connect_has_to_come_in_time_but_a_connected_client_may_idle() {
    let broker = Broker::with_config("limits.connect_time = '2s'");
    let mut idle = broker.connect();
    let start = now();
    assert_cut_off(broker.open(), "CONN", "limits.connect_time");
    assert!(now() >= start + 2000);
    idle.send_all(QUEUE, &["still here"]);
}

#[test]
fn the_open_transactions_of_a_connection_share_one_limit() {
    let broker = Broker::with_config("limits.transactions = '100KiB'");
    let send = |transaction| numbered(QUEUE, 0, 60 << 10).within(transaction);
    let mut client = broker.connect();
    for end in [Frame::commit("a"), Frame::abort("a")] {
        client.request_all([Frame::begin("a"), send("a"), end]);
    }
    client.request_all([Frame::begin("a"), send("a"), Frame::begin("b")]);
    broker.connect().request_all([Frame::begin("a"), send("a")]);
    assert_refused(client, send("b"), &["limits.transactions"]);
    assert_eq!(drain(&broker, QUEUE).len(), 1);
}

#[test]
fn empty_transactions_count_against_the_limit_too() {
    let broker = Broker::with_config("limits.transactions = '10KiB'");
    let mut client = broker.connect();
    let begins = (0..2000).map(|number| Frame::begin(&format!("transaction-{number}")));
    client.write_all(begins);
    assert_explains(&client.frame(), &["limits.transactions"]);
}

#[test]
fn the_subscriptions_of_a_connection_are_limited() {
    let subscribe = |number: usize| Frame::subscribe(&format!("/queue/{number}"));
    for (config, limit) in [("", 10_000), ("limits.subscriptions = 3", 3)] {
        let broker = Broker::with_config(config);
        let mut client = broker.connect();
        client.request_all((0..limit).map(subscribe));
        client.request_all([Frame::unsubscribe("/queue/0"), subscribe(0)]);
        broker.connect().request(subscribe(limit));
        assert_refused(client, subscribe(limit), &["limits.subscriptions"]);
    }
}

#[test]
fn deliveries_wait_while_a_connection_holds_too_many_unacknowledged_bytes() {
    let broker = Broker::with_config("limits.unacknowledged = '64KiB'");
    broker.connect().request_all((0..20).map(|number| numbered(QUEUE, number, 16 << 10)));
    let mut holder = broker.subscriber(QUEUE, "client");
    let held = 20 - drain(&broker, QUEUE).len();
    assert!((1..=5).contains(&held), "the holder took {held} messages");

    let messages: Vec<_> = (0..held).map(|_| holder.message()).collect();
    holder.send_all(QUEUE, &["next"]);
    holder.ack(&messages[held - 1]);
    holder.expect(["next"]);
}
