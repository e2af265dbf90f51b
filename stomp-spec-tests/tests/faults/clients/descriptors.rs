//! More clients than the broker has file descriptors for.

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use stomp_spec_tests::{poll, stompede};

use super::{MIB, Scene, limited};
use crate::steps::*;

const OPEN_FILES: u64 = 100;

fn start() -> Scene {
    Scene::of(limited(&format!("-n {OPEN_FILES}")))
}

fn crowd(broker: &Broker) -> Vec<Client> {
    (0..2 * OPEN_FILES).map(|_| broker.open()).collect()
}

/// Sends and consumes a backlog, which leaves dead segments in the store's log.
fn pass_a_backlog_through(client: &mut Client, mebibytes: usize) {
    let send = Frame::send_bytes(QUEUE, &vec![0; MIB]);
    client.request_all(vec![send; mebibytes]);
    client.subscribe(QUEUE, "auto");
    (0..mebibytes).for_each(|_| assert_eq!(client.message().body.len(), MIB));
    client.request(Frame::unsubscribe(QUEUE));
}

#[test]
fn a_crowd_leaves_the_store_the_descriptors_to_give_space_back() {
    let mut scene = start();
    let crowd = crowd(&scene.broker);
    let first_segment = scene.broker.data_dir().join("db/log/0000000000.log");
    assert!(first_segment.exists());
    poll("the first segment to go", || {
        pass_a_backlog_through(&mut scene.bystander, 24);
        scene.assert_serves_bystander();
        (!first_segment.exists()).then_some(())
    });
    scene.assert_serves_bystander();
    drop(crowd);
    scene.assert_serves_others_soon();
}

#[test]
fn one_client_too_many_is_told_why_and_the_health_checks_still_pass() {
    let mut scene = start();
    let mut seated = Vec::new();
    let error = loop {
        let mut client = scene.broker.open();
        client.write(Frame::connect(Version::V1_2));
        match client.frame() {
            reply if reply.command == "CONNECTED" => seated.push(client),
            error => break error,
        }
    };
    assert_explains(&error, &["open files"]);
    scene.http.get("/metrics").expect_problem(503, &["open files"]);
    scene.http.get("/readyz").expect(200);
    let health =
        stompede().args(["health", "--listen", &scene.broker.address().to_string()]).output().unwrap();
    assert!(health.status.success(), "{health:?}");
    seated.iter_mut().for_each(|client| client.send_all(TOPIC, &["still here"]));
    scene.assert_serves_bystander();
}

/// As when the whole machine has run out.
#[test]
fn with_no_descriptor_to_be_had_existing_connections_and_checkpoints_go_on() {
    let mut scene = start();
    let pid = Pid::from_raw(scene.broker.pid() as i32);
    let allow =
        |files| prlimit(pid, Resource::Nofile, Rlimit { current: Some(files), maximum: Some(OPEN_FILES) });
    allow(0).unwrap();
    let mut waiting = scene.broker.open();
    pass_a_backlog_through(&mut scene.bystander, 24);
    assert_mentions(&scene.broker.log(), &["cannot accept a connection"]);
    scene.assert_serves_bystander();

    allow(OPEN_FILES).unwrap();
    waiting.handshake(Frame::connect(Version::V1_2));
}
