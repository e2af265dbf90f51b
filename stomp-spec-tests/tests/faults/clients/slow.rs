//! Clients that send a byte at a time. `BYTE_PAUSE` is the time between two, such as `1m`.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use super::{Scene, capped, encoded};
use crate::http::Response;
use crate::socket::{FINAL, TEXT, WebSocket, fragment};
use crate::steps::*;

fn byte_pause() -> Duration {
    humantime::parse_duration(&env::var("BYTE_PAUSE").unwrap_or("1s".into())).unwrap()
}

/// Two pauses long, as the default is for a byte a minute.
fn connect_time() -> String {
    format!("limits.connect_time = {}\n", 2 * byte_pause().as_millis())
}

/// Sends each socket's bytes one by one, and serves the bystander in each pause.
fn drip(scene: &mut Scene, drips: &[(&TcpStream, &[u8])], rounds: usize) {
    for round in 0..rounds {
        scene.assert_serves_bystander();
        thread::sleep(byte_pause());
        // A socket that the broker has closed shows when it is read.
        drips.iter().for_each(|&(mut socket, bytes)| _ = socket.write_all(&bytes[round..=round]));
    }
}

/// Goes on with `filler` for as long as the broker waits, which must not be for ever.
#[track_caller]
fn assert_hangs_up_despite(filler: u8, mut socket: &TcpStream) {
    socket.set_read_timeout(Some(byte_pause())).unwrap();
    let has_ended = |_| match socket.write_all(&[filler]).and_then(|()| socket.read(&mut [0; 1000])) {
        Ok(bytes) => bytes == 0,
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    };
    assert!((0..20).any(has_ended), "each byte buys more time");
}

#[test]
fn before_the_login_a_trickle_buys_no_time() {
    let mut scene = Scene::new(&connect_time());
    let (mut stomp, mut websocket) = (scene.broker.open(), WebSocket::open(&scene.http));
    let http = TcpStream::connect(scene.http.address).unwrap();
    let connect = encoded(Frame::connect(Version::V1_2));
    let message = fragment(FINAL | TEXT, &connect);
    drip(&mut scene, &[(stomp.socket(), &connect), (websocket.stream(), &message), (&http, b"GET")], 3);

    assert_explains(&stomp.frame(), &["limits.connect_time"]);
    assert_explains(&websocket.reply("ERROR"), &["limits.connect_time"]);
    assert_hangs_up_despite(b'T', &http);
    scene.assert_serves_others();
}

#[test]
#[ignore = "needs openssl"]
fn a_trickle_buys_no_time_in_a_tls_handshake() {
    let tls = "tls = { listen = '127.0.0.1:0', http = '127.0.0.1:0', certificate = 'pem', key = 'key' }";
    let launch = capped().config(&(connect_time() + tls));
    let request = "req -x509 -noenc -subj /CN=broker -newkey ed25519 -out pem -keyout key";
    let made = Command::new("openssl").current_dir(launch.directory()).args(request.split(' ')).output();
    assert!(made.unwrap().status.success());
    let mut scene = Scene::of(launch);

    let sockets =
        ["STOMP over TLS", "HTTPS"].map(|it| TcpStream::connect(scene.broker.address_of(it)).unwrap());
    // The head of a handshake record of 512 bytes.
    sockets.iter().for_each(|mut socket| socket.write_all(&[22, 3, 1, 2, 0]).unwrap());
    drip(&mut scene, &sockets.each_ref().map(|socket| (socket, &[1][..])), 1);
    sockets.iter().for_each(|socket| assert_hangs_up_despite(0, socket));
    scene.assert_serves_others();
}

#[test]
fn after_the_login_a_frame_may_take_as_long_as_it_likes() {
    const SLOW_BYTES: usize = 3;
    let mut scene = Scene::new(&connect_time());
    let send = encoded(Frame::send(QUEUE, "slow").with("receipt", "r"));
    let message = fragment(FINAL | TEXT, &send);
    let (mut stomp, mut websocket) = (scene.broker.connect(), WebSocket::connect(&scene.http, &[]));
    let mut http = scene.http.with("Content-Length", 4).begin("POST", "/api/message/work", b"");

    let wholes = [(stomp.socket(), &send[..]), (websocket.stream(), &message), (http.get_ref(), b"slow")];
    let rests = wholes.map(|(mut socket, whole)| {
        let (start, rest) = whole.split_at(whole.len() - SLOW_BYTES);
        socket.write_all(start).unwrap();
        (socket, rest)
    });
    drip(&mut scene, &rests, SLOW_BYTES);

    stomp.reply("RECEIPT");
    websocket.reply("RECEIPT");
    Response::read(&mut http).expect(200);
    scene.broker.expect_queued(QUEUE, ["slow"; 3]);
}

#[test]
fn an_http_body_that_comes_a_byte_at_a_time_takes_no_buffer_for_each() {
    let mut scene = Scene::new("");
    let body = format!(r#"{{"destination":"{QUEUE}","body":"{}"}}"#, "x".repeat(400));
    let http = scene.http.with("Content-Type", "application/json").with("Content-Length", body.len());
    let paths = ["/api/message/work", "/api/admin/messages"].repeat(100);
    let mut sockets: Vec<_> = paths.iter().map(|path| http.begin("POST", path, b"")).collect();
    for byte in body.bytes() {
        sockets.iter_mut().for_each(|socket| socket.get_mut().write_all(&[byte]).unwrap());
        // Lets the broker catch up, so that it reads most bytes singly.
        scene.http.get("/readyz").expect(200);
    }
    sockets.iter_mut().for_each(|socket| _ = Response::read(socket).expect(200));
    scene.assert_serves_others();
}
