//! Steps that tests of several features share. Most work on any broker.

use serde_json::Value;
pub use stomp_spec_tests::{Broker, Client, Frame, Launch, Version};

pub use crate::server::{Server, new_queue};
pub use crate::support::*;

pub const LITTLE_MEMORY: &str = "limits.queue_memory = '128KiB'";

pub const SUBSCRIPTION_NAME: &str = "activemq.subscriptionName";
pub const PREFETCH: &str = "activemq.prefetchSize";
pub const GROUP: &str = "JMSXGroupID";
pub const DUPLICATE_ID: &str = "_AMQ_DUPL_ID";
pub const LAST_VALUE: &str = "_AMQ_LVQ_NAME";

/// The client id, name and subscription id of [`Endpoint::durable`].
pub const ARCHIVE: &str = "archive";

/// A broker that takes connections, be it ours or another.
pub trait Endpoint {
    #[track_caller]
    fn connect_with(&self, headers: Headers) -> Client;

    #[track_caller]
    fn client(&self) -> Client {
        self.connect_with(&[])
    }

    #[track_caller]
    fn client_named(&self, client_id: &str) -> Client {
        self.connect_with(&[("client-id", client_id)])
    }

    /// A new connection with one `auto` subscription.
    #[track_caller]
    fn listener(&self, destination: &str, headers: Headers) -> Client {
        let mut client = self.client();
        client.request(Frame::subscribe(destination).with_all(headers));
        client
    }

    /// A new connection with one `client-individual` subscription.
    #[track_caller]
    fn worker(&self, destination: &str, headers: Headers) -> Client {
        self.listener(destination, &[headers, &[("ack", "client-individual")]].concat())
    }

    /// A new connection that creates or resumes the durable subscription [`ARCHIVE`].
    #[track_caller]
    fn durable(&self, client_id: &str, topic: &str, headers: Headers) -> Client {
        let mut client = self.client_named(client_id);
        client.request(subscribe_durably(ARCHIVE, topic).with_all(headers));
        client
    }

    /// Sends frames on a connection of their own, and returns the RECEIPT of the last.
    #[track_caller]
    fn publish(&self, frames: impl IntoIterator<Item = Frame>) -> Frame {
        self.client().request_all(frames)
    }

    #[track_caller]
    fn publish_texts(&self, destination: &str, texts: &[&str]) {
        self.client().send_all(destination, texts);
    }

    /// Takes what waits in a queue, which must be exactly these messages. The marker behind them is
    /// sent late and at the lowest priority, so that it neither overfills the queue nor overtakes.
    #[track_caller]
    fn expect_queued<const N: usize>(&self, queue: &str, texts: [&str; N]) -> [Frame; N] {
        let mut client = self.listener(queue, &[]);
        let messages = client.expect(texts);
        client.request(Frame::send(queue, "end of queue").with("priority", 0));
        client.expect(["end of queue"]);
        client.disconnect();
        messages
    }

    /// Like [`expect_queued`](Self::expect_queued), for numbered messages.
    #[track_caller]
    fn expect_queued_numbers(&self, queue: &str, numbers: impl IntoIterator<Item = usize>) {
        let mut client = self.listener(queue, &[]);
        expect_numbers(&mut client, numbers);
        client.request(Frame::send(queue, "end of queue").with("priority", 0));
        client.expect(["end of queue"]);
        client.disconnect();
    }
}

impl Endpoint for Broker {
    fn connect_with(&self, headers: Headers) -> Client {
        Client::connect(self.address(), Frame::connect(Version::V1_2).with_all(headers))
    }
}

impl Endpoint for Server {
    fn connect_with(&self, headers: Headers) -> Client {
        self.handshake(Frame::connect(Version::V1_2).with_all(headers)).0
    }
}

/// A name with no prefix that no other test has used, in this run or another.
pub fn new_name() -> String {
    new_queue().replace("/queue/", "")
}

pub fn new_topic() -> String {
    format!("/topic/{}", new_name())
}

/// A broker that pages early, with one policy for every destination that matches `pattern`.
#[track_caller]
pub fn broker_with_policy(pattern: &str, keys: &str) -> Broker {
    Broker::with_config(&format!("{LITTLE_MEMORY}\n[[policy]]\nmatch = '{pattern}'\n{keys}"))
}

pub fn subscribe_durably(name: &str, topic: &str) -> Frame {
    Frame::subscribe_as(name, topic).with(SUBSCRIPTION_NAME, name)
}

pub fn delete_subscription(name: &str) -> Frame {
    Frame::unsubscribe(name).with(SUBSCRIPTION_NAME, name)
}

/// BEGIN, `frames` within that transaction, and the frame that `end` makes: a COMMIT or an ABORT.
pub fn transaction(frames: impl IntoIterator<Item = Frame>, end: fn(&str) -> Frame) -> Vec<Frame> {
    let frames = frames.into_iter().map(|frame| frame.within("tx"));
    [Frame::begin("tx")].into_iter().chain(frames).chain([end("tx")]).collect()
}

/// NACKs a message so that its retry is due in `delay` milliseconds.
#[track_caller]
pub fn retry_in(client: &mut Client, message: &Frame, delay: u64) {
    client.request(client.nack_for(message).with("redelivery-delay", delay));
}

/// NACKs a message so that it is dead-lettered at once.
#[track_caller]
pub fn reject(client: &mut Client, message: &Frame) {
    client.request(client.nack_for(message).with("requeue", false));
}

/// The next messages, which must have these bodies in any order. They are returned sorted by body.
#[track_caller]
pub fn expect_in_any_order(client: &mut Client, expected: &[&str]) -> Vec<Frame> {
    let mut messages: Vec<_> = expected.iter().map(|_| client.message()).collect();
    messages.sort_by(|left, right| left.body.cmp(&right.body));
    let mut expected = expected.to_vec();
    expected.sort_unstable();
    assert_eq!(texts(&messages), expected);
    messages
}

/// Waits until every job and retry that is due within `wait` milliseconds has had its turn.
#[track_caller]
pub fn let_timers_run(broker: &Broker, wait: u64) {
    expect_nothing_for(&mut broker.listener("/queue/timer", &[]), wait, "/queue/timer");
}

/// Streams `sends`, and crashes the broker once it has confirmed the first `confirmed` of them.
#[track_caller]
pub fn crash_amid(broker: &mut Broker, confirmed: usize, sends: impl IntoIterator<Item = Frame>) {
    let mut sender = broker.connect();
    let mut sends = sends.into_iter();
    sender.request_all(sends.by_ref().take(confirmed));
    sender.write_all(sends);
    broker.crash_and_restart();
}

#[track_caller]
pub fn drain_numbers(broker: &Broker, queue: &str) -> Vec<usize> {
    drain(broker, queue).iter().map(number_of).collect()
}

#[track_caller]
pub fn json(message: &Frame) -> Value {
    serde_json::from_slice(&message.body).unwrap_or_else(|_| panic!("not JSON: {message:?}"))
}
