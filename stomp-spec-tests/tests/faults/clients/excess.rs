//! Clients that go on past a limit, and crowds that stay just within theirs.

use std::io::Write;

use super::{MEMORY_CAP, MIB, Scene, assert_stopped_by, encoded};
use crate::socket::{BINARY, CONTINUATION, FINAL, WebSocket};
use crate::steps::*;

const SMALL_LIMITS: &str = "
[limits]
body = '2MiB'
transactions = '2MiB'
subscriber_backlog = '2MiB'
queue_memory = '2MiB'
connections = 21
";

#[test]
fn an_endless_frame_is_stopped() {
    let mut scene = Scene::new(SMALL_LIMITS);
    for (limit, start, filler) in [
        ("limits.connect_bytes", "CONNECT\n", "x"),
        ("limits.header_bytes", "SEND\n", "x"),
        ("limits.header_lines", "SEND\n", "a:b\n"),
        ("limits.body", "SEND\ndestination:a\n\n", "x"),
    ] {
        let mut client = if start == "CONNECT\n" { scene.broker.open() } else { scene.broker.connect() };
        client.write_bytes(start);
        assert_stopped_by(limit, client, |_| filler.repeat(4096).into());
        scene.assert_serves_others();
    }
}

#[test]
fn an_endless_transaction_is_stopped_whatever_it_holds_and_does_nothing() {
    let mut scene = Scene::new(SMALL_LIMITS);
    let members: Vec<_> = (0..100).map(|number| format!("/queue/{number:0400}")).collect();
    for step in [
        Frame::send(QUEUE, ""),
        Frame::send(&members.join(","), ""),
        Frame::send(QUEUE, "").with(DELAY, 1),
        management("REMOVE").with(JOB_ID, "none"),
        Frame::new("NACK").with("id", "stale").with("reason", "x".repeat(900)),
    ] {
        let (mut client, step) = (scene.broker.connect(), encoded(step.within("endless")));
        client.write(Frame::begin("endless"));
        assert_stopped_by("limits.transactions", client, |_| step.clone());
        scene.assert_serves_others();
    }
    scene.broker.expect_queued(QUEUE, []);
}

#[test]
fn endless_subscribing_is_stopped() {
    let mut scene = Scene::new("");
    let subscribe = |number| encoded(Frame::subscribe(&format!("/topic/{number}")));
    assert_stopped_by("limits.subscriptions", scene.broker.connect(), subscribe);
    scene.assert_serves_others();
}

#[test]
fn a_subscriber_that_publishes_for_ever_and_never_acknowledges_is_stopped() {
    let mut scene = Scene::new(SMALL_LIMITS);
    let (client, send) = (scene.broker.worker(TOPIC, &[(PREFETCH, "1")]), numbered(TOPIC, 0, 64 << 10));
    assert_stopped_by("limits.subscriber_backlog", client, |_| encoded(send.clone()));
    scene.assert_serves_others();
}

#[test]
fn a_crowd_in_which_each_holds_all_that_it_may_is_bounded_by_the_limit_on_connections() {
    let mut scene = Scene::new(SMALL_LIMITS);
    let nearly_all = Frame::send_bytes(QUEUE, &vec![0; 2 * MIB - 1000]).within("open");
    let unfinished = encoded(nearly_all.clone());
    let hoard = |_| {
        let mut client = scene.broker.connect();
        client.request_all([Frame::begin("open"), nearly_all.clone()]);
        client.write_bytes(&unfinished[..unfinished.len() - 1]);
        client
    };
    let mut crowd: Vec<_> = (0..20).map(hoard).collect();
    assert_refused(scene.broker.open(), Frame::connect(Version::V1_2), &["limits.connections", "21"]);
    scene.http.get("/api/message/work").expect_problem(503, &["limits.connections"]);
    scene.assert_serves_bystander();

    crowd.clear();
    scene.assert_serves_others_soon();
}

#[test]
fn a_websocket_message_that_is_too_large_gets_an_error_whole_or_in_fragments() {
    let mut scene = Scene::new(SMALL_LIMITS);
    for first in [FINAL | BINARY, BINARY] {
        let (stranger, user) = (WebSocket::open(&scene.http), WebSocket::connect(&scene.http, &[]));
        for (mut socket, limit) in [(stranger, "limits.connect_bytes"), (user, "limits.body")] {
            let size = if first == BINARY { 64 << 10 } else { 3 * MIB };
            let start = [&b"SEND\ndestination:a\n\n"[..], &vec![b'x'; size]].concat();
            socket.write_fragment(first, &start);
            (1..3 * MIB / size).for_each(|_| socket.write_fragment(CONTINUATION, &vec![b'x'; size]));
            assert_explains(&socket.reply("ERROR"), &[limit]);
            socket.expect_closed();
        }
    }
    scene.assert_serves_others();
}

#[test]
fn strangers_cannot_have_memory_set_aside_by_announcing_large_websocket_messages() {
    const ANNOUNCED: usize = 90 * MIB;
    let mut scene = Scene::new("");
    let head = [&[FINAL | BINARY, 0xff][..], &(ANNOUNCED as u64).to_be_bytes(), &[0; 4]].concat();
    let mut strangers: Vec<_> = (0..=MEMORY_CAP / ANNOUNCED).map(|_| WebSocket::open(&scene.http)).collect();
    strangers.iter().for_each(|socket| socket.stream().write_all(&head).unwrap());
    strangers
        .iter_mut()
        .for_each(|socket| assert_explains(&socket.reply("ERROR"), &["limits.connect_bytes"]));
    scene.assert_serves_others();
}
