//! Messages that replace the waiting one with the same `_AMQ_LVQ_NAME`.

use crate::steps::*;

/// A SEND whose key is the first word of its body.
fn price(text: &str) -> Frame {
    Frame::send(QUEUE, text).with(LAST_VALUE, text.split(' ').next().unwrap())
}

#[test]
fn a_newer_message_replaces_the_waiting_one_and_goes_to_the_tail() {
    let broker = Broker::start();
    let plain = Frame::send(QUEUE, "no key");
    broker.publish([price("tea 1"), plain.clone(), price("rice 1"), price("tea 2"), plain, price("tea 3")]);
    broker.expect_queued(QUEUE, ["no key", "rice 1", "no key", "tea 3"]);
    broker.publish([price("tea 4")]);
    broker.expect_queued(QUEUE, ["tea 4"]);
    assert_counted(broker, &[("replaced", 2)]);
}

#[test]
fn each_queue_has_its_own_keys() {
    let broker = Broker::start();
    broker
        .publish([Frame::send("/queue/work,/queue/other", "tea 1").with(LAST_VALUE, "tea"), price("tea 2")]);
    broker.expect_queued(QUEUE, ["tea 2"]);
    broker.expect_queued(OTHER_QUEUE, ["tea 1"]);
}

#[test]
fn neither_priority_nor_persistence_keeps_a_message_from_being_replaced() {
    let mut broker = Broker::start();
    broker.publish([price("tea 1").with("priority", 9), price("tea 2").with("priority", 1)]);
    broker.publish([price("rice 1").with("persistent", false), price("rice 2")]);
    broker.listener(QUEUE, &[("ack", "client")]).expect(["rice 2", "tea 2"]);
    broker.crash_and_restart();
    expect_in_any_order(&mut broker.listener(QUEUE, &[]), &["rice 2", "tea 2"]);
}

#[test]
fn messages_are_replaced_throughout_a_paged_backlog_before_and_after_a_crash() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    let send = |number| numbered(QUEUE, number, 1024).with(LAST_VALUE, number % 1000);
    broker.publish((0..1500).map(send));
    broker.crash_and_restart();
    broker.publish((1500..2200).map(send));
    broker.expect_queued_numbers(QUEUE, 1200..2200);
}

#[test]
fn a_message_that_a_consumer_holds_is_not_recalled_and_its_ack_spares_the_newer() {
    let broker = Broker::start();
    let mut worker = broker.worker(QUEUE, &[(PREFETCH, "1")]);
    broker.publish([price("tea 1")]);
    let [held] = worker.expect(["tea 1"]);
    broker.publish([Frame::send(QUEUE, "no key"), price("tea 2"), price("rice 1")]);
    worker.ack(&held);
    worker.expect(["no key"]);
    broker.publish([price("tea 3")]);
    broker.expect_queued(QUEUE, ["rice 1", "tea 3"]);
    assert_counted(broker, &[("replaced", 1), ("stale_acks", 0)]);
}

#[test]
fn an_outdated_message_is_dropped_however_it_comes_back() {
    let ways: [fn(&mut Broker, &mut Client, &Frame); 3] = [
        |_, worker, _| drop(worker.request(Frame::unsubscribe(QUEUE))),
        |_, worker, held| {
            worker
                .request_all([worker.nack_for(held).with("redelivery-delay", 0), Frame::unsubscribe(QUEUE)]);
        },
        |broker, _, _| broker.crash_and_restart(),
    ];
    for give_back in ways {
        let mut broker = Broker::start();
        let mut worker = broker.worker(QUEUE, &[(PREFETCH, "1")]);
        broker.publish([price("tea 1")]);
        let [held] = worker.expect(["tea 1"]);
        broker.publish([price("tea 2")]);
        give_back(&mut broker, &mut worker, &held);
        broker.expect_queued(QUEUE, ["tea 2"]);
    }
}

#[test]
fn a_retry_never_follows_the_newer_value() {
    let broker = Broker::start();
    let mut worker = broker.worker(QUEUE, &[]);
    broker.publish([price("tea 1")]);
    let [failed] = worker.expect(["tea 1"]);
    worker.request_all(transaction(
        [worker.nack_for(&failed).with("redelivery-delay", 200), price("tea 2")],
        Frame::commit,
    ));
    let [newer] = worker.expect(["tea 2"]);
    worker.ack(&newer);
    expect_nothing_for(&mut worker, 200, QUEUE);
}

#[test]
fn a_replacement_takes_effect_when_it_is_committed_or_fired() {
    let broker = Broker::start();
    broker.publish(["aborted 1", "committed 1", "fired 1", "pending 1"].map(price));
    broker.publish(transaction([price("aborted 2")], Frame::abort));
    broker.publish(transaction(["committed 2", "committed 3"].map(price), Frame::commit));
    broker.publish([price("fired 2").with(DELAY, 1), price("pending 2").with(DELAY, HOUR)]);
    let_timers_run(&broker, 1);
    broker.expect_queued(QUEUE, ["aborted 1", "pending 1", "committed 3", "fired 2"]);
}

#[test]
fn dead_letters_do_not_replace_each_other() {
    let broker = Broker::start();
    let mut worker = broker.worker(QUEUE, &[]);
    for text in ["tea 1", "tea 2"] {
        broker.publish([price(text)]);
        let [message] = worker.expect([text]);
        reject(&mut worker, &message);
    }
    broker.expect_queued(DEAD_LETTERS, ["tea 1", "tea 2"]);
}

#[test]
fn a_replacement_fits_into_a_full_queue() {
    let broker = broker_with_policy(QUEUE, "max_length = 2");
    broker.publish(["tea 1", "rice 1", "tea 2"].map(price));
    assert_refused(broker.client(), price("salt 1"), &["max_length"]);
    broker.expect_queued(QUEUE, ["rice 1", "tea 2"]);
}

#[test]
fn a_key_has_up_to_255_bytes() {
    let broker = Broker::start();
    broker.publish([price(&"k".repeat(255))]);
    assert_refused(broker.client(), price(&"k".repeat(256)), &[LAST_VALUE]);
}
