//! Heart-beats, and connections that have none.

use stomp_spec_tests::{Broker, Client, Frame, Version};

use crate::support::*;

fn connect_with(broker: &Broker, heart_beat: &str) -> Client {
    Client::connect(broker.address(), Frame::connect(Version::V1_2).with("heart-beat", heart_beat))
}

/// Skips the line feed that ends the last frame, and waits for the beats that follow.
#[track_caller]
fn await_beats(client: &mut Client, count: usize) {
    for _ in 0..=count {
        assert_eq!(client.byte(), Some(b'\n'));
    }
}

#[test]
fn connected_always_has_a_heart_beat_header_that_agrees_to_what_was_asked() {
    let broker = Broker::start();
    for version in Version::ALL {
        assert_eq!(&broker.open().handshake(Frame::connect(version))["heart-beat"], "0,0");
        for (asked, agreed) in [("10000,250", "250,10000"), ("0,5000", "5000,0"), ("5000,0", "0,5000")] {
            let connected = broker.open().handshake(Frame::connect(version).with("heart-beat", asked));
            assert_eq!(&connected["heart-beat"], agreed);
        }
    }
}

#[test]
fn the_broker_beats_at_half_the_interval() {
    let broker = Broker::start();
    let start = now();
    await_beats(&mut connect_with(&broker, "0,1000"), 6);
    let elapsed = now() - start;
    assert!((3000..6000).contains(&elapsed), "six beats took {elapsed} ms");
}

#[test]
fn a_beat_is_timed_from_the_last_byte_written() {
    let broker = Broker::start();
    let mut client = connect_with(&broker, "0,1000");
    sleep_past(now() + 300);
    let last_frame = now();
    client.request(Frame::begin("t"));
    await_beats(&mut client, 1);
    assert!(now() >= last_frame + 500);
}

#[test]
fn a_silent_client_is_dropped_after_three_intervals_and_no_sooner() {
    let broker = Broker::start();
    let start = now();
    let mut client = connect_with(&broker, "300,0");
    assert_explains(&client.frame(), &["heart-beat"]);
    client.expect_closed();
    assert!(now() >= start + 900, "dropped after {} ms", now() - start);
}

/// The kernel's table of sockets shows timer 2 for one that has keep-alive on.
#[cfg(target_os = "linux")]
#[test]
fn a_connection_without_heart_beats_has_tcp_keep_alive() {
    let broker = Broker::start();
    let client = broker.connect();
    let ports = [broker.port(), client.socket().local_addr().unwrap().port()];
    let [local, remote] = ports.map(|port| format!(":{port:04X}"));
    let has_keep_alive = |row: &str| {
        let columns: Vec<_> = row.split_whitespace().collect();
        columns[1].ends_with(&local) && columns[2].ends_with(&remote) && columns[5].starts_with("02:")
    };
    // Until CONNECTED is acknowledged, the retransmission timer shows in its place.
    stomp_spec_tests::poll("the keep-alive timer", || {
        std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(has_keep_alive).then_some(())
    });
}
