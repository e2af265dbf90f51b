//! Expired messages that leave with no consumer to notice them.

use crate::steps::*;

/// Marked persistent, so that its dead letter shows when it has left.
fn expiring(send: Frame, expires: u64) -> Frame {
    send.with("persistent", true).with("expires", expires)
}

mod portable {
    use super::*;

    #[test]
    fn an_expired_message_is_withheld_and_dead_lettered() {
        let (server, queue, tag) = (Server::start(), new_queue(), new_name());
        let expires = now() + 100;
        server.publish([expiring(Frame::send(&queue, "stale").with("tag", &tag), expires)]);
        sleep_past(expires);
        server.expect_queued(&queue, []);
        let [dead_letter] =
            server.listener(DEAD_LETTERS, &[("selector", &format!("tag = '{tag}'"))]).expect(["stale"]);
        assert_headers(
            &dead_letter,
            &[("original-destination", &queue), ("originalExpiration", &expires.to_string())],
        );
    }
}

#[test]
fn messages_leave_an_idle_queue_when_they_expire_however_they_came() {
    let broker = Broker::start();
    let mut dead_letters = broker.listener(DEAD_LETTERS, &[]);
    let expires = now() + 300;
    broker.publish([
        expiring(Frame::send(QUEUE, "fresh"), expires + HOUR),
        expiring(Frame::send(QUEUE, "sent"), expires),
        Frame::send(QUEUE, "dropped").with("expires", expires),
    ]);
    broker.publish(transaction([expiring(Frame::send(QUEUE, "committed"), expires)], Frame::commit));
    broker.publish([expiring(Frame::send(QUEUE, "fired").with(DELAY, 1), now() + 1000)]);
    expect_in_any_order(&mut dead_letters, &["sent", "committed", "fired"]);
    assert!(now() >= expires);
    assert_counted(broker, &[("dead_lettered", 3), ("expired", 1)]);
}

#[test]
fn they_leave_from_the_middle_of_a_paged_backlog_also_after_a_crash() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    let expires_soon = |number: &usize| number % 500 == 250;
    let expires = now() + 1000;
    broker.publish((0..3000).map(|number| {
        expiring(numbered(QUEUE, number, 1024), if expires_soon(&number) { expires } else { 0 })
    }));
    broker.crash_and_restart();
    let mut dead_letters = broker.listener(DEAD_LETTERS, &[]);
    let mut expired: Vec<_> = (0..6).map(|_| number_of(&dead_letters.message())).collect();
    expired.sort_unstable();
    assert!(expired.into_iter().eq((0..3000).filter(expires_soon)));
    dead_letters.disconnect();

    broker.stop_and_restart();
    broker.expect_queued_numbers(QUEUE, (0..3000).filter(|number| !expires_soon(number)));
    broker.expect_queued(DEAD_LETTERS, []);
}

#[test]
fn they_leave_a_detached_durable_subscription() {
    let broker = Broker::start();
    broker.durable("app", TOPIC, &[]).disconnect();
    let mut advisories = broker.listener("/topic/ActiveMQ.Advisory.Expired.Topic.news", &[]);
    let expires = now() + 300;
    broker.publish([Frame::send(TOPIC, "fresh"), Frame::send(TOPIC, "stale").with("expires", expires)]);
    advisories.message();
    assert!(now() >= expires);
    let mut client = broker.durable("app", TOPIC, &[]);
    client.expect(["fresh"]);
    client.expect_no_more_from(TOPIC);
}

#[test]
fn a_message_that_a_consumer_holds_expires_only_if_it_comes_back() {
    let broker = Broker::start();
    let mut dead_letters = broker.listener(DEAD_LETTERS, &[]);
    let mut client = broker.worker(QUEUE, &[(PREFETCH, "3")]);
    let expires = now() + 1500;
    broker.publish(
        ["done", "failed", "returned", "waiting"].map(|text| expiring(Frame::send(QUEUE, text), expires)),
    );
    let [done, failed, _] = client.expect(["done", "failed", "returned"]);
    dead_letters.expect(["waiting"]);
    client.ack(&done);
    retry_in(&mut client, &failed, 50);
    client.disconnect();
    expect_in_any_order(&mut dead_letters, &["failed", "returned"]);
    dead_letters.expect_no_more_from(DEAD_LETTERS);
}
