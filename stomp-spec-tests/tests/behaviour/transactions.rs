//! Transactions together with prefetch, retries, jobs and crashes.

use stomp_spec_tests::{Broker, Client, Frame};

use crate::support::*;

/// Leaves the transaction "t" open, holding one of everything that a transaction can hold.
fn open_a_full_transaction(broker: &Broker) -> Client {
    let mut client = broker.subscriber(QUEUE, "client-individual");
    client.request(Frame::send(QUEUE, "old job").with(DELAY, "1h").with("schedule-id", "old"));
    client.send_all(QUEUE, &["good", "bad"]);
    let [good, bad] = client.expect(["good", "bad"]);
    let steps = [
        client.ack_for(&good),
        client.nack_for(&bad).with("requeue", false),
        Frame::send(OTHER_QUEUE, "result"),
        Frame::send(QUEUE, "new job").with(DELAY, "1h"),
        management("REMOVE").with(JOB_ID, "old"),
    ];
    client.request(Frame::begin("t"));
    client.request_all(steps.map(|step| step.within("t")));
    client
}

#[test]
fn everything_in_a_committed_transaction_survives_a_crash() {
    let mut broker = Broker::start();
    let mut client = open_a_full_transaction(&broker);
    assert_eq!(client.request(Frame::commit("t")).number("job-count"), 1);
    broker.crash_and_restart();
    expect_jobs(&broker, ["new job"]);
    expect_waiting(&broker, QUEUE, []);
    expect_waiting(&broker, OTHER_QUEUE, ["result"]);
    expect_waiting(&broker, DEAD_LETTERS, ["bad"]);
}

#[test]
fn nothing_in_a_transaction_takes_effect_if_it_is_aborted_or_the_broker_stops() {
    let abort = |_: &mut Broker, mut client: Client| {
        client.request(Frame::abort("t"));
        client.disconnect();
    };
    let crash = |broker: &mut Broker, _: Client| broker.crash_and_restart();
    let stop = |broker: &mut Broker, _: Client| broker.stop_and_restart();
    for end in [abort, crash, stop] {
        let mut broker = Broker::start();
        let client = open_a_full_transaction(&broker);
        end(&mut broker, client);
        expect_jobs(&broker, ["old job"]);
        expect_waiting(&broker, QUEUE, ["good", "bad"]);
        expect_waiting(&broker, OTHER_QUEUE, []);
        expect_waiting(&broker, DEAD_LETTERS, []);
    }
}

#[test]
fn a_commit_that_is_refused_does_nothing_at_all() {
    let broker = Broker::start();
    let job = |queue| Frame::send(queue, "job").with(DELAY, "1h").with("schedule-id", "contested");
    let mut client = broker.connect();
    client.request_all([Frame::begin("t"), Frame::send(QUEUE, "sent").within("t"), job(QUEUE).within("t")]);
    broker.connect().request(job(OTHER_QUEUE));
    assert_refused(client, Frame::commit("t"), &["schedule-id", "contested"]);
    expect_waiting(&broker, QUEUE, []);
}

#[test]
fn the_removal_of_many_jobs_is_refused_in_a_transaction() {
    let broker = Broker::start();
    for request in [management("REMOVEALL"), management("REMOVE").with("ACTION_START_TIME", now())] {
        let mut client = broker.connect();
        client.request(Frame::begin("t"));
        assert_refused(client, request.within("t"), &["transaction"]);
    }
}

#[test]
fn a_delay_runs_from_the_commit() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.request_all([Frame::begin("t"), Frame::send(QUEUE, "job").with(DELAY, "1h").within("t")]);
    expect_jobs(&broker, []);
    sleep_past(now() + 20);
    let commit = now();
    client.request(Frame::commit("t"));
    let [job] = expect_jobs(&broker, ["job"]);
    assert!(job.number("scheduled-time") >= commit + HOUR, "{job:?}");
}

/// Sends "one", and acknowledges it in the open transaction "t".
fn ack_in_a_transaction(client: &mut Client) -> Frame {
    client.send_all(QUEUE, &["one"]);
    let [message] = client.expect(["one"]);
    client.request_all([Frame::begin("t"), client.ack_for(&message).within("t")]);
    message
}

#[test]
fn an_ack_in_a_transaction_frees_its_prefetch_slot_at_once() {
    let broker = Broker::start();
    let mut client = consumer_with(&broker, QUEUE, &[("prefetch-count", "1")]);
    ack_in_a_transaction(&mut client);
    client.send_all(QUEUE, &["two"]);
    client.expect(["two"]);
}

#[test]
fn after_abort_a_message_is_still_unacknowledged_and_its_id_still_works() {
    let broker = Broker::start();
    let mut client = consumer_with(&broker, QUEUE, &[("redelivery-delay", "0")]);
    let message = ack_in_a_transaction(&mut client);
    client.request(Frame::abort("t"));
    client.expect_no_more_from(QUEUE);
    client.ack(&message);
    client.disconnect();
    expect_waiting(&broker, QUEUE, []);
}

#[test]
fn with_redelivery_on_abort_a_rollback_is_a_failure() {
    let by_policy = "[[policy]]\nmatch = '/queue/>'\nredelivery.on_abort = true";
    for (config, on_abort) in [("", &[("redelivery-on-abort", "true")][..]), (by_policy, &[])] {
        let broker = Broker::with_config(config);
        let headers = [on_abort, &[("redelivery-delay", "200"), ("redelivery-limit", "1")]].concat();
        let mut client = consumer_with(&broker, QUEUE, &headers);
        ack_in_a_transaction(&mut client);
        let due = now() + 200;
        client.request(Frame::abort("t"));

        let retry = expect_not_before(&mut client, due, "one");
        assert_eq!(retry.number("JMSXDeliveryCount"), 2);
        client.request_all([Frame::begin("t"), client.ack_for(&retry).within("t"), Frame::abort("t")]);
        expect_waiting(&broker, DEAD_LETTERS, ["one"]);
    }
}
