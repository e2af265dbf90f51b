//! Destinations that answer with the broker's counts.

use serde_json::Value;

use crate::steps::*;

const REPLIES: &str = "/temp-queue/statistics";

fn request(subject: &str) -> Frame {
    Frame::send(&format!("/queue/ActiveMQ.Statistics.{subject}"), "")
}

/// Every reply to one request.
#[track_caller]
fn ask(broker: &Broker, subject: &str) -> Vec<Value> {
    let mut client = broker.listener(REPLIES, &[]);
    let request = request(subject).with("reply-to", REPLIES).with("correlation-id", "7");
    client.request_all([request, Frame::send(REPLIES, "end")]);
    let replies = std::iter::repeat_with(|| client.message()).take_while(|reply| reply.text() != "end");
    replies.inspect(|reply| assert_eq!(&reply["correlation-id"], "7")).map(|reply| json(&reply)).collect()
}

#[track_caller]
fn assert_counts(broker: &Broker, subject: &str, counts: &[(&str, u64)]) {
    let [reply] = &ask(broker, subject)[..] else { panic!("not one reply about {subject}") };
    for (name, count) in counts {
        assert_eq!(reply[name], *count, "`{name}` in {reply}");
    }
}

#[test]
fn a_queue_reports_what_became_of_its_messages() {
    let broker = Broker::start();
    let mut worker = broker.worker(QUEUE, &[(PREFETCH, "2")]);
    broker.publish_texts(QUEUE, &["work"; 6]);
    let [first, _] = worker.expect(["work"; 2]);
    worker.ack(&first);
    worker.expect(["work"]);
    let counts =
        [("size", 5), ("enqueueCount", 6), ("dequeueCount", 1), ("inflightCount", 2), ("consumerCount", 1)];
    assert_counts(&broker, "Destination.work", &counts);
}

#[test]
fn an_expired_message_moves_from_the_size_to_its_own_count() {
    let broker = Broker::start();
    let stale = Frame::send(QUEUE, "stale").with("persistent", true).with("expires", now() + 300);
    broker.publish([Frame::send(QUEUE, "fresh"), stale]);
    broker.listener(DEAD_LETTERS, &[]).expect(["stale"]);
    assert_counts(&broker, "Destination.work", &[("size", 1), ("expiredCount", 1)]);
}

#[test]
fn the_size_covers_paged_messages_and_retries_but_not_jobs_also_after_a_crash() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    broker.publish((0..1000).map(|number| numbered(QUEUE, number, 1024)));
    broker.publish([Frame::send(QUEUE, "job").with(DELAY, HOUR)]);
    let mut worker = broker.worker(QUEUE, &[(PREFETCH, "1")]);
    let first = worker.message();
    retry_in(&mut worker, &first, HOUR);
    worker.request_all([Frame::begin("open"), Frame::send(QUEUE, "uncommitted").within("open")]);
    assert_counts(&broker, "Destination.work", &[("size", 1000)]);
    broker.crash_and_restart();
    assert_counts(&broker, "Destination.work", &[("size", 1000), ("inflightCount", 0), ("consumerCount", 0)]);
}

#[test]
fn a_pattern_gets_a_reply_for_each_destination_that_matches() {
    let broker = Broker::start();
    broker.publish_texts("/queue/orders.east,/queue/orders.west,/queue/work", &["waiting"]);
    let replies = ask(&broker, "Destination.orders.*");
    let mut names: Vec<_> = replies.iter().map(|reply| reply["destinationName"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["queue://orders.east", "queue://orders.west"]);
}

#[test]
fn the_broker_reports_its_totals() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["one", "two"]);
    broker.publish_texts(OTHER_QUEUE, &["three"]);
    assert_counts(&broker, "Broker", &[("size", 3), ("enqueueCount", 3), ("dequeueCount", 0)]);
}

#[test]
fn a_request_with_nowhere_to_reply_or_an_unknown_subject_is_refused() {
    let broker = Broker::start();
    assert_refused(broker.client(), request("Broker"), &["reply-to"]);
    assert_refused(
        broker.client(),
        request("Subscription").with("reply-to", REPLIES),
        &["Statistics.Subscription"],
    );
}
