//! A sender's retry, recognised by its `_AMQ_DUPL_ID`.

use crate::steps::*;

fn with_id(id: &str, destination: &str, text: &str) -> Frame {
    Frame::send(destination, text).with(DUPLICATE_ID, id)
}

#[test]
fn a_duplicate_gets_its_receipt_and_is_dropped_also_once_the_first_is_consumed() {
    let broker = Broker::start();
    for destination in [QUEUE, TOPIC] {
        let mut client = broker.listener(destination, &[]);
        broker.publish([with_id("1", destination, "first"), with_id("1", destination, "right behind")]);
        client.expect(["first"]);
        broker.publish([with_id("2", destination, "second"), with_id("1", destination, "later")]);
        client.expect(["second"]);
        client.expect_no_more_from(destination);
    }
    assert_counted(broker, &[("duplicates", 4)]);
}

#[test]
fn each_destination_has_its_own_ids() {
    let broker = Broker::start();
    let mut subscriber = broker.listener("/topic/work", &[]);
    broker.publish([QUEUE, OTHER_QUEUE, "/topic/work"].map(|destination| with_id("1", destination, "new")));
    broker.publish([with_id("1", "work", "the same queue")]);
    subscriber.expect(["new"]);
    broker.expect_queued(QUEUE, ["new"]);
    broker.expect_queued(OTHER_QUEUE, ["new"]);
}

#[test]
fn a_sender_that_repeats_everything_after_a_crash_leaves_each_message_once() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    let sends = || (0..5000).map(|number| numbered(QUEUE, number, 256).with(DUPLICATE_ID, number));
    crash_amid(&mut broker, 1000, sends());
    broker.publish(sends());
    broker.expect_queued_numbers(QUEUE, 0..5000);

    broker.stop_and_restart();
    broker.publish(sends());
    broker.expect_queued(QUEUE, []);
}

#[test]
fn an_id_is_free_again_after_its_window_also_across_a_crash() {
    let mut broker = broker_with_policy(QUEUE, "duplicate_window = '200ms'");
    let send_to_both = |broker: &Broker, text| {
        broker.publish([QUEUE, OTHER_QUEUE].map(|queue| with_id("1", queue, text)));
        now() + 200
    };
    sleep_past(send_to_both(&broker, "first"));
    let window_end = send_to_both(&broker, "second");
    broker.crash_and_restart();
    sleep_past(window_end);
    send_to_both(&broker, "third");
    broker.expect_queued(QUEUE, ["first", "second", "third"]);
    broker.expect_queued(OTHER_QUEUE, ["first"]);
}

#[test]
fn in_a_transaction_only_the_duplicate_is_dropped() {
    let broker = Broker::start();
    broker.publish([with_id("1", QUEUE, "first")]);
    let sends = [("1", "again"), ("2", "second"), ("2", "twice")].map(|(id, text)| with_id(id, QUEUE, text));
    broker.publish(transaction(sends, Frame::commit));
    broker.expect_queued(QUEUE, ["first", "second"]);
}

#[test]
fn a_send_that_is_aborted_still_open_or_refused_does_not_use_up_its_id() {
    let broker = broker_with_policy(QUEUE, "max_length = 1");
    broker.publish(transaction([with_id("1", QUEUE, "aborted")], Frame::abort));
    let mut slow = broker.client();
    slow.request_all([Frame::begin("slow"), with_id("1", QUEUE, "overtaken").within("slow")]);
    broker.publish([with_id("1", QUEUE, "first")]);
    // The queue is full now, which does not matter to a duplicate.
    slow.request(Frame::commit("slow"));
    assert_refused(broker.client(), with_id("2", QUEUE, "refused"), &["max_length"]);
    broker.expect_queued(QUEUE, ["first"]);
    broker.publish([with_id("2", QUEUE, "second")]);
    broker.expect_queued(QUEUE, ["second"]);
}

#[test]
fn a_duplicate_job_is_told_the_first_ones_id_also_after_a_crash() {
    let mut broker = Broker::start();
    let schedule = |broker: &Broker, text| broker.publish([with_id("1", QUEUE, text).with(DELAY, HOUR)]);
    let first = schedule(&broker, "first");
    assert_eq!(schedule(&broker, "again")[JOB_ID], first[JOB_ID]);
    broker.crash_and_restart();
    assert_eq!(schedule(&broker, "and again")[JOB_ID], first[JOB_ID]);
    expect_jobs(&broker, ["first"]);
}

#[test]
fn repeats_retries_and_dead_letters_are_no_duplicates() {
    let broker = Broker::start();
    let mut worker = broker.worker(QUEUE, &[]);
    broker.publish([with_id("1", QUEUE, "tick").with(REPEAT, 1)]);
    for firing in worker.expect(["tick"; 2]) {
        retry_in(&mut worker, &firing, 0);
        let [retry] = worker.expect(["tick"]);
        reject(&mut worker, &retry);
    }
    broker.expect_queued(DEAD_LETTERS, ["tick"; 2]);
}

#[test]
fn a_duplicate_reaches_no_member_of_a_composite_and_no_target_of_a_route() {
    let broker = Broker::with_config("[[route]]\nfrom = '/queue/in'\nto = '/queue/other'");
    broker.publish(["first", "again"].map(|text| with_id("1", "/queue/work,/queue/in", text)));
    broker.expect_queued(QUEUE, ["first"]);
    broker.expect_queued(OTHER_QUEUE, ["first"]);
}

#[test]
fn an_id_has_up_to_255_bytes() {
    let broker = Broker::start();
    let queue = format!("/queue/{}", "q".repeat(400));
    broker.publish(["a", "b", "a"].map(|end| with_id(&("x".repeat(254) + end), &queue, end)));
    assert_refused(broker.client(), with_id(&"x".repeat(256), &queue, ""), &[DUPLICATE_ID]);
    broker.expect_queued(&queue, ["a", "b"]);
}

#[test]
fn a_transaction_whose_ids_are_all_old_is_a_repeat_of_its_unmarked_messages_too() {
    let broker = Broker::start();
    for _ in 0..2 {
        broker.publish(transaction(
            [with_id("1", QUEUE, "marked"), Frame::send(QUEUE, "unmarked")],
            Frame::commit,
        ));
    }
    broker.expect_queued(QUEUE, ["marked", "unmarked"]);
}

/// A SEND with all of a MESSAGE's headers.
fn sent_on(message: &Frame, destination: &str) -> Frame {
    let mut send = Frame::send(destination, message.text());
    send.headers.extend(message.headers.iter().cloned());
    send
}

#[test]
fn a_message_that_a_consumer_sends_back_is_no_duplicate_but_the_consumers_retry_is() {
    let mut broker = Broker::start();
    broker.publish([with_id("1", QUEUE, "again")]);
    for _ in 0..2 {
        broker.crash_and_restart();
        let mut worker = broker.worker(QUEUE, &[("max-messages", "1")]);
        let [message] = worker.expect(["again"]);
        assert_lacks(&worker.request(sent_on(&message, QUEUE)), &["duplicate"]);
        assert_headers(&worker.request(sent_on(&message, QUEUE)), &[("duplicate", "true")]);
        worker.ack(&message);
    }
    broker.publish([with_id("1", QUEUE, "the first sender's retry")]);
    broker.expect_queued(QUEUE, ["again"]);
}

#[test]
fn an_id_that_was_stored_alone_before_the_start_catches_the_retry_of_another_brokers_message() {
    let mut broker = Broker::start();
    let forward = |id, text| with_id(id, QUEUE, text).with("message-id", "ID:elsewhere-1");
    broker.publish([with_id("1", QUEUE, "as an earlier release stored it")]);
    broker.stop_and_restart();
    broker.publish([forward("1", "retry"), with_id("2", QUEUE, "new"), forward("2", "sent back")]);
    broker.expect_queued(QUEUE, ["as an earlier release stored it", "new", "sent back"]);
}

#[test]
fn the_receipt_of_a_duplicate_says_so_also_for_a_job_that_has_been_cancelled() {
    let broker = Broker::start();
    let mut client = broker.client();
    let job = with_id("2", QUEUE, "job").with(DELAY, HOUR).with("schedule-id", "nightly");
    for send in [with_id("1", QUEUE, "message"), job] {
        assert_lacks(&client.request(send.clone()), &["duplicate"]);
        client.request(management("REMOVEALL"));
        let receipt = client.request(send.clone());
        assert_headers(&receipt, &[("duplicate", "true")]);
        assert_eq!(receipt.header(JOB_ID), send.header("schedule-id"));
    }
    expect_jobs(&broker, []);
}

#[test]
fn the_receipt_of_a_commit_counts_its_duplicates() {
    let broker = Broker::start();
    let commit = |ids: [&str; 3]| {
        let removal = management("REMOVE").with(JOB_ID, "none");
        broker.publish(transaction(
            ids.map(|id| with_id(id, QUEUE, id)).into_iter().chain([removal]),
            Frame::commit,
        ))
    };
    assert_lacks(&commit(["1", "2", "3"]), &["duplicate", "duplicate-count"]);
    assert_headers(
        &commit(["2", "3", "4"]),
        &[("duplicate", "true"), ("duplicate-count", "2"), ("job-count", "0")],
    );
}

#[test]
fn a_message_that_a_consumer_has_sent_back_crosses_a_bridge_again() {
    for direction in ["pull", "push"] {
        let other = Broker::start();
        let broker = Broker::with_config(&format!(
            "[[bridge]]\nurl = 'stomp://{}'\n{direction} = ['{QUEUE}']",
            other.address()
        ));
        let (source, target) = if direction == "pull" { (&other, &broker) } else { (&broker, &other) };
        let mut consumer = target.listener(QUEUE, &[]);
        source.publish([with_id("1", QUEUE, "again")]);
        let [message] = consumer.expect(["again"]);
        source.publish([sent_on(&message, QUEUE)]);
        consumer.expect(["again"]);
    }
}
