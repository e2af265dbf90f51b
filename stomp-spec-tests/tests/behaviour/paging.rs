//! Backlogs that are larger than the memory set aside for them.

use std::net::SocketAddr;
use std::ops::Range;

use socket2::{Domain, Socket, Type};
use stomp_spec_tests::{Broker, Client, Frame, Version};

use crate::support::*;

const LITTLE_MEMORY: &str = "limits.queue_memory = '128KiB'";
const SMALL_BACKLOG: &str = "limits = { queue_memory = '128KiB', subscriber_backlog = '1MiB' }";

fn is_persistent(number: usize) -> bool {
    number % 7 < 3
}

/// Sends 1 KiB messages, in alternating runs of persistent and transient ones.
fn send_mixed(broker: &Broker, queue: &str, numbers: Range<usize>) {
    let sends = numbers.map(|number| numbered(queue, number, 1024).with("persistent", is_persistent(number)));
    broker.connect().request_all(sends);
}

#[test]
fn a_paged_queue_keeps_its_order_whatever_the_mix_while_it_is_filled_and_drained() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    send_mixed(&broker, QUEUE, 0..2000);
    let mut client = broker.connect();
    client.request(Frame::subscribe(QUEUE).with("ack", "client").with("prefetch-count", 500));
    for start in (0..4000).step_by(500) {
        expect_numbers(&mut client, start..start + 499);
        let last = client.message();
        client.ack(&last);
        if start < 2000 {
            send_mixed(&broker, QUEUE, start + 2000..start + 2500);
        }
    }
    client.expect_no_more_from(QUEUE);
}

#[test]
fn the_persistent_messages_of_a_paged_queue_survive_a_crash_in_order() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    send_mixed(&broker, QUEUE, 0..3000);
    broker.crash_and_restart();
    let kept: Vec<_> = drain(&broker, QUEUE).iter().map(number_of).collect();
    assert!(kept.is_sorted_by(|earlier, later| earlier < later));
    assert!(
        kept.into_iter()
            .filter(|&number| is_persistent(number))
            .eq((0..3000).filter(|&number| is_persistent(number)))
    );
}

#[test]
fn queues_without_consumers_cannot_take_the_memory_that_another_needs() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    let queues: Vec<_> = (0..20).map(|number| format!("/queue/{number}")).collect();
    for queue in &queues {
        send_mixed(&broker, queue, 0..200);
    }
    for queue in queues.iter().rev() {
        expect_numbers(&mut broker.subscriber(queue, "auto"), 0..200);
    }
}

#[test]
fn a_message_larger_than_all_the_memory_gets_through() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    broker
        .connect()
        .request_all((0..4).map(|number| numbered(QUEUE, number, 1 << 20).with("persistent", number < 2)));
    expect_numbers(&mut broker.subscriber(QUEUE, "auto"), 0..4);
}

#[test]
fn returned_and_retried_messages_come_ahead_of_a_paged_backlog() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    send_mixed(&broker, QUEUE, 0..2000);
    let mut leaver = broker.subscriber(QUEUE, "client");
    expect_numbers(&mut leaver, 0..1000);
    leaver.disconnect();

    let mut failing = broker.subscriber(QUEUE, "client");
    expect_numbers(&mut failing, 0..999);
    let last = failing.message();
    failing.request(failing.nack_for(&last).with("redelivery-delay", 0));
    expect_numbers(&mut failing, 0..1000);
    failing.disconnect();
    assert!(drain(&broker, QUEUE).iter().map(number_of).eq(0..2000));
}

#[test]
fn a_sender_that_outruns_the_disk_is_slowed_but_never_made_to_wait_for_its_own_ack() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    let mut client = consumer_with(&broker, QUEUE, &[("prefetch-count", "1")]);
    client.request_all((0..4000).map(|number| numbered(QUEUE, number, 8 << 10)));
    let first = client.message();
    client.ack(&first);
    expect_numbers(&mut client, [1]);
}

/// A subscriber whose socket takes little before it is full. It stalls by not reading.
fn subscriber_with_a_small_buffer(address: SocketAddr) -> Client {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(128 << 10).unwrap();
    socket.connect(&address.into()).unwrap();
    let mut client = Client::over(socket.into());
    client.handshake(Frame::connect(Version::V1_2));
    client.subscribe(TOPIC, "auto");
    client
}

/// Publishes 8 KiB messages, which a subscriber that does read must all get as they are sent.
fn publish_to_a_healthy_subscriber(broker: &Broker, count: usize) {
    let mut healthy = broker.subscriber(TOPIC, "auto");
    let mut publisher = broker.connect();
    for batch in (0..count).step_by(50).map(|start| start..start + 50) {
        publisher.request_all(batch.clone().map(|number| numbered(TOPIC, number, 8 << 10)));
        expect_numbers(&mut healthy, batch);
    }
}

#[test]
fn a_stalled_topic_subscriber_slows_nobody_and_catches_up_with_no_gap() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    let mut stalled = subscriber_with_a_small_buffer(broker.address());
    publish_to_a_healthy_subscriber(&broker, 2000);
    expect_numbers(&mut stalled, 0..2000);
    stalled.expect_no_more_from(TOPIC);
}

#[test]
fn a_topic_subscriber_that_does_not_acknowledge_gets_an_error_past_its_backlog_limit() {
    let broker = Broker::with_config(SMALL_BACKLOG);
    let mut stalled = consumer_with(&broker, TOPIC, &[("prefetch-count", "2")]);
    publish_to_a_healthy_subscriber(&broker, 200);
    expect_numbers(&mut stalled, 0..2);
    assert_explains(&stalled.frame(), &["limits.subscriber_backlog"]);
    stalled.expect_closed();
}

#[test]
fn a_topic_subscriber_that_does_not_read_is_cut_off_past_its_backlog_limit_with_no_gap_before() {
    let broker = Broker::with_config(SMALL_BACKLOG);
    let mut stalled = subscriber_with_a_small_buffer(broker.address());
    publish_to_a_healthy_subscriber(&broker, 2000);
    // The broker cannot wait for ever to write its ERROR to a full socket, so that may be missing.
    let frames = std::iter::from_fn(|| stalled.frame_unless_closed());
    let received: Vec<_> =
        frames.take_while(|frame| frame.command == "MESSAGE").map(|frame| number_of(&frame)).collect();
    assert!(received.len() < 2000);
    assert!(received.iter().copied().eq(0..received.len()), "{received:?}");
}
