//! SUBSCRIBE and UNSUBSCRIBE.

use stomp_spec_tests::{Frame, Version};

use crate::server::{Server, new_queue, with_subscriber};

#[test]
fn a_message_names_the_subscription_that_receives_it() {
    let server = Server::start();
    for version in Version::ALL {
        let mut client = server.connect(version);
        let subscriptions = [("left", new_queue()), ("right", new_queue())];
        client.request_all(subscriptions.iter().map(|(id, queue)| Frame::subscribe_as(id, queue)));
        for (id, queue) in subscriptions {
            client.send_all(&queue, &["hello"]);
            assert_eq!(&client.message()["subscription"], id);
        }
    }
}

#[test]
fn connections_may_use_the_same_subscription_id() {
    let server = Server::start();
    let subscribers = [new_queue(), new_queue()].map(|queue| {
        let mut client = server.connect(Version::V1_2);
        client.request(Frame::subscribe_as("0", &queue));
        (client, queue)
    });
    for (mut client, queue) in subscribers {
        client.expect_no_more_from(&queue);
    }
}

#[test]
fn unsubscribe_stops_the_messages() {
    with_subscriber(&Version::ALL, "auto", |server, mut client, queue| {
        client.request(Frame::unsubscribe(queue));
        client.send_all(queue, &["later"]);
        server.expect_waiting(queue, ["later"]);
    });
}

#[test]
fn unsubscribe_frees_the_id() {
    with_subscriber(&Version::ALL, "auto", |_, mut client, queue| {
        let other_queue = new_queue();
        client.request_all([Frame::unsubscribe(queue), Frame::subscribe_as(queue, &other_queue)]);
        client.expect_no_more_from(&other_queue);
    });
}

#[test]
fn a_1_0_subscription_needs_no_id_and_ends_by_its_destination() {
    let (server, queue) = (Server::start(), new_queue());
    let mut client = server.connect(Version::V1_0);
    client.request(Frame::new("SUBSCRIBE").with("destination", &queue));
    client.expect_no_more_from(&queue);
    client.request(Frame::new("UNSUBSCRIBE").with("destination", &queue));
    client.send_all(&queue, &["later"]);
    server.expect_waiting(&queue, ["later"]);
}

#[test]
fn the_body_of_a_1_0_subscribe_is_ignored() {
    let (server, queue) = (Server::start(), new_queue());
    let mut client = server.connect(Version::V1_0);
    client.request(Frame { body: b"ignore me".to_vec(), ..Frame::subscribe(&queue) });
    client.expect_no_more_from(&queue);
}
