//! Clients that stop reading, or vanish.

use socket2::{SockFilter, SockRef};
use stomp_spec_tests::poll;

use super::{MEMORY_CAP, MIB, Scene, encoded, flood};
use crate::socket::{FINAL, PING, WebSocket, fragment};
use crate::steps::*;

#[test]
fn what_stalled_consumers_and_subscribers_do_not_read_waits_on_disk() {
    const SIZE: usize = MIB / 4;
    let mut scene = Scene::new("limits = { queue_memory = '8MiB', unacknowledged = '8MiB' }");
    let mut stalled = Vec::new();
    for ack_mode in ["auto", "client"] {
        stalled.extend([QUEUE, TOPIC].map(|destination| scene.broker.subscriber(destination, ack_mode)));
    }
    let mut browser = WebSocket::connect(&scene.http, &[]);
    browser.request(Frame::subscribe(TOPIC));

    let (mut sender, mut reader) = (scene.broker.connect(), scene.broker.subscriber(TOPIC, "auto"));
    let count = MEMORY_CAP / SIZE / 2 + 32;
    for number in 0..count {
        let body = vec![number as u8; SIZE];
        sender.request_all([QUEUE, TOPIC].map(|destination| Frame::send_bytes(destination, &body)));
        assert!(reader.message().body == body);
    }
    scene.assert_serves_others();
    (0..count).for_each(|number| assert_eq!(stalled[1].message().body[0], number as u8));
}

#[test]
fn a_client_that_reads_no_receipts_is_not_read_either_even_if_messages_come_between_them() {
    let mut scene = Scene::new("");
    let client = scene.broker.subscriber(TOPIC, "auto");
    let id = "r".repeat(60_000);
    let destination = |number| if number % 50 == 0 { TOPIC } else { "/topic/nobody" };
    flood(client.socket(), |number| encoded(Frame::send(destination(number), "").with("receipt", &id)));
    scene.assert_serves_others();
}

#[test]
fn a_websocket_that_reads_no_pongs_is_not_read_either() {
    let mut scene = Scene::new("");
    let socket = WebSocket::connect(&scene.http, &[]);
    let pings = fragment(FINAL | PING, &[0; 125]).repeat(1000);
    flood(socket.stream(), |_| pings.clone());
    scene.assert_serves_others();
}

#[test]
fn an_http_client_that_reads_no_responses_is_not_read_either() {
    let mut scene = Scene::new("");
    let socket = scene.http.begin("GET", "/healthz", b"").into_inner();
    let requests = "GET /api/openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(1000);
    flood(&socket, |_| requests.clone().into());
    scene.assert_serves_others();
}

/// From now on the kernel drops every packet for the socket, so the broker hears neither ACK nor RST.
fn pull_the_cable(client: &Client) {
    const RETURN: u16 = 0x06;
    SockRef::from(client.socket()).attach_filter(&[SockFilter::new(RETURN, 0, 0, 0)]).unwrap();
}

#[test]
fn heart_beats_find_a_half_open_socket_and_its_messages_go_to_another_consumer() {
    let mut scene = Scene::new("");
    let mut sender = scene.broker.connect();
    sender.request_all((0..20).map(|number| numbered(QUEUE, number, 256 << 10)));
    let mut gone = scene.broker.connect_with(&[("heart-beat", "1000,1000")]);
    gone.write(Frame::subscribe(QUEUE).with("ack", "client"));
    gone.message();
    pull_the_cable(&gone);

    let mut successor = scene.broker.subscriber(QUEUE, "auto");
    let mut numbers: Vec<_> = (0..20).map(|_| number_of(&successor.message())).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..20));
    scene.assert_serves_others();
}

#[test]
fn the_kernel_probes_a_socket_that_has_no_heart_beats() {
    const KEEPALIVE_TIMER: &str = "02:";
    let broker = Broker::start();
    let client = broker.connect();
    let ports = [client.socket().peer_addr(), client.socket().local_addr()];
    let [broker_end, client_end] = ports.map(|address| format!(":{:04X}", address.unwrap().port()));
    poll("a keep-alive timer on the broker's socket", || {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let row = rows.find(|row| row[1].ends_with(&broker_end) && row[2].ends_with(&client_end))?;
        row[5].starts_with(KEEPALIVE_TIMER).then_some(())
    });
}
