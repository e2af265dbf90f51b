//! What real clients and people in telnet need beyond the specification, or in spite of it.

use stomp_spec_tests::{Broker, Client, Frame, Version};

use crate::support::*;

#[test]
fn a_frame_ends_in_nul_and_exactly_one_line_feed() {
    let broker = Broker::start();
    let mut client = broker.open();
    client.write(Frame::connect(Version::V1_2));
    client.write(Frame::subscribe(QUEUE).with("receipt", 1));
    client.write(Frame::send(QUEUE, "hello"));
    let mut wire = Vec::new();
    while !wire.ends_with(b"hello") {
        wire.push(client.byte().unwrap());
    }
    client.write(Frame::new("NONSENSE"));
    wire.extend(std::iter::from_fn(|| client.byte()));

    let wire = String::from_utf8(wire).unwrap();
    let commands: Vec<_> = wire.split("\0\n").map(|frame| frame.split('\n').next().unwrap()).collect();
    assert_eq!(commands, ["CONNECTED", "RECEIPT", "MESSAGE", "ERROR", ""]);
    assert!(wire.ends_with("\0\n"), "{wire:?}");
}

#[test]
fn the_server_header_lets_clients_pick_their_activemq_dialect() {
    let broker = Broker::start();
    let printed = stomp_spec_tests::stompede().arg("--version").output().unwrap().stdout;
    let product = String::from_utf8(printed).unwrap().trim().replace(' ', "/");
    let connected = broker.open().handshake(Frame::connect(Version::V1_2));
    assert_eq!(&connected["server"], format!("{product} (ActiveMQ-compatible)"));
}

#[test]
fn host_is_optional_and_versions_may_have_spaces_between_them() {
    let broker = Broker::start();
    for (offered, agreed) in [("1.1,1.2", "1.2"), ("1.1, 1.2", "1.2"), ("1.0", "1.0")] {
        let connected = broker.open().handshake(Frame::new("CONNECT").with("accept-version", offered));
        assert_eq!(&connected["version"], agreed);
    }
}

#[test]
fn a_subscription_needs_no_id_and_may_end_by_its_destination_in_any_version() {
    let broker = Broker::start();
    let by_destination = |command, queue| Frame::new(command).with("destination", queue);
    for version in Version::ALL {
        let mut client = broker.connect_as(version);
        client.request_all([by_destination("SUBSCRIBE", QUEUE), Frame::subscribe_as("7", OTHER_QUEUE)]);
        for queue in [QUEUE, OTHER_QUEUE] {
            client.expect_no_more_from(queue);
            client.request_all([by_destination("UNSUBSCRIBE", queue), Frame::send(queue, "later")]);
            expect_waiting(&broker, queue, ["later"]);
        }
    }
}

#[test]
fn a_1_0_client_may_nack() {
    let broker = Broker::start();
    let mut client = broker.connect_as(Version::V1_0);
    client.subscribe(QUEUE, "client");
    client.request(Frame::send(QUEUE, "again").with("redelivery-delay", 0));
    let [message] = client.expect(["again"]);
    client.nack(&message);
    client.expect(["again"]);
}

#[test]
fn ids_hold_no_colon_or_backslash() {
    let broker = Broker::start();
    let mut client = broker.subscriber("/queue/a:b", "client");
    let receipt = client.request(Frame::send("/queue/a:b", "").with(DELAY, 1));
    let message = client.message();
    for id in [&message["message-id"], &message["ack"], &receipt[JOB_ID]] {
        assert!(!id.contains([':', '\\']), "{id}");
    }
}

#[test]
fn the_brokers_own_header_lines_stay_under_1024_bytes() {
    let broker = Broker::start();
    let long = ":".repeat(5000);
    let mut client = broker.subscriber(QUEUE, "client");
    client.send_all(QUEUE, &["doomed"]);
    let message = client.message();
    client.request(client.nack_for(&message).with("requeue", false).with("reason", &long));
    let [dead_letter] = expect_waiting(&broker, DEAD_LETTERS, ["doomed"]);

    let refused = [Frame::send(QUEUE, "").with(DELAY, &long), Frame::send(&long, ""), Frame::commit(&long)];
    let errors = refused.map(|frame| broker.connect().refusal_of(frame));
    for frame in errors.iter().chain([&dead_letter]) {
        assert!(frame.head.lines().all(|line| line.len() < 1024), "{frame:?}");
    }
}

#[test]
fn content_length_mirrors_the_send_and_comes_before_the_senders_headers() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "auto");
    client.request(Frame::send(QUEUE, "text"));
    assert_lacks(&client.message(), &["content-length"]);

    for body in ["", "bytes"] {
        client.request(Frame::send(QUEUE, body).with("colour", "red").with("content-length", body.len()));
        let message = client.message();
        assert_eq!(message.number("content-length"), body.len() as u64);
        assert!(message.head.find("\ncontent-length:") < message.head.find("\ncolour:"), "{message:?}");
    }
}

#[test]
fn raw_colons_are_accepted_and_unknown_escapes_kept() {
    let broker = Broker::start();
    for version in Version::SINCE_1_1 {
        let mut client = broker.connect_as(version);
        client.subscribe(QUEUE, "auto");
        client.write_bytes("SEND\ndestination:/queue/work\npath:C:\\temp\\\nroot:\\root\n\n\0");
        let root = if version == Version::V1_2 { "\root" } else { r"\root" };
        assert_headers(&client.message(), &[("path", r"C:\temp\"), ("root", root)]);
        client.disconnect();
    }
}

#[test]
fn a_session_typed_in_telnet_works_in_every_version() {
    let broker = Broker::start();
    let type_in = |client: &mut Client, lines: &str| client.write_bytes(lines.replace('\n', "\r\n"));
    for version in Version::ALL {
        let mut client = broker.open();
        type_in(&mut client, &format!("\nCONNECT\naccept-version:{version}\n\n\0\n\n"));
        assert_eq!(&client.reply("CONNECTED")["version"], version.to_string());
        type_in(&mut client, "SUBSCRIBE\ndestination:/queue/work\n\n\0\n\n\n");
        type_in(&mut client, "SEND\ndestination:/queue/work\ncolour:red\n\nhello\0\n");
        let [message] = client.expect(["hello"]);
        assert_headers(&message, &[("destination", QUEUE), ("colour", "red")]);
        client.disconnect();
    }
}

#[test]
fn frames_right_behind_connect_are_read_in_the_version_that_it_agrees() {
    let broker = Broker::start();
    let mut client = broker.open();
    // Until CONNECTED arrives the client escapes nothing, so this value goes out as it is written.
    client.write_all([
        Frame::connect(Version::V1_2),
        Frame::subscribe(QUEUE),
        Frame::send(QUEUE, "").with("at", r"12\c30"),
    ]);
    client.reply("CONNECTED");
    assert_eq!(&client.message()["at"], "12:30");
}

#[test]
fn the_receipt_of_a_subscribe_precedes_its_first_message() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.send_all(QUEUE, &["waiting"]);
    // The receipt has to wait for this message's sync, and the backlog has nothing to wait for.
    let frames = [numbered(OTHER_QUEUE, 0, 10_000), Frame::subscribe(QUEUE).with("receipt", 1)];
    client.write_all(frames);
    assert_eq!([client.frame().command, client.frame().command], ["RECEIPT", "MESSAGE"]);
}
