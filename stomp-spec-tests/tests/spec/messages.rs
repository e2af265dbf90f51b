//! What a MESSAGE carries.

use std::collections::HashSet;

use stomp_spec_tests::{Frame, Version};

use crate::server::with_subscriber;

#[test]
fn a_message_has_the_destination_and_body_of_its_send() {
    with_subscriber(&Version::ALL, "auto", |server, mut client, queue| {
        server.connect(Version::V1_2).send_all(queue, &["hello"]);
        let [message] = client.expect(["hello"]);
        assert_eq!(&message["destination"], queue);
    });
}

#[test]
fn each_message_has_an_id_of_its_own() {
    with_subscriber(&Version::ALL, "auto", |server, mut client, queue| {
        for _ in 0..2 {
            server.connect(Version::V1_2).send_all(queue, &["same"; 10]);
        }
        let ids = client.expect(["same"; 20]).map(|message| message["message-id"].to_owned());
        assert_eq!(HashSet::from(ids).len(), 20);
    });
}

#[test]
fn the_senders_own_headers_are_passed_through() {
    with_subscriber(&Version::ALL, "auto", |_, mut client, queue| {
        let headers =
            [("content-type", "application/json;charset=utf-8"), ("order-id", "17"), ("X_Y.z", "a b")];
        client.request(Frame::send(queue, "{}").with_all(&headers));
        let message = client.message();
        for (name, value) in headers {
            assert_eq!(&message[name], value);
        }
    });
}

#[test]
fn a_1_2_message_that_needs_acknowledging_has_an_ack_header() {
    for ack_mode in ["client", "client-individual"] {
        with_subscriber(&[Version::V1_2], ack_mode, |_, mut client, queue| {
            client.send_all(queue, &["one", "two"]);
            let [one, two] = client.expect(["one", "two"]);
            assert_ne!(&one["ack"], &two["ack"]);
        });
    }
}
