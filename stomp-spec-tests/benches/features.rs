//! What the messaging features cost. Each figure stands beside the same work without the feature.
//!
//! `cargo bench -p stomp-spec-tests`, on Linux, with nothing else running.

use std::io::{Read, Write};
use std::thread;
use std::time::Instant;

use stomp_spec_tests::{Broker, Client, Frame, Version};

const MILLION: usize = 1_000_000;
const QUEUE: &str = "/queue/work";

fn main() {
    wildcards();
    [QUEUE, "/topic/work"].into_iter().for_each(selectors);
    for header in ["unrelated", "JMSXGroupID", "_AMQ_DUPL_ID"] {
        distinct_values(header);
    }
    deep_match();
}

fn wildcards() {
    let brokers = [0, 10_000].map(|count| {
        let broker = Broker::start();
        let mut idle = broker.connect();
        let patterns = (0..count)
            .map(|n| [format!("/topic/prices.*.{n}"), format!("/topic/prices.{n}.>")][n % 2].clone());
        idle.request_all(patterns.map(|pattern| Frame::subscribe(&pattern)).chain([Frame::begin("ready")]));
        (broker, idle)
    });
    let send = Frame::send("/topic/prices.tea.green", "x".repeat(100)).with("persistent", false);
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..7 {
        for ((broker, _), rates) in brokers.iter().zip(&mut rates) {
            let subscriber = broker.subscriber("/topic/prices.tea.green", "auto");
            rates.push(pump(broker, subscriber, std::iter::repeat_n(send.encode(Version::V1_2), MILLION)));
        }
    }
    let [plain, crowded] = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[rates.len() / 2]
    });
    println!(
        "topic: {plain:.0} msg/s; beside 10,000 wildcards that do not match: {crowded:.0} ({:.0}%)",
        100.0 * crowded / plain
    );
}

/// Messages that each match one of many selectors.
fn selectors(destination: &str) {
    let [few, many] = [10, 10_000].map(|count| {
        let broker = Broker::start();
        let mut subscriber = broker.connect();
        let subscribe = |n| {
            Frame::new("SUBSCRIBE")
                .with("id", n)
                .with("destination", destination)
                .with("selector", format!("k = '{n}'"))
        };
        subscriber.request_all((0..count).map(subscribe).chain([Frame::begin("ready")]));
        let send =
            |n| Frame::send(destination, "x".repeat(100)).with("persistent", false).with("k", n % count);
        pump(&broker, subscriber, (0..MILLION).map(|n| send(n).encode(Version::V1_2)))
    });
    println!(
        "{destination} with 10 selectors: {few:.0} msg/s; with 10,000: {many:.0} ({:.0}%)",
        100.0 * many / few
    );
}

/// Stored messages that each have a new value of `header`, consumed as they come.
fn distinct_values(header: &str) {
    let broker = Broker::start();
    print!("new {header} in each message:");
    for round in 1..=4 {
        let send = |n| {
            Frame::send(QUEUE, "x".repeat(100)).with(header, format!("{:016x}", scatter(round * MILLION + n)))
        };
        let frames = (0..MILLION / 2).map(|n| send(n).encode(Version::V1_2));
        let rate = pump(&broker, broker.subscriber(QUEUE, "auto"), frames);
        print!(" {} MiB at {} ({rate:.0} msg/s);", resident_mib(&broker), round * MILLION / 2);
    }
    println!();
}

/// Real ids are seldom in order.
fn scatter(number: usize) -> u64 {
    (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn deep_match() {
    let broker = Broker::start();
    let mut sender = broker.connect();
    for _ in 0..100 {
        sender.request_all(vec![Frame::send(QUEUE, "x".repeat(1024)).with("colour", "blue"); MILLION / 100]);
    }
    sender.request(Frame::send(QUEUE, "found").with("colour", "red"));
    let (before, start) = (resident_mib(&broker), Instant::now());
    let mut client = broker.connect();
    client.request(Frame::subscribe(QUEUE).with("selector", "colour = 'red'"));
    client.expect(["found"]);
    println!(
        "a match behind a million of 1 KiB: {:.1?}; {before} MiB before, {} after",
        start.elapsed(),
        resident_mib(&broker)
    );
}

/// Sends the frames while the subscriber takes them, and returns the messages a second.
fn pump(broker: &Broker, subscriber: Client, frames: impl ExactSizeIterator<Item = Vec<u8>>) -> f64 {
    let (count, bytes) = (frames.len(), frames.flatten().collect::<Vec<_>>());
    let (sender, start) = (broker.connect(), Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| sender.socket().write_all(&bytes).unwrap());
        let (mut buffer, mut received) = (vec![0; 1 << 16], 0);
        while received < count {
            let length = subscriber.socket().read(&mut buffer).unwrap();
            assert!(length > 0, "the broker closed the connection");
            received += buffer[..length].iter().filter(|&&byte| byte == 0).count();
        }
    });
    let rate = count as f64 / start.elapsed().as_secs_f64();
    subscriber.disconnect();
    rate
}

fn resident_mib(broker: &Broker) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kib.unwrap() >> 10
}
