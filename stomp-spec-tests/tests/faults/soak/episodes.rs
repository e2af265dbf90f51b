//! Short uses of a feature. Each checks that it gets back what it sent, and takes all of it.
//!
//! No name is used twice, so that whatever the broker keeps for a name piles up.

use std::ops::Range;

use fastrand::Rng;
use serde_json::json;

use crate::http::Http;
use crate::socket::WebSocket;
use crate::steps::*;

/// So many messages always wait in each actor's backlog, most of them on disk.
const BACKLOG: usize = 300;

pub struct Actor<'a> {
    broker: &'a Broker,
    http: &'a Http,
    random: Rng,
    seed: u64,
    episodes: usize,
    /// It lasts the whole run, so that whatever the broker keeps for a connection piles up too.
    resident: Client,
    backlog: Range<usize>,
}

impl<'a> Actor<'a> {
    const EPISODES: [fn(&mut Self, &str, usize); 16] = [
        Self::turn_the_backlog_over,
        Self::lose_a_consumer,
        Self::transact,
        Self::retry_and_dead_letter,
        Self::schedule,
        Self::fan_out,
        Self::come_back_to_a_subscription,
        Self::group_and_prioritise,
        Self::replace_and_repeat,
        Self::expire,
        Self::ask_and_answer,
        Self::route,
        Self::browse_and_purge,
        Self::use_rest,
        Self::use_a_websocket,
        Self::be_refused,
    ];

    pub fn new(broker: &'a Broker, http: &'a Http, seed: u64) -> Self {
        let (random, resident) = (Rng::with_seed(seed), broker.connect());
        let mut actor = Self { broker, http, random, seed, episodes: 0, resident, backlog: 0..BACKLOG };
        actor.send(&actor.backlog_queue(), 0..BACKLOG, &[]);
        actor
    }

    pub fn play_episode(&mut self) {
        self.episodes += 1;
        let episode = self.random.choice(Self::EPISODES).unwrap();
        let count = self.random.usize(1..=30);
        episode(self, &format!("{}-{}", self.seed, self.episodes), count);
    }

    /// Returns the number of episodes.
    pub fn retire(self) -> usize {
        self.broker.expect_queued_numbers(&self.backlog_queue(), self.backlog);
        self.episodes
    }

    fn backlog_queue(&self) -> String {
        format!("/queue/backlog.{}", self.seed)
    }

    fn messages(&mut self, destination: &str, numbers: Range<usize>, headers: Headers) -> Vec<Frame> {
        let message = |number| {
            let largest = if self.random.u32(..500) == 0 { 500_000 } else { 2000 };
            let send = numbered(destination, number, self.random.usize(..largest)).with_all(headers);
            send.with("persistent", self.random.u8(..4) > 0).with("number", number)
        };
        numbers.map(message).collect()
    }

    fn send(&mut self, destination: &str, numbers: Range<usize>, headers: Headers) {
        let messages = self.messages(destination, numbers, headers);
        self.resident.request_all(messages);
    }

    fn turn_the_backlog_over(&mut self, _: &str, count: usize) {
        let (queue, Range { start, end }) = (self.backlog_queue(), self.backlog.clone());
        self.send(&queue, end..end + count, &[]);
        let limit = count.to_string();
        settle(self.broker.worker(&queue, &[("max-messages", &limit)]), start..start + count);
        self.backlog = start + count..end + count;
    }

    fn lose_a_consumer(&mut self, name: &str, count: usize) {
        let mut lost = self.broker.worker(name, &[]);
        self.send(name, 0..count, &[]);
        expect_numbers(&mut lost, 0..count);
        let successor = self.broker.worker(name, &[]);
        drop(lost);
        settle(successor, 0..count);
    }

    fn transact(&mut self, name: &str, count: usize) {
        for (numbers, end) in [(100..100 + count, Frame::abort as fn(&str) -> _), (0..count, Frame::commit)] {
            let messages = self.messages(name, numbers, &[]);
            self.resident.request_all(transaction(messages, end));
        }
        self.resident.subscribe(name, "client");
        expect_numbers(&mut self.resident, 0..count - 1);
        let last = self.resident.message();
        self.resident.request_all(transaction([self.resident.ack_for(&last)], Frame::commit));
        self.resident.request(Frame::unsubscribe(name));
    }

    fn retry_and_dead_letter(&mut self, name: &str, count: usize) {
        let dead = format!("/queue/dead.{name}");
        let settings = [("redelivery-delay", "5"), ("redelivery-limit", "1"), ("dead-letter-to", &dead)];
        self.send(name, 0..count, &settings);
        let mut failing = self.broker.worker(name, &[]);
        for _ in 0..2 * count {
            let message = failing.message();
            failing.write(failing.nack_for(&message));
        }
        failing.disconnect();
        settle_in_any_order(self.broker.worker(&dead, &[]), 0..count);
    }

    fn schedule(&mut self, name: &str, count: usize) {
        let yearly = Frame::send(name, "yearly").with(CRON, "0 0 1 1 *").with(DELAY, DAY);
        self.resident.request_all([(); 2].map(|()| yearly.clone().with("schedule-id", name)));
        self.send(name, 0..count, &[(DELAY, "10"), (PERIOD, "10"), (REPEAT, "1")]);
        settle_in_any_order(self.broker.worker(name, &[]), (0..count).flat_map(|number| [number; 2]));
        assert_eq!(browse(self.broker, &[(JOB_ID, name)]).len(), 1);
        assert_eq!(self.resident.request(management("REMOVE").with(JOB_ID, name)).number("job-count"), 1);
    }

    fn fan_out(&mut self, name: &str, count: usize) {
        let topic = format!("/topic/news.{name}.today");
        let choosy = self.broker.worker(&topic, &[("selector", "number < 5")]);
        let wide = self.broker.worker(&format!("/topic/news.{name}.>"), &[("consumerMaxRate", "1000")]);
        self.send(&topic, 0..count, &[]);
        settle(choosy, 0..count.min(5));
        settle(wide, 0..count);
    }

    fn come_back_to_a_subscription(&mut self, name: &str, count: usize) {
        let topic = format!("/topic/{name}");
        self.broker.durable(name, &topic, &[]).disconnect();
        self.send(&topic, 0..count, &[]);
        let mut subscriber = self.broker.durable(name, &topic, &[]);
        expect_numbers(&mut subscriber, 0..count);
        subscriber.request(delete_subscription(ARCHIVE));
    }

    fn group_and_prioritise(&mut self, name: &str, count: usize) {
        self.send(name, count..2 * count, &[(GROUP, name), ("priority", "1")]);
        self.send(name, 0..count, &[(GROUP, "urgent"), ("priority", "9")]);
        settle(self.broker.worker(name, &[]), 0..2 * count);
    }

    fn replace_and_repeat(&mut self, name: &str, count: usize) {
        self.send(name, 0..count, &[(LAST_VALUE, name)]);
        self.send(name, count..2 * count, &[(DUPLICATE_ID, name)]);
        self.broker.expect_queued_numbers(name, [count - 1, count]);
    }

    fn expire(&mut self, name: &str, count: usize) {
        let dead = format!("/queue/dead.{name}");
        self.send(name, 0..count, &[("persistent", "true"), ("expiration", "1"), ("dead-letter-to", &dead)]);
        settle_in_any_order(self.broker.worker(&dead, &[]), 0..count);
    }

    fn ask_and_answer(&mut self, name: &str, count: usize) {
        let replies = format!("/temp-queue/{name}");
        self.resident.subscribe(&replies, "auto");
        self.send(name, 0..count, &[("reply-to", &replies)]);
        let mut server = self.broker.listener(name, &[]);
        for _ in 0..count {
            let question = server.message();
            server.write(Frame::send(&question["reply-to"], question.text()));
        }
        server.disconnect();
        expect_numbers(&mut self.resident, 0..count);
        self.resident.request(Frame::unsubscribe(&replies));
    }

    fn route(&mut self, name: &str, count: usize) {
        let tap = self.broker.worker("/topic/tap", &[("selector", &format!("episode = '{name}'"))]);
        let shared = self.broker.worker(&format!("/queue/Consumer.A.VirtualTopic.{name}"), &[]);
        let tapped = format!("/queue/tapped.{name}");
        self.send(&format!("{tapped},/topic/VirtualTopic.{name}"), 0..count, &[("episode", name)]);
        for consumer in [tap, shared, self.broker.worker(&tapped, &[])] {
            settle(consumer, 0..count);
        }
    }

    fn browse_and_purge(&mut self, name: &str, count: usize) {
        self.send(name, 0..count, &[]);
        expect_numbers(&mut self.broker.listener(name, &[("browser", "true")]), 0..count);
        self.http.order("messages/delete", json!({ "queue": name, "all": true })).expect_count(count);
    }

    fn use_rest(&mut self, name: &str, _: usize) {
        let path = format!("/api/message/{name}");
        self.http.post(&path, name).expect(200);
        let leased = self.http.get(&format!("{path}?lease=1m")).expect_text(name);
        self.http.post(&format!("/api/lease/{}/ack", &leased["lease-id"]), "").expect(204);
        self.http.get("/metrics").expect(200);
    }

    fn use_a_websocket(&mut self, name: &str, count: usize) {
        let mut socket = WebSocket::connect(self.http, &[]);
        socket.request(Frame::subscribe(name));
        self.send(name, 0..count, &[]);
        (0..count).for_each(|number| assert_eq!(number_of(&socket.reply("MESSAGE")), number));
        socket.request(Frame::new("DISCONNECT"));
    }

    fn be_refused(&mut self, name: &str, count: usize) {
        let mut client = self.broker.connect();
        client.write(Frame::begin("open"));
        client.write_all(self.messages(name, 0..count, &[("transaction", "open")]));
        assert_refused(client, Frame::send(name, "").with(DELAY, "soon"), &[DELAY]);
    }
}

/// Acknowledges these messages, which must come in this order, and leaves.
#[track_caller]
fn settle(consumer: Client, numbers: Range<usize>) {
    assert_eq!(take(consumer, numbers.len()), Vec::from_iter(numbers));
}

#[track_caller]
fn settle_in_any_order(consumer: Client, sorted: impl Iterator<Item = usize>) {
    let expected: Vec<_> = sorted.collect();
    let mut taken = take(consumer, expected.len());
    taken.sort_unstable();
    assert_eq!(taken, expected);
}

#[track_caller]
fn take(mut consumer: Client, count: usize) -> Vec<usize> {
    let messages: Vec<_> = (0..count).map(|_| consumer.message()).collect();
    consumer.write_all(messages.iter().map(|message| consumer.ack_for(message)).collect::<Vec<_>>());
    consumer.disconnect();
    messages.iter().map(number_of).collect()
}
