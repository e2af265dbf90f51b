//! Clients that come and go as fast as they can. `STORM_ROUNDS` is how often each of them does.

use std::net::{Shutdown, TcpStream};
use std::time::Duration;
use std::{env, thread};

use socket2::SockRef;
use stomp_spec_tests::poll;

use super::Scene;
use crate::footprint::descriptors;
use crate::http::Http;
use crate::socket::WebSocket;
use crate::steps::*;

const WAITING: usize = 20;

/// Dropping the socket then sends RST, as a crash with unread input does.
fn make_abrupt(socket: &TcpStream) {
    SockRef::from(socket).set_linger(Some(Duration::ZERO)).unwrap();
}

const VISITS: [fn(&Broker, &Http); 7] = [
    |broker, _| make_abrupt(broker.open().socket()),
    |broker, _| drop(broker.open().refusal_of(Frame::new("HELLO"))),
    |broker, _| make_abrupt(broker.worker(QUEUE, &[]).socket()),
    |broker, _| {
        let mut client = broker.connect();
        client.write_all([Frame::begin("t"), Frame::send(QUEUE, "never").within("t")]);
        client.write_bytes("SEND\ndestination:work\n\nhalf");
        client.socket().shutdown(Shutdown::Write).unwrap();
        client.expect_closed();
    },
    |broker, _| {
        // Each takes the subscription from the one before, who may not even get its receipt.
        let mut client = broker.client_named("twin");
        client.write_all([subscribe_durably(ARCHIVE, TOPIC), Frame::subscribe("/temp-queue/a")]);
    },
    |_, http| WebSocket::connect(http, &[]).request(Frame::subscribe(QUEUE).with("ack", "client")),
    |_, http| drop(http.begin("GET", "/api/message/empty?readTimeout=1h", b"")),
];

#[test]
fn a_reconnect_storm_loses_no_message_and_leaves_nothing_open() {
    let rounds = env::var("STORM_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
    let Scene { broker, http, mut bystander } = Scene::new("");
    let calm = descriptors(&broker);
    bystander
        .request_all((0..WAITING).map(|number| numbered(QUEUE, number, 100).with("redelivery-limit", -1)));

    thread::scope(|scope| {
        let (broker, http) = (&broker, &http);
        let storms = VISITS.map(|visit| scope.spawn(move || (0..rounds).for_each(|_| visit(broker, http))));
        while !storms.iter().all(|storm| storm.is_finished()) {
            bystander.expect_no_more_from(super::BYSTANDERS_QUEUE);
        }
    });

    poll("the storm's sockets to close", || (descriptors(&broker) <= calm).then_some(()));
    http.await_view("overview", "/connections", 1);
    let mut numbers = drain_numbers(&broker, QUEUE);
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..WAITING));
}
