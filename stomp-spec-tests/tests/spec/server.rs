//! The broker under test, which may be shared with other tests and earlier runs.

use std::env;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::UNIX_EPOCH;

use stomp_spec_tests::{Broker, Client, Frame, Version};

pub enum Server {
    Own(Broker),
    Other(SocketAddr),
}

impl Server {
    pub fn start() -> Self {
        match env::var("STOMP_BROKER") {
            Ok(address) => {
                Self::Other(address.to_socket_addrs().expect("STOMP_BROKER is not host:port").next().unwrap())
            }
            Err(_) => Self::Own(Broker::start()),
        }
    }

    pub fn open(&self) -> Client {
        match self {
            Self::Own(broker) => broker.open(),
            Self::Other(address) => Client::open(*address),
        }
    }

    /// Sends `connect` with a login, and returns the client and its CONNECTED.
    #[track_caller]
    pub fn handshake(&self, connect: Frame) -> (Client, Frame) {
        let mut client = self.open();
        let connected = client.handshake(as_guest(connect));
        (client, connected)
    }

    #[track_caller]
    pub fn connect(&self, version: Version) -> Client {
        self.handshake(Frame::connect(version)).0
    }

    #[track_caller]
    pub fn subscriber(&self, version: Version, queue: &str, ack_mode: &str) -> Client {
        let mut client = self.connect(version);
        client.subscribe(queue, ack_mode);
        client
    }

    /// Takes what waits in `queue`, which must be exactly these messages.
    #[track_caller]
    pub fn expect_waiting<const N: usize>(&self, queue: &str, texts: [&str; N]) {
        let mut client = self.subscriber(Version::V1_2, queue, "auto");
        client.expect(texts);
        client.expect_no_more_from(queue);
    }
}

pub fn as_guest(connect: Frame) -> Frame {
    connect.with_login("guest", "guest")
}

/// A queue that no other test has used, in this run or another.
pub fn new_queue() -> String {
    static QUEUES: AtomicU32 = AtomicU32::new(0);
    let number = QUEUES.fetch_add(1, Ordering::Relaxed);
    format!("/queue/spec-{}-{number}", UNIX_EPOCH.elapsed().unwrap().as_nanos())
}

/// Runs `test` once in each version, with a client that subscribes to a new queue.
pub fn with_subscriber(versions: &[Version], ack_mode: &str, test: impl Fn(&Server, Client, &str)) {
    let server = Server::start();
    for &version in versions {
        println!("in STOMP {version}");
        let queue = new_queue();
        test(&server, server.subscriber(version, &queue, ack_mode), &queue);
    }
}
