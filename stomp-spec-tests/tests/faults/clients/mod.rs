//! Clients that misbehave. The broker has a hard cap on its memory, past which it would abort, and
//! a bystander must be served throughout.

mod descriptors;
mod excess;
mod heavy;
mod names;
mod slow;
mod stalled;
mod storms;

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::time::Duration;

use stomp_spec_tests::{PATIENCE, poll};

use crate::http::Http;
use crate::steps::*;

const MIB: usize = 1 << 20;

/// All that the broker may map for writing, whether or not it touches it.
const MEMORY_CAP: usize = 384 * MIB;

const BYSTANDERS_QUEUE: &str = "/queue/bystander";

struct Scene {
    broker: Broker,
    http: Http,
    bystander: Client,
}

impl Scene {
    fn new(config: &str) -> Self {
        Self::of(capped().config(config))
    }

    fn of(launch: Launch) -> Self {
        let broker = launch.start();
        let bystander = broker.subscriber(BYSTANDERS_QUEUE, "client-individual");
        Self { http: Http::of(&broker), broker, bystander }
    }

    /// The bystander sends, receives and acknowledges a persistent message.
    #[track_caller]
    fn assert_serves_bystander(&mut self) {
        self.bystander.expect_no_more_from(BYSTANDERS_QUEUE);
    }

    /// So does a newcomer.
    #[track_caller]
    fn assert_serves_others(&mut self) {
        self.assert_serves_bystander();
        self.broker.worker("/queue/newcomer", &[]).expect_no_more_from("/queue/newcomer");
    }

    /// As soon as the broker has seen that a crowd has left.
    #[track_caller]
    fn assert_serves_others_soon(&mut self) {
        let mut newcomer = poll("a free seat", || {
            let mut client = self.broker.open();
            client.write(Frame::connect(Version::V1_2));
            client.frame_unless_closed().is_some_and(|reply| reply.command == "CONNECTED").then_some(client)
        });
        newcomer.send_all(BYSTANDERS_QUEUE, &["hello"]);
        self.bystander.expect(["hello"]);
    }
}

fn capped() -> Launch {
    // Otherwise the allocator's reserves would count, and a stack for each core.
    let launch = limited(&format!("-d {}", MEMORY_CAP >> 10));
    launch.env("MIMALLOC_ARENA_EAGER_COMMIT", "0").env("TOKIO_WORKER_THREADS", "2")
}

fn limited(ulimit_options: &str) -> Launch {
    Launch::on_free_port().under(&["sh", "-c", &format!("ulimit {ulimit_options} && exec \"$@\""), "sh"])
}

/// Writes one piece after another and reads nothing, until the broker takes no more.
#[track_caller]
fn flood(mut socket: &TcpStream, mut piece: impl FnMut(usize) -> Vec<u8>) {
    socket.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let (mut number, mut written) = (0, 0);
    let error = loop {
        let piece = piece(number);
        if let Err(error) = socket.write_all(&piece) {
            break error.kind();
        }
        (number, written) = (number + 1, written + piece.len());
        assert!(written < 2 * MEMORY_CAP, "the broker never stopped reading");
    };
    assert!(matches!(error, ErrorKind::WouldBlock), "the broker hung up: {error}");
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
}

/// Writes one piece after another until the broker refuses, which it must do by the name of `limit`.
#[track_caller]
fn assert_stopped_by(limit: &str, mut client: Client, mut piece: impl FnMut(usize) -> Vec<u8> + Send) {
    let mut socket = client.socket().try_clone().unwrap();
    let writer = move || (0..).try_for_each(|number| socket.write_all(&piece(number)));
    std::thread::scope(|scope| {
        scope.spawn(writer);
        let error = std::iter::from_fn(|| client.frame_unless_closed()).find(|it| it.command == "ERROR");
        _ = client.socket().shutdown(std::net::Shutdown::Both);
        assert_explains(&error.expect("closed with no ERROR"), &[limit]);
    });
}

fn encoded(frame: Frame) -> Vec<u8> {
    frame.encode(Version::V1_2)
}
