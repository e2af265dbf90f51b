//! The ack modes, ACK and NACK.

use stomp_spec_tests::{Client, Frame, Version};

use crate::server::{Server, new_queue, with_subscriber};

#[track_caller]
fn receive_three(client: &mut Client, queue: &str) -> [Frame; 3] {
    client.send_all(queue, &["one", "two", "three"]);
    client.expect(["one", "two", "three"])
}

#[test]
fn auto_is_the_default_and_needs_no_ack() {
    let server = Server::start();
    for version in Version::ALL {
        for mode in [&[][..], &[("ack", "auto")]] {
            let (mut client, queue) = (server.connect(version), new_queue());
            client.request(Frame::subscribe(&queue).with_all(mode));
            receive_three(&mut client, &queue);
            client.disconnect();
            server.expect_waiting(&queue, []);
        }
    }
}

#[test]
fn a_message_is_not_consumed_until_it_is_acknowledged() {
    with_subscriber(&Version::ALL, "client", |server, mut client, queue| {
        receive_three(&mut client, queue);
        drop(client);
        server.expect_waiting(queue, ["one", "two", "three"]);
    });
}

#[test]
fn in_client_mode_an_ack_covers_the_earlier_messages() {
    with_subscriber(&Version::ALL, "client", |server, mut client, queue| {
        let [_, two, _] = receive_three(&mut client, queue);
        client.ack(&two);
        client.disconnect();
        server.expect_waiting(queue, ["three"]);
    });
}

#[test]
fn in_client_mode_an_ack_leaves_other_subscriptions_alone() {
    with_subscriber(&Version::ALL, "client", |server, mut client, queue| {
        receive_three(&mut client, queue);
        let other_queue = new_queue();
        client.subscribe(&other_queue, "client");
        let [.., last] = receive_three(&mut client, &other_queue);
        client.ack(&last);
        client.disconnect();
        server.expect_waiting(queue, ["one", "two", "three"]);
    });
}

#[test]
fn in_client_individual_mode_an_ack_covers_one_message() {
    with_subscriber(&Version::SINCE_1_1, "client-individual", |server, mut client, queue| {
        let [_, two, _] = receive_three(&mut client, queue);
        client.ack(&two);
        client.disconnect();
        server.expect_waiting(queue, ["one", "three"]);
    });
}

#[test]
fn in_client_individual_mode_a_nack_leaves_the_earlier_messages_unacknowledged() {
    with_subscriber(&Version::SINCE_1_1, "client-individual", |server, mut client, queue| {
        let [.., three] = receive_three(&mut client, queue);
        client.nack(&three);
        client.disconnect();
        server.subscriber(Version::V1_2, queue, "auto").expect(["one", "two"]);
    });
}

/// What becomes of a message after a NACK is the server's choice, but it is the same choice for
/// every message that the NACK covers: "one" comes back exactly if "two" does.
#[test]
fn in_client_mode_a_nack_covers_the_earlier_messages() {
    with_subscriber(&Version::SINCE_1_1, "client", |server, mut client, queue| {
        let [_, two, _] = receive_three(&mut client, queue);
        client.nack(&two);
        client.disconnect();
        let mut successor = server.subscriber(Version::V1_2, queue, "auto");
        successor.send_all(queue, &["marker"]);
        if successor.message().text() == "one" {
            successor.expect(["two"]);
        }
    });
}
