//! Messages that overtake others.

use std::cmp::Reverse;

use crate::steps::*;

/// A SEND whose body is its priority.
fn at(priority: u8, destination: &str) -> Frame {
    Frame::send(destination, priority).with("priority", priority)
}

mod portable {
    use super::*;

    #[test]
    fn a_priority_is_4_by_default_and_held_within_0_to_9() {
        let (server, queue) = (Server::start(), new_queue());
        server.publish([
            at(12, &queue),
            Frame::send(&queue, ""),
            Frame::send(&queue, "").with("priority", -1),
        ]);
        let messages = server.expect_queued(&queue, ["12", "", ""]);
        assert_eq!(messages.map(|message| message.number("priority")), [9, 4, 0]);
    }
}

#[test]
fn the_highest_priority_comes_first_and_equals_keep_their_order() {
    let broker = Broker::start();
    let urgent = Frame::send(QUEUE, "JMS 8").with("JMSPriority", 8);
    broker.publish([
        at(0, QUEUE),
        Frame::send(QUEUE, "default"),
        at(9, QUEUE),
        at(4, QUEUE),
        urgent,
        at(5, QUEUE),
    ]);
    broker.expect_queued(QUEUE, ["9", "JMS 8", "5", "default", "4", "0"]);
}

#[test]
fn priority_orders_the_backlog_of_a_topic_subscription() {
    let broker = Broker::start();
    let one_at_a_time = [("ack", "client"), (PREFETCH, "1")];
    let clients = [broker.listener(TOPIC, &one_at_a_time), broker.durable("app", TOPIC, &one_at_a_time)];
    broker.publish([9, 1, 4, 7].map(|priority| at(priority, TOPIC)));
    for mut client in clients {
        for text in ["9", "7", "4", "1"] {
            let [message] = client.expect([text]);
            client.ack(&message);
        }
    }
}

#[test]
fn a_paged_backlog_is_in_order_of_priority_before_and_after_a_crash() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    let priority = |number: usize| number * 7 % 10;
    broker.publish((0..3000).map(|number| numbered(QUEUE, number, 1024).with("priority", priority(number))));
    let mut order: Vec<_> = (0..3000).collect();
    order.sort_by_key(|&number| Reverse(priority(number)));

    let mut client = broker.listener(QUEUE, &[("ack", "client")]);
    expect_numbers(&mut client, order[..999].iter().copied());
    let last = client.message();
    client.ack(&last);
    broker.crash_and_restart();
    broker.expect_queued_numbers(QUEUE, order[1000..].iter().copied());
}

#[test]
fn an_urgent_message_overtakes_a_paged_backlog_that_is_being_read_however_it_is_sent() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    broker.publish((0..1000).map(|number| numbered(QUEUE, number, 1024)));
    let mut client = broker.worker(QUEUE, &[(PREFETCH, "1")]);
    let mut held = client.message();
    broker.publish([at(5, QUEUE), at(6, QUEUE).with("persistent", false), at(7, QUEUE).with(DELAY, 1)]);
    broker.publish(transaction([at(8, QUEUE)], Frame::commit));
    let_timers_run(&broker, 1);
    for text in ["8", "7", "6", "5", "1"] {
        client.ack(&held);
        held = client.message();
        assert_eq!(held.text().trim(), text);
    }
}

#[test]
fn a_returned_message_and_a_due_retry_come_ahead_of_higher_priorities() {
    let broker = Broker::start();
    let mut client = broker.worker(QUEUE, &[(PREFETCH, "1")]);
    broker.publish([at(0, QUEUE)]);
    let [message] = client.expect(["0"]);
    broker.publish([at(9, QUEUE)]);
    retry_in(&mut client, &message, 0);
    client.expect(["0"]);
    client.disconnect();
    broker.expect_queued(QUEUE, ["0", "9"]);
}

#[test]
fn a_priority_that_is_no_number_is_refused() {
    assert_each_refused(&Broker::start(), &Frame::send(QUEUE, ""), &[("priority", "high")]);
}
