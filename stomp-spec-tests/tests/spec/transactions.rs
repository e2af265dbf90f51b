//! BEGIN, COMMIT and ABORT.

use stomp_spec_tests::{Client, Frame, Version};

use crate::server::with_subscriber;

/// Leaves the transaction "t" open, holding the ACK of "received" and the SEND of "sent".
#[track_caller]
fn ack_and_send_in_a_transaction(client: &mut Client, queue: &str) {
    client.send_all(queue, &["received"]);
    let [message] = client.expect(["received"]);
    client.request_all([
        Frame::begin("t"),
        client.ack_for(&message).within("t"),
        Frame::send(queue, "sent").within("t"),
    ]);
}

#[test]
fn sends_take_effect_at_commit() {
    with_subscriber(&Version::ALL, "auto", |_, mut client, queue| {
        client.request(Frame::begin("t"));
        client.request_all(["one", "two"].map(|text| Frame::send(queue, text).within("t")));
        client.expect_no_more_from(queue);
        client.request(Frame::commit("t"));
        client.expect(["one", "two"]);
    });
}

#[test]
fn commit_applies_acks_and_sends_together() {
    with_subscriber(&Version::ALL, "client", |server, mut client, queue| {
        ack_and_send_in_a_transaction(&mut client, queue);
        client.request(Frame::commit("t"));
        client.disconnect();
        server.expect_waiting(queue, ["sent"]);
    });
}

#[test]
fn abort_disconnect_and_a_lost_connection_undo_acks_and_sends() {
    let abort = |mut client: Client| {
        client.request(Frame::abort("t"));
        client.disconnect();
    };
    for end in [abort, Client::disconnect, drop] {
        with_subscriber(&Version::ALL, "client", |server, mut client, queue| {
            ack_and_send_in_a_transaction(&mut client, queue);
            end(client);
            server.expect_waiting(queue, ["received"]);
        });
    }
}

#[test]
fn abort_undoes_a_nack() {
    with_subscriber(&Version::SINCE_1_1, "client-individual", |server, mut client, queue| {
        client.send_all(queue, &["received"]);
        let [message] = client.expect(["received"]);
        client.request_all([Frame::begin("t"), client.nack_for(&message).within("t"), Frame::abort("t")]);
        client.disconnect();
        server.expect_waiting(queue, ["received"]);
    });
}

#[test]
fn transactions_of_one_connection_are_independent() {
    with_subscriber(&Version::ALL, "auto", |_, mut client, queue| {
        for name in ["a", "b", "c"] {
            client.request_all([Frame::begin(name), Frame::send(queue, name).within(name)]);
        }
        client.request_all([Frame::commit("c"), Frame::abort("b"), Frame::commit("a")]);
        client.expect(["c", "a"]);
    });
}

#[test]
fn connections_may_use_the_same_transaction_id() {
    with_subscriber(&[Version::V1_2], "auto", |server, mut client, queue| {
        let mut other = server.connect(Version::V1_2);
        other.request_all([Frame::begin("t"), Frame::send(queue, "theirs").within("t")]);
        client.request_all([Frame::begin("t"), Frame::send(queue, "ours").within("t"), Frame::abort("t")]);
        other.request(Frame::commit("t"));
        client.expect(["theirs"]);
    });
}

#[test]
fn the_id_of_a_finished_transaction_starts_an_empty_one() {
    with_subscriber(&Version::ALL, "auto", |_, mut client, queue| {
        for (text, end) in [("a", Frame::commit("t")), ("b", Frame::abort("t")), ("c", Frame::commit("t"))] {
            client.request_all([Frame::begin("t"), Frame::send(queue, text).within("t"), end]);
        }
        client.expect(["a", "c"]);
    });
}
