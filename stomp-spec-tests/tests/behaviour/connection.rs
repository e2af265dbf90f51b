//! Errors, receipts, and the end of a connection.

use std::net::Shutdown;

use stomp_spec_tests::{Broker, Frame, Version};

use crate::support::*;

#[test]
fn an_error_keeps_to_one_line_even_if_the_value_at_fault_does_not() {
    let broker = Broker::start();
    assert_refused(
        broker.connect(),
        Frame::send(QUEUE, "").with(DELAY, "soon\r\nor later"),
        &[DELAY, "soon"],
    );
}

#[test]
fn frames_out_of_place_are_refused() {
    let broker = Broker::start();
    assert_refused(broker.open(), Frame::send(QUEUE, "too soon"), &["CONNECT"]);
    assert_refused(broker.connect(), Frame::connect(Version::V1_2), &["CONNECT"]);
    expect_waiting(&broker, QUEUE, []);
}

#[test]
fn a_header_that_is_not_utf_8_is_refused() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.write_bytes(b"SEND\ndestination:/queue/work\nname:\xff\xfe\n\n\0");
    assert_explains(&client.frame(), &["UTF-8"]);
}

#[test]
fn frames_before_an_error_count_and_frames_after_it_do_not() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let frames =
        [Frame::send(QUEUE, "before").with("receipt", 1), Frame::commit("none"), Frame::send(QUEUE, "after")];
    client.write_all(frames);
    client.reply("RECEIPT");
    client.reply("ERROR");
    client.expect_closed();
    expect_waiting(&broker, QUEUE, ["before"]);
}

/// Closing a socket that has unread input resets it, and the client would then fail to write.
#[test]
fn a_client_that_is_still_writing_can_read_its_error() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.write(Frame::new("SEND"));
    client.write(numbered(QUEUE, 0, 8 << 20));
    assert_explains(&client.frame(), &["destination"]);
}

#[test]
fn receipts_come_in_the_order_of_their_frames_whether_or_not_those_wait_for_the_disk() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let kinds = [
        Frame::send(QUEUE, "stored"),
        Frame::send(QUEUE, "transient").with("persistent", false),
        Frame::send(QUEUE, "job").with(DELAY, "1h"),
        Frame::begin("t"),
        management("REMOVEALL"),
        Frame::abort("t"),
        Frame::send(TOPIC, "unheard"),
    ];
    for (id, frame) in kinds.iter().cycle().take(350).enumerate() {
        client.write(frame.clone().with("receipt", id));
    }
    for id in 0..350 {
        assert_eq!(client.reply("RECEIPT").number("receipt-id"), id);
    }
}

#[test]
fn frames_are_processed_though_the_client_closed_without_reading() {
    let broker = Broker::start();
    let sends = (0..200).map(|number| numbered(QUEUE, number, 100).with("receipt", number));
    let script = [Frame::connect(Version::V1_2)].into_iter().chain(sends);
    broker.open().write_all(script);
    expect_numbers(&mut broker.subscriber(QUEUE, "auto"), 0..200);
}

#[test]
fn a_client_that_has_closed_its_sending_half_still_gets_its_receipts() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.write(Frame::send(QUEUE, "piped in").with("receipt", "last"));
    client.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(&client.reply("RECEIPT")["receipt-id"], "last");
}

#[test]
fn a_frame_cut_short_by_the_end_of_the_connection_is_not_delivered() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.write_bytes("SEND\ndestination:/queue/work\n\nhalf a bo");
    client.socket().shutdown(Shutdown::Write).unwrap();
    while client.frame_unless_closed().is_some() {}
    expect_waiting(&broker, QUEUE, []);
}

#[test]
fn the_broker_closes_the_connection_after_disconnect() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.request(Frame::new("DISCONNECT"));
    client.expect_closed();
}
