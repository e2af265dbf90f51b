//! A receipt is a promise: what it confirms survives `kill -9` at any moment.

use std::collections::HashSet;
use std::io::Write;
use std::thread;

use stomp_spec_tests::{Broker, Client, Frame, Version};

use crate::support::*;

/// Streams the frames of step 0, 1, 2 and so on without waiting, asking for a receipt after each
/// step. Crashes the broker in mid-stream, and returns how many steps had their receipt.
fn crash_under_load(
    broker: &mut Broker,
    mut client: Client,
    steps: impl Iterator<Item = Vec<Frame>> + Send,
    receipts_before_crash: usize,
) -> usize {
    let mut socket = client.socket().try_clone().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || {
            for mut step in steps {
                let last = step.pop().unwrap().with("receipt", "step");
                let bytes: Vec<_> =
                    step.iter().chain([&last]).flat_map(|frame| frame.encode(Version::V1_2)).collect();
                if socket.write_all(&bytes).is_err() {
                    return;
                }
            }
        });
        for _ in 0..receipts_before_crash {
            client.reply("RECEIPT");
        }
        broker.crash_and_restart();
        let late_frames = std::iter::from_fn(|| client.frame_unless_closed());
        receipts_before_crash + late_frames.filter(|frame| frame.command == "RECEIPT").count()
    })
}

fn drain_numbers(broker: &Broker, queue: &str) -> Vec<usize> {
    drain(broker, queue).iter().map(number_of).collect()
}

/// Takes a queue's messages, which must be numbered from 0 with no gap or double, and counts them.
#[track_caller]
fn drain_unbroken(broker: &Broker, queue: &str) -> usize {
    let numbers = drain_numbers(broker, queue);
    let first_fault = numbers.iter().enumerate().find(|(position, number)| position != *number);
    assert_eq!(first_fault, None, "position and number in {queue}");
    numbers.len()
}

#[test]
fn a_crash_under_load_loses_no_message_that_had_a_receipt() {
    let mut broker = Broker::start();
    for (receipts, size) in [(1, 100), (3000, 100), (1000, 1000), (100, 40_000)] {
        let client = broker.connect();
        let sends = (0..4 * receipts + 1000).map(|number| vec![numbered(QUEUE, number, size)]);
        let receipted = crash_under_load(&mut broker, client, sends, receipts);
        let kept = drain_unbroken(&broker, QUEUE);
        assert!(kept >= receipted, "{receipted} had a receipt and {kept} were kept");
    }
}

#[test]
fn a_crash_under_load_leaves_no_transaction_half_done() {
    let mut broker = Broker::start();
    let client = broker.connect();
    let transactions = (0..10_000).map(|number| {
        let [one, other] = [QUEUE, OTHER_QUEUE].map(|queue| numbered(queue, number, 500).within("t"));
        vec![Frame::begin("t"), one, other, Frame::commit("t")]
    });
    let receipted = crash_under_load(&mut broker, client, transactions, 1000);
    let kept = drain_unbroken(&broker, QUEUE);
    assert!(kept >= receipted, "{receipted} had a receipt and {kept} were kept");
    assert_eq!(drain_unbroken(&broker, OTHER_QUEUE), kept);
}

#[test]
fn a_crash_while_messages_are_dead_lettered_leaves_each_in_exactly_one_queue() {
    let mut broker = Broker::start();
    let mut client = consumer_with(&broker, QUEUE, &[("prefetch-count", "5000")]);
    client.request_all((0..5000).map(|number| numbered(QUEUE, number, 100)));
    let messages: Vec<_> = (0..5000).map(|_| client.message()).collect();
    let nacks: Vec<_> =
        messages.iter().map(|message| vec![client.nack_for(message).with("requeue", false)]).collect();
    let receipted = crash_under_load(&mut broker, client, nacks.into_iter(), 100);

    let moved = drain_unbroken(&broker, DEAD_LETTERS);
    assert!(moved >= receipted, "{receipted} had a receipt and {moved} were moved");
    assert!(drain_numbers(&broker, QUEUE).into_iter().eq(moved..5000));
}

#[test]
fn crashes_while_jobs_fire_neither_lose_nor_double_a_firing() {
    let mut broker = Broker::start();
    let first = now() + 200;
    broker
        .connect()
        .request_all((0..1000).map(|number| numbered(QUEUE, number, 0).with(TIME, first + number as u64)));
    broker.connect().request(Frame::send(OTHER_QUEUE, "tick").with(PERIOD, 5).with(REPEAT, 199));
    for crash in 1..=4 {
        sleep_past(first + crash * 200);
        broker.crash_and_restart();
    }
    stomp_spec_tests::poll("the last firing", || {
        browse(&broker, &[("job-limit", "1")]).is_empty().then_some(())
    });
    let mut fired = drain_numbers(&broker, QUEUE);
    fired.sort();
    assert!(fired.into_iter().eq(0..1000));
    assert_eq!(drain(&broker, OTHER_QUEUE).len(), 200);
}

#[test]
fn a_receipt_covers_the_earlier_frames_even_if_its_own_stores_nothing() {
    let mut broker = Broker::start();
    let sends = (0..500).map(|number| numbered(QUEUE, number, 1000));
    broker.connect().request_all(sends.chain([Frame::begin("stores nothing")]));
    broker.crash_and_restart();
    assert_eq!(drain_unbroken(&broker, QUEUE), 500);
}

#[test]
fn an_acknowledged_message_stays_gone() {
    let mut broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "client-individual");
    client.send_all(QUEUE, &["one", "two", "three"]);
    let [_, two, _] = client.expect(["one", "two", "three"]);
    client.ack(&two);
    broker.crash_and_restart();
    broker.connect().send_all(QUEUE, &["four"]);
    expect_waiting(&broker, QUEUE, ["one", "three", "four"]);
}

#[test]
fn bodies_of_any_size_and_content_come_back_with_their_headers() {
    let mut broker = Broker::start();
    // A prime length of pattern shows up a piece that comes back in the wrong place.
    let bodies = [0, 1, 7 << 10, 64 << 10, (1 << 20) + 1, 12 << 20]
        .map(|size| (0..size).map(|position| (position % 251) as u8).collect::<Vec<_>>());
    let headers = [("note", "a:b\\c\r\n é"), ("long", &"x".repeat(30_000))];
    for body in &bodies {
        let send = Frame::send_bytes(QUEUE, body).with_all(&headers);
        broker.connect().request_all([send.clone(), send.with(DELAY, "1h")]);
    }
    broker.crash_and_restart();
    for messages in [drain(&broker, QUEUE), browse(&broker, &[])] {
        assert_eq!(messages.len(), bodies.len());
        for (message, body) in messages.iter().zip(&bodies) {
            assert!(message.body == *body, "the body of {} bytes changed", body.len());
            assert_headers(message, &headers);
        }
    }
}

#[test]
fn ids_are_unique_for_the_life_of_the_data_directory() {
    let mut broker = Broker::start();
    let mut ids = HashSet::new();
    for restart in [Broker::crash_and_restart, Broker::stop_and_restart].repeat(2) {
        let mut client = broker.subscriber(TOPIC, "auto");
        client.request_all(
            [true, false].map(|persistent| Frame::send(TOPIC, "").with("persistent", persistent)),
        );
        for message in client.expect([""; 2]) {
            assert!(ids.insert(message["message-id"].to_owned()), "{message:?}");
        }
        let receipt = client.request(Frame::send(QUEUE, "").with(DELAY, "1h"));
        assert!(ids.insert(format!("job {}", &receipt[JOB_ID])), "{receipt:?}");
        client.request(management("REMOVEALL"));
        restart(&mut broker);
    }
}
