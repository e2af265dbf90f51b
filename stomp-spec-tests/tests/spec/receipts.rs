//! RECEIPT frames.

use stomp_spec_tests::{Frame, Version};

use crate::server::{Server, new_queue, with_subscriber};

#[test]
fn every_client_frame_can_have_a_receipt_which_has_no_body() {
    with_subscriber(&Version::SINCE_1_1, "client-individual", |_, mut client, queue| {
        client.send_all(queue, &["one", "two"]);
        let [one, two] = client.expect(["one", "two"]);
        for frame in [
            client.ack_for(&one),
            client.nack_for(&two),
            Frame::unsubscribe(queue),
            Frame::subscribe(&new_queue()),
            Frame::send(queue, "three"),
            Frame::begin("t"),
            Frame::commit("t"),
            Frame::begin("u"),
            Frame::abort("u"),
            Frame::new("DISCONNECT"),
        ] {
            assert_eq!(client.request(frame).text(), "");
        }
    });
}

#[test]
fn a_receipt_repeats_whatever_value_was_asked_for() {
    let server = Server::start();
    for version in Version::SINCE_1_1 {
        let (mut client, id) = (server.connect(version), "a:b\\c\nd é");
        client.write(Frame::begin("t").with("receipt", id));
        assert_eq!(&client.reply("RECEIPT")["receipt-id"], id);
    }
}

#[test]
fn the_receipt_of_disconnect_is_the_only_one_sent_and_covers_the_earlier_frames() {
    let server = Server::start();
    for version in Version::ALL {
        let (mut client, queue) = (server.connect(version), new_queue());
        client.write(Frame::send(&queue, "one"));
        client.write(Frame::send(&queue, "two"));
        client.disconnect();
        server.expect_waiting(&queue, ["one", "two"]);
    }
}
