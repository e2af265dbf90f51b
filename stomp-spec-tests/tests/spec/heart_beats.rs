//! Heart-beats, which 1.1 introduced.

use std::thread::sleep;
use std::time::{Duration, Instant};

use stomp_spec_tests::{Client, Frame, Version};

use crate::server::{Server, as_guest};

/// Connects with a `heart-beat` header, and returns the two numbers of the server's.
#[track_caller]
fn negotiate(server: &Server, version: Version, heart_beat: &str) -> (Client, [u64; 2]) {
    let (client, connected) = server.handshake(Frame::connect(version).with("heart-beat", heart_beat));
    let (sends, wants) = connected["heart-beat"].split_once(',').expect("two numbers");
    (client, [sends, wants].map(|number| number.parse().expect("a number of milliseconds")))
}

/// Waits for some beats, which must be line ends, and returns the agreed time between two.
#[track_caller]
fn await_beats(server: &Server, version: Version, count: usize) -> Duration {
    let (mut client, [sends, _]) = negotiate(server, version, "0,400");
    assert_ne!(sends, 0, "the server offers no heart-beats");
    // The first line end may be the one that follows CONNECTED.
    for _ in 0..=count {
        assert_eq!(client.byte(), Some(b'\n'));
    }
    Duration::from_millis(sends.max(400))
}

#[test]
fn an_idle_server_sends_a_line_end_in_each_interval() {
    let (server, margin) = (Server::start(), Duration::from_secs(3));
    for version in Version::SINCE_1_1 {
        let start = Instant::now();
        let interval = await_beats(&server, version, 4);
        assert!(start.elapsed() < 4 * interval + margin, "four beats took {:?}", start.elapsed());
    }
}

#[test]
fn no_heart_beat_header_means_no_beats_either_way() {
    let server = Server::start();
    let clients = [server.connect(Version::V1_2), negotiate(&server, Version::V1_2, "0,0").0];
    await_beats(&server, Version::V1_2, 4);
    for mut client in clients {
        client.write(Frame::begin("t").with("receipt", "alive"));
        let next_bytes = [client.byte(), client.byte()];
        assert!(next_bytes.contains(&Some(b'R')), "expected a RECEIPT, got {next_bytes:?}");
    }
}

#[test]
fn any_data_from_the_client_is_a_sign_of_life() {
    let server = Server::start();
    let (mut beating, _) = negotiate(&server, Version::V1_1, "1000,0");
    let (mut working, _) = negotiate(&server, Version::V1_2, "1000,0");
    for transaction in 0..35 {
        beating.write_bytes("\n");
        working.write(Frame::begin(&transaction.to_string()));
        sleep(Duration::from_millis(100));
    }
    beating.disconnect();
    working.disconnect();
}

#[test]
fn a_heart_beat_header_must_be_two_numbers() {
    let server = Server::start();
    for value in ["1000", "1000,1000,1000", "often,never", "-1,0"] {
        let mut client = server.open();
        client.write(as_guest(Frame::connect(Version::V1_2).with("heart-beat", value)));
        assert_eq!(client.frame().command, "ERROR", "heart-beat:{value}");
    }
}
