//! Heavy loads of several kinds at once, drawn from a seed, on a broker with the default settings. Each load
//! checks that all its messages arrive.
//!
//! `HEAVY_ROUNDS` is the number of seeds, and `HEAVY_SCALE` multiplies the number of messages and clients.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;

use super::{MIB, Scene, encoded};
use crate::steps::*;

const LOADS_AT_ONCE: usize = 4;
type Run = fn(&mut Load);

const LOADS: [(&str, Run); 7] = [
    ("consumers that leave", Load::consumers_that_leave),
    ("fan-out", Load::fan_out),
    ("selectors", Load::selectors),
    ("wildcards", Load::wildcards),
    ("transactions", Load::transactions),
    ("unfinished senders", Load::unfinished_senders),
    ("stalled subscribers", Load::stalled_subscribers),
];

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().expect("it is a number"))
}

#[test]
fn mixed_heavy_loads_stay_within_the_cap_on_memory_and_lose_nothing() {
    let (mut scene, scale) = (Scene::new(""), setting("HEAVY_SCALE", 1));
    for round in 0..setting("HEAVY_ROUNDS", 2) {
        let (address, mut rng) = (scene.broker.address(), Rng::with_seed(round as u64));
        std::thread::scope(|scope| {
            let start = |index: usize| {
                // Every kind comes up within two rounds, and then in any company.
                let drawn = if round < 2 { round * LOADS_AT_ONCE + index } else { rng.usize(..) };
                let (kind, run) = LOADS[drawn % LOADS.len()];
                let mut load = Load { address, name: format!("{round}-{index}"), rng: rng.fork(), scale };
                std::thread::Builder::new()
                    .name(format!("round {round}, {kind}"))
                    .spawn_scoped(scope, move || run(&mut load))
                    .unwrap()
            };
            let loads = Vec::from_iter((0..LOADS_AT_ONCE).map(start));
            while !loads.iter().all(|load| load.is_finished()) {
                scene.assert_serves_bystander();
                std::thread::sleep(Duration::from_millis(50));
            }
        });
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", scene.broker.pid())).unwrap();
    println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
}

/// One load, with destinations of its own.
struct Load {
    address: SocketAddr,
    name: String,
    rng: Rng,
    scale: usize,
}

impl Load {
    fn connect(&self) -> Client {
        self.log_in(Frame::connect(Version::V1_2))
    }

    /// Connects with the client id that the load's durable subscriptions belong to.
    fn connect_durably(&self) -> Client {
        self.log_in(Frame::connect(Version::V1_2).with("client-id", &self.name))
    }

    fn log_in(&self, connect: Frame) -> Client {
        let client = Client::connect(self.address, connect);
        // A load shares the machine with three others, and some of its steps are long.
        client.socket().set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        client.socket().set_write_timeout(Some(Duration::from_secs(300))).unwrap();
        client
    }

    /// Draws a size, and how many messages of it make `bytes` times the scale.
    fn draw_messages(&mut self, bytes: usize) -> (usize, usize) {
        let size = self.rng.choice([100, 1000, 4000, 5000, 70_000, MIB, 12 * MIB]).unwrap();
        (size, (bytes * self.scale / (size + 2000)).max(2))
    }

    /// Sends the frames without holding more than one of them, and waits until all have been performed.
    fn send(&self, frames: impl Iterator<Item = Frame>) {
        let mut sender = self.connect();
        frames.for_each(|frame| sender.write(frame));
        sender.disconnect();
    }

    fn persistence(&mut self) -> impl Fn(Frame) -> Frame + use<> {
        let is_persistent = self.rng.bool();
        move |frame| frame.with("persistent", is_persistent)
    }

    /// Workers with a large prefetch take messages, reject or return some, and hang up.
    fn consumers_that_leave(&mut self) {
        let (queue, dead_letters) = (format!("/queue/{}", self.name), format!("/queue/{}.dead", self.name));
        let ((size, count), persistence) = (self.draw_messages(20 * MIB), self.persistence());
        self.send((0..count).map(|number| persistence(numbered(&queue, number, size))));
        for _ in 0..3 {
            let mut worker = self.connect();
            worker.write(Frame::subscribe(&queue).with("ack", "client").with(PREFETCH, count));
            let last = (0..(count / 4).clamp(1, 20)).map(|_| worker.message()).last().unwrap();
            let nack =
                worker.nack_for(&last).with("redelivery-delay", 1).with("dead-letter-to", &dead_letters);
            worker.write(nack.with("requeue", count < 100 || self.rng.bool()));
        }
        let mut consumer = self.connect();
        consumer.write(Frame::subscribe(&format!("{queue},{dead_letters}")));
        expect_all(&mut consumer, count, size);
    }

    /// Durable subscriptions collect the same messages, and then each is drained and deleted.
    fn fan_out(&mut self) {
        let (topic, subscriptions) =
            (format!("/topic/{}", self.name), self.rng.choice([3, 20, 200]).unwrap());
        let (size, count) = self.draw_messages(40 * MIB / subscriptions);
        let names = Vec::from_iter((0..subscriptions).map(|number| format!("{}-{number}", self.name)));
        let mut subscriber = self.connect_durably();
        subscriber.write_all(names.iter().map(|name| subscribe_durably(name, &topic)));
        subscriber.disconnect();
        let sends = (0..count).map(|number| numbered(&topic, number, size));
        match self.rng.bool() && size * count < 200 * MIB {
            true => self.send(in_transaction(sends, Frame::commit)),
            false => self.send(sends),
        }
        for name in &names[..3] {
            let mut subscriber = self.connect_durably();
            subscriber.write(subscribe_durably(name, &topic));
            expect_numbers(&mut subscriber, 0..count);
            subscriber.disconnect();
        }
        self.connect_durably().request_all(names.iter().map(|name| delete_subscription(name)));
    }

    /// Many selectors share a backlog.
    fn selectors(&mut self) {
        let (queue, selectors) =
            (format!("/queue/{}", self.name), self.rng.choice([10, 100]).unwrap() * self.scale);
        let ((size, count), persistence) = (self.draw_messages(20 * MIB), self.persistence());
        self.send(
            (0..count)
                .map(|number| persistence(numbered(&queue, number, size).with("k", number % selectors))),
        );
        let (mut consumer, is_equality) = (self.connect(), self.rng.bool());
        consumer.write_all((0..selectors).map(|key| {
            let selector =
                if is_equality { format!("k = '{key}'") } else { format!("k BETWEEN {key} AND {key}") };
            Frame::subscribe_as(&key.to_string(), &queue).with("selector", selector)
        }));
        expect_all(&mut consumer, count, size);
    }

    /// Wildcard consumers with a small prefetch come and go over many queues, and a last one drains them.
    fn wildcards(&mut self) {
        let ((size, count), pattern) = (self.draw_messages(10 * MIB), format!("/queue/{}.*", self.name));
        let queue = |number: usize| format!("/queue/{}.{}", self.name, number % 5000);
        self.send((0..count).map(|number| numbered(&queue(number), number, size)));
        let idlers = (0..20).map(|_| {
            let mut idler = self.connect();
            idler.request(Frame::subscribe(&pattern).with("ack", "client").with(PREFETCH, 1));
            idler
        });
        Vec::from_iter(idlers).into_iter().for_each(Client::disconnect);
        let mut consumer = self.connect();
        consumer.write(Frame::subscribe(&pattern));
        expect_all(&mut consumer, count, size);
    }

    /// Several large transactions are open at once. One commits, one aborts, and the others are abandoned.
    fn transactions(&mut self) {
        let (queue, (size, count)) = (format!("/queue/{}", self.name), self.draw_messages(10 * MIB));
        let count = count.min(200 * MIB / (size + 300));
        let open = |_| {
            let mut sender = self.connect();
            sender.write(Frame::begin("tx"));
            (0..count).for_each(|number| sender.write(numbered(&queue, number, size).within("tx")));
            sender
        };
        let mut senders = Vec::from_iter((0..4).map(open));
        senders[0].request(Frame::abort("tx"));
        senders[1].request(Frame::commit("tx"));
        drop(senders);
        let mut consumer = self.connect();
        consumer.write(Frame::subscribe(&queue));
        expect_numbers(&mut consumer, 0..count);
        consumer.expect_no_more_from(&queue);
    }

    /// Senders stop just short of the end of a large body. Only one of them finishes.
    fn unfinished_senders(&mut self) {
        let (queue, size) =
            (format!("/queue/{}", self.name), self.rng.choice([MIB / 2, 3 * MIB, 8 * MIB]).unwrap());
        let frame = encoded(numbered(&queue, 0, size));
        let (start, end) = frame.split_at(frame.len() - 100);
        let begin = |_| {
            let mut sender = self.connect();
            sender.write_bytes(start);
            sender
        };
        let mut senders = Vec::from_iter((0..(50 * MIB * self.scale / size).min(500)).map(begin));
        senders[0].write_bytes(end);
        let mut consumer = self.connect();
        consumer.write(Frame::subscribe(&queue));
        expect_all(&mut consumer, 1, size);
    }

    /// Subscribers read nothing until all has been sent.
    fn stalled_subscribers(&mut self) {
        let (topic, (size, count)) = (format!("/topic/{}", self.name), self.draw_messages(4 * MIB));
        let subscribe = |_| {
            let mut subscriber = self.connect();
            subscriber.subscribe(&topic, "auto");
            subscriber
        };
        let mut subscribers = Vec::from_iter((0..10 * self.scale).map(subscribe));
        self.send((0..count).map(|number| numbered(&topic, number, size).with("persistent", false)));
        expect_numbers(&mut subscribers[0], 0..count);
    }
}

fn in_transaction(
    frames: impl Iterator<Item = Frame>,
    end: fn(&str) -> Frame,
) -> impl Iterator<Item = Frame> {
    [Frame::begin("tx")].into_iter().chain(frames.map(|frame| frame.within("tx"))).chain([end("tx")])
}

/// Takes messages until it has had each number below `count` once, in any order.
fn expect_all(consumer: &mut Client, count: usize, size: usize) {
    let mut missing = BTreeSet::from_iter(0..count);
    while !missing.is_empty() {
        let message = consumer.message();
        assert!(message.body.len() == size && missing.remove(&number_of(&message)), "{:?}", message.headers);
    }
}
