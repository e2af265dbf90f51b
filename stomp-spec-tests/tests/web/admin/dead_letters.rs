use super::*;

#[test]
fn they_are_grouped_and_replayed_by_id_origin_cause_or_all() {
    let (mut broker, _) = start();
    make_dead_letters(&broker, QUEUE, &["a", "b", "c"], "timeout");
    make_dead_letters(&broker, QUEUE, &["d", "e"], "bad input");
    make_dead_letters(&broker, OTHER_QUEUE, &["f"], "timeout");
    broker.crash_and_restart();
    let http = Http::of(&broker);
    assert_eq!(column(&http.view("queues?dead_letters=true"), "queue"), [DEAD_LETTERS]);
    let groups = http.view(&format!("dead-letters?queue={DEAD_LETTERS}"));
    assert_eq!(column(&groups, "origin"), [QUEUE, QUEUE, OTHER_QUEUE]);
    assert_eq!([0, 1, 2].map(|group| &groups["items"][group]["count"]), [3, 2, 1]);

    let key = &http.view(&format!("messages?queue={DEAD_LETTERS}"))["items"][2]["key"];
    let replay = |request| http.order("messages/replay", request);
    replay(json!({ "queue": DEAD_LETTERS, "ids": [key] })).expect_count(1);
    replay(json!({ "queue": DEAD_LETTERS, "origin": QUEUE, "cause": groups["items"][1]["cause"] }))
        .expect_count(2);
    replay(all_of(DEAD_LETTERS)).expect_count(3);
    broker.expect_queued(QUEUE, ["c", "d", "e", "a", "b"]);
    let [replayed] = broker.expect_queued(OTHER_QUEUE, ["f"]);
    assert_lacks(&replayed, &["original-destination", "dlqDeliveryFailureCause", "redelivered"]);
    broker.expect_queued(DEAD_LETTERS, []);
}

#[test]
fn one_that_fails_again_is_dead_lettered_again() {
    let (broker, http) = start();
    let mut worker = broker.worker(QUEUE, &[]);
    broker.publish_texts(QUEUE, &["a"]);
    reject_next(&mut worker, 1, "first");
    http.order("messages/replay", all_of(DEAD_LETTERS)).expect_count(1);
    reject_next(&mut worker, 1, "second");
    let [letter] = broker.expect_queued(DEAD_LETTERS, ["a"]);
    assert_mentions(&letter["dlqDeliveryFailureCause"], &["second"]);
}

#[test]
fn one_from_a_topic_returns_only_to_the_subscription_where_it_failed() {
    let (broker, http) = start();
    let mut failing = broker.durable("failing", "/topic/news.>", &[("ack", "client-individual")]);
    let mut healthy = broker.durable("healthy", TOPIC, &[]);
    broker.publish_texts(TOPIC, &["a"]);
    healthy.expect(["a"]);
    reject_next(&mut failing, 1, "broken");
    http.order("messages/replay", all_of(DEAD_LETTERS)).expect_count(1);
    assert_eq!(&failing.expect(["a"])[0]["destination"], TOPIC);
    healthy.expect_no_more_from(TOPIC);
}

#[test]
fn what_has_nowhere_to_return_to_stays() {
    let (mut broker, http) = start();
    let mut durable = broker.durable("app", TOPIC, &[("ack", "client-individual")]);
    broker.publish_texts(TOPIC, &["orphan"]);
    reject_next(&mut durable, 1, "broken");
    durable.request(delete_subscription(ARCHIVE));
    broker.publish([Frame::send(DEAD_LETTERS, "forged").with("original-destination", QUEUE)]);
    let answer = http.order("messages/replay", all_of(DEAD_LETTERS)).expect(200).json();
    assert_eq!(answer, json!({ "count": 0, "skipped": 2 }));
    broker.crash_and_restart();
    broker.expect_queued(DEAD_LETTERS, ["orphan", "forged"]);
}

const LETTERS: usize = 800;

/// Kills the broker as soon as it shows that the replay has begun, and then has it replay the rest.
fn replay_across_a_crash(broker: &mut Broker, mut worker: Client, destination: &str) {
    broker.publish((0..LETTERS).map(|number| numbered(destination, number, 1024)));
    reject_next(&mut worker, LETTERS, "broken");
    worker.disconnect();
    let (http, request) = (Http::of(broker), all_of(DEAD_LETTERS).to_string());
    let ordering = http.with("Content-Type", "application/json").with("Content-Length", request.len());
    let _replay = ordering.begin("POST", "/api/admin/messages/replay", request.as_bytes());
    let is_under_way = || http.view("overview")["dead_letters"].as_u64() < Some(LETTERS as u64 * 3 / 4);
    stomp_spec_tests::poll("the replay", || is_under_way().then_some(()));
    broker.crash_and_restart();
    let http = Http::of(broker);
    assert_eq!(http.view("overview")["contents"]["size"], LETTERS);
    http.order("messages/replay", all_of(DEAD_LETTERS)).expect(200);
    broker.expect_queued(DEAD_LETTERS, []);
}

#[test]
fn a_crash_amid_a_replay_to_a_queue_loses_and_doubles_nothing() {
    let (mut broker, _) = start();
    let worker = broker.worker(QUEUE, &[]);
    replay_across_a_crash(&mut broker, worker, QUEUE);
    broker.expect_queued_numbers(QUEUE, 0..LETTERS);
}

#[test]
fn a_crash_amid_a_replay_to_a_durable_subscription_loses_and_doubles_nothing() {
    let (mut broker, _) = start();
    let worker = broker.durable("app", TOPIC, &[("ack", "client-individual")]);
    replay_across_a_crash(&mut broker, worker, TOPIC);
    let mut subscriber = broker.durable("app", TOPIC, &[]);
    expect_numbers(&mut subscriber, 0..LETTERS);
    subscriber.expect_no_more_from(TOPIC);
}
