//! A running broker that a test can connect to, stop, crash and start again.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use rustix::process::Signal;
use serde_json::Value;

use crate::process::Process;
use crate::{Client, Frame, Launch, Version};

/// A stompede process with a data directory of its own. Dropping it removes both.
pub struct Broker {
    // Declared before `launch`, so that the process is gone before its directory is.
    process: Process,
    launch: Launch,
    address: SocketAddr,
}

impl Broker {
    /// Starts a broker with default settings on a free loopback port.
    #[track_caller]
    pub fn start() -> Self {
        Launch::on_free_port().start()
    }

    /// Like [`start`](Self::start), with `text` as the configuration file.
    #[track_caller]
    pub fn with_config(text: &str) -> Self {
        Launch::on_free_port().config(text).start()
    }

    #[track_caller]
    pub(crate) fn launch(launch: Launch) -> Self {
        let (process, address) = listening(&launch);
        Self { process, launch, address }
    }

    /// Where clients connect. A restart changes the port.
    pub fn address(&self) -> SocketAddr {
        if self.address.ip().is_unspecified() {
            (Ipv4Addr::LOCALHOST, self.port()).into()
        } else {
            self.address
        }
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Where it listens for `protocol`, as its log calls it: `HTTP`, `HTTPS` or `STOMP over TLS`.
    #[track_caller]
    pub fn address_of(&self, protocol: &str) -> SocketAddr {
        let message = format!("listening for {protocol}");
        let announced = || self.events().into_iter().find(|event| event["message"] == *message);
        crate::poll(&message, announced)["address"].as_str().unwrap().parse().unwrap()
    }

    /// Sends SIGHUP, and returns the event that says what came of it.
    #[track_caller]
    pub fn reload(&mut self) -> Value {
        let outcomes = |broker: &Self| {
            let is_outcome =
                |event: &Value| event["message"].as_str().is_some_and(|text| text.ends_with(" settings"));
            broker.events().into_iter().filter(is_outcome).collect::<Vec<_>>()
        };
        let before = outcomes(self).len();
        self.process.signal(Signal::HUP);
        crate::poll("the broker to reload", || outcomes(self).into_iter().nth(before))
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn working_dir(&self) -> &Path {
        self.launch.directory()
    }

    /// See [`Launch::data_dir`].
    pub fn data_dir(&self) -> PathBuf {
        self.launch.data_dir().to_owned()
    }

    /// A socket on which nothing has been sent.
    pub fn open(&self) -> Client {
        Client::open(self.address())
    }

    /// A STOMP 1.2 connection with no login.
    #[track_caller]
    pub fn connect(&self) -> Client {
        self.connect_as(Version::V1_2)
    }

    #[track_caller]
    pub fn connect_as(&self, version: Version) -> Client {
        Client::connect(self.address(), Frame::connect(version))
    }

    /// A new connection with one subscription, whose id is its destination.
    #[track_caller]
    pub fn subscriber(&self, destination: &str, ack_mode: &str) -> Client {
        let mut client = self.connect();
        client.subscribe(destination, ack_mode);
        client
    }

    /// What the current run has logged.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// The log of a broker that logs JSON, an object for each line.
    pub fn events(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        self.log().lines().map(parse).collect()
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process.stop_with(Signal::KILL);
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process.stop_with(Signal::TERM)
    }

    /// Sends SIGINT, as Ctrl-C does, and waits for the exit.
    #[track_caller]
    pub fn interrupt(&mut self) -> ExitStatus {
        self.process.stop_with(Signal::INT)
    }

    /// Waits for a broker that stops by itself.
    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        self.process.await_exit()
    }

    /// Starts a stopped broker again, with the same settings and data.
    #[track_caller]
    pub fn start_again(&mut self) {
        (self.process, self.address) = listening(&self.launch);
    }

    #[track_caller]
    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.start_again();
    }

    #[track_caller]
    pub fn stop_and_restart(&mut self) {
        assert!(self.terminate().success(), "the broker did not stop cleanly");
        self.start_again();
    }
}

#[track_caller]
fn listening(launch: &Launch) -> (Process, SocketAddr) {
    let mut process = launch.spawn();
    let address = process.await_address().expect("the broker did not start");
    (process, address)
}
