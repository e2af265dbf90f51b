//! Policy keys that limit a destination's rate, size and age.

use crate::steps::*;

#[test]
fn max_rate_is_shared_by_all_the_consumers_of_a_queue() {
    let broker = broker_with_policy(QUEUE, "max_rate = 20");
    let mut client = broker.client();
    let destinations = [QUEUE, QUEUE, "/queue/*"].into_iter().enumerate();
    client
        .request_all(destinations.map(|(id, destination)| Frame::subscribe_as(&id.to_string(), destination)));
    let start = now();
    broker.publish_texts(QUEUE, &["work"; 9]);
    let messages = (0..9).map(|turn| expect_not_before(&mut client, start + turn * 50, "work"));
    assert_eq!(messages.filter(|message| &message["subscription"] == "2").count(), 3);
}

#[test]
fn max_rate_counts_retries_and_a_new_consumer_does_not_reset_it() {
    let broker = broker_with_policy(QUEUE, "max_rate = 5");
    let start = now();
    broker.publish_texts(QUEUE, &["one", "two"]);
    let mut worker = broker.worker(QUEUE, &[(PREFETCH, "1")]);
    let [first] = worker.expect(["one"]);
    retry_in(&mut worker, &first, 0);
    expect_not_before(&mut worker, start + 200, "one");
    worker.disconnect();
    expect_not_before(&mut broker.listener(QUEUE, &[]), start + 400, "one");
}

#[test]
fn max_rate_holds_for_each_queue_by_itself_and_not_for_browsers() {
    let broker = broker_with_policy("/queue/>", "max_rate = 0.001");
    broker.publish_texts("/queue/work,/queue/other", &["one", "two", "three"]);
    for queue in [QUEUE, OTHER_QUEUE] {
        broker.listener(queue, &[("browser", "true")]).expect(["one", "two", "three"]);
        let mut client = broker.listener(queue, &[]);
        client.expect(["one"]);
        client.expect_idle();
    }
}

#[test]
fn a_paged_queue_at_its_length_or_size_refuses_the_sender_until_it_has_room_also_after_a_crash() {
    // With their headers, 20 of these messages are less than 2,050 KiB.
    for (key, value) in [("max_length", "20"), ("max_bytes", "'2050KiB'")] {
        let mut broker = broker_with_policy(QUEUE, &format!("{key} = {value}"));
        let send = |number| numbered(QUEUE, number, 100 << 10);
        broker.publish((0..20).map(send));
        assert_refused(broker.client(), send(20), &[key, QUEUE]);
        broker.crash_and_restart();
        assert_refused(broker.client(), send(20).with("persistent", false), &[key, QUEUE]);
        broker.expect_queued_numbers(QUEUE, 0..20);
        broker.publish((0..20).map(send));
    }
}

#[test]
fn a_message_that_a_consumer_holds_takes_no_room_and_may_return_to_a_full_queue() {
    let broker = broker_with_policy(QUEUE, "max_length = 1");
    let mut worker = broker.worker(QUEUE, &[(PREFETCH, "1")]);
    broker.publish_texts(QUEUE, &["held"]);
    worker.expect(["held"]);
    broker.publish_texts(QUEUE, &["waiting"]);
    assert_refused(broker.client(), Frame::send(QUEUE, "refused"), &["max_length"]);
    worker.disconnect();
    broker.expect_queued(QUEUE, ["held", "waiting"]);
}

#[test]
fn a_commit_that_would_overfill_a_queue_does_nothing_at_all() {
    let broker = broker_with_policy(QUEUE, "max_length = 2");
    broker.publish_texts(QUEUE, &["waiting"]);
    broker.publish_texts(OTHER_QUEUE, &["input"]);
    let mut client = broker.worker(OTHER_QUEUE, &[]);
    let [input] = client.expect(["input"]);
    let job = Frame::send(OTHER_QUEUE, "job").with(DELAY, HOUR);
    let steps = [client.ack_for(&input), job, Frame::send(QUEUE, "fits"), Frame::send(QUEUE, "too many")];
    let mut frames = transaction(steps, Frame::commit);
    let commit = frames.pop().unwrap();
    client.request_all(frames);
    assert_refused(client, commit, &["max_length", QUEUE]);
    broker.expect_queued(QUEUE, ["waiting"]);
    broker.expect_queued(OTHER_QUEUE, ["input"]);
    expect_jobs(&broker, []);
}

#[test]
fn a_fired_job_and_a_dead_letter_go_in_over_the_limit() {
    let broker = broker_with_policy(QUEUE, "max_length = 1");
    broker.publish([
        Frame::send(QUEUE, "waiting"),
        Frame::send(QUEUE, "fired").with(DELAY, 1),
        Frame::send(OTHER_QUEUE, "dead").with("dead-letter-to", QUEUE),
    ]);
    let_timers_run(&broker, 1);
    let mut worker = broker.worker(OTHER_QUEUE, &[]);
    let [message] = worker.expect(["dead"]);
    reject(&mut worker, &message);
    broker.expect_queued(QUEUE, ["waiting", "fired", "dead"]);
}

#[test]
fn overflow_may_drop_the_oldest_and_counts_them() {
    for limit in ["max_length = 2", "max_bytes = '25KiB'"] {
        let broker = broker_with_policy(QUEUE, &format!("{limit}\noverflow = 'drop'"));
        broker.publish((0..3).map(|number| numbered(QUEUE, number, 10 << 10)));
        broker.publish(transaction((3..6).map(|number| numbered(QUEUE, number, 10 << 10)), Frame::commit));
        broker.expect_queued_numbers(QUEUE, 4..6);
        broker.expect_queued(DEAD_LETTERS, []);
        assert_counted(broker, &[("dropped", 4)]);
    }
}

#[test]
fn overflow_may_dead_letter_the_oldest_of_a_paged_queue_and_a_crash_loses_none() {
    let mut broker = broker_with_policy(QUEUE, "max_length = 500\noverflow = 'dead-letter'");
    broker.publish((0..1500).map(|number| numbered(QUEUE, number, 1024)));
    broker.crash_and_restart();
    let mut dead_letters = broker.listener(DEAD_LETTERS, &[]);
    let first = dead_letters.message();
    assert_eq!((number_of(&first), &first["original-destination"]), (0, QUEUE));
    assert_mentions(&first["dlqDeliveryFailureCause"], &["max_length"]);
    expect_numbers(&mut dead_letters, 1..1000);
    broker.expect_queued_numbers(QUEUE, 1000..1500);
}

#[test]
fn a_limit_on_a_topic_holds_for_each_durable_subscription() {
    let broker = broker_with_policy(TOPIC, "max_length = 2\noverflow = 'drop'");
    broker.durable("early", TOPIC, &[]).disconnect();
    broker.publish_texts(TOPIC, &["one", "two"]);
    broker.durable("late", TOPIC, &[]).disconnect();
    broker.publish_texts(TOPIC, &["three"]);
    broker.durable("early", TOPIC, &[]).expect(["two", "three"]);
    broker.durable("late", TOPIC, &[]).expect(["three"]);
}

#[test]
fn a_lifetime_is_for_messages_with_no_expiry_and_starts_when_a_job_fires() {
    let broker = broker_with_policy(QUEUE, "lifetime = '1h'");
    let start = now();
    broker.publish([
        Frame::send("/queue/work,/queue/other", "default"),
        Frame::send(QUEUE, "own").with("expires", start + DAY),
        Frame::send(QUEUE, "fired").with(DELAY, 200),
    ]);
    let expiries =
        broker.expect_queued(QUEUE, ["default", "own", "fired"]).map(|message| message.number("expires"));
    let [default, own, fired] = expiries;
    assert!((start..=now()).contains(&(default - HOUR)) && (start + 200..=now()).contains(&(fired - HOUR)));
    assert_eq!(own, start + DAY);
    assert_eq!(broker.expect_queued(OTHER_QUEUE, ["default"])[0].number("expires"), 0);
}

#[test]
fn a_message_expires_at_the_end_of_its_lifetime_and_its_dead_letter_does_not() {
    let mut broker = broker_with_policy("/queue/>", "lifetime = '200ms'");
    let start = now();
    broker.publish([Frame::send(QUEUE, "stale").with("persistent", true)]);
    broker.crash_and_restart();
    let dead_letter = expect_not_before(&mut broker.listener(DEAD_LETTERS, &[]), start + 200, "stale");
    assert_eq!(dead_letter.number("expires"), 0);
}

#[test]
fn idle_timeout_removes_subscriptions_and_virtual_queues_that_have_no_consumer() {
    let (topic, queue) = ("/topic/VirtualTopic.Orders", "/queue/Consumer.A.VirtualTopic.Orders");
    let policy = |pattern| format!("[[policy]]\nmatch = '{pattern}'\nidle_timeout = '200ms'\n");
    let mut broker = Broker::with_config(&[topic, "/queue/>"].map(policy).concat());
    broker.durable("before the crash", topic, &[]).disconnect();
    broker.durable("no policy", TOPIC, &[]).disconnect();
    broker.crash_and_restart();
    broker.durable("after the crash", topic, &[]).disconnect();
    broker.listener(queue, &[]).disconnect();
    let mut attached = broker.durable("attached", topic, &[]);
    broker.publish([topic, TOPIC, QUEUE].map(|destination| Frame::send(destination, "sent")));
    let_timers_run(&broker, 1500);

    attached.expect(["sent"]);
    attached.expect_no_more_from(topic);
    broker.durable("no policy", TOPIC, &[]).expect(["sent"]);
    broker.expect_queued(QUEUE, ["sent"]);
    broker.expect_queued(queue, []);
    for client_id in ["before the crash", "after the crash"] {
        assert_refused(broker.client_named(client_id), delete_subscription(ARCHIVE), &[ARCHIVE]);
    }
}

#[test]
fn a_subscription_outlasts_a_crash_and_an_absence_shorter_than_its_idle_timeout() {
    let mut broker = broker_with_policy(TOPIC, "idle_timeout = '1h'");
    broker.durable("app", TOPIC, &[]).disconnect();
    broker.publish_texts(TOPIC, &["kept"]);
    broker.crash_and_restart();
    let_timers_run(&broker, 50);
    broker.durable("app", TOPIC, &[]).expect(["kept"]);
}

#[test]
fn the_most_specific_policy_wins_key_by_key() {
    let broker = broker_with_policy(
        "/queue/>",
        "max_length = 1\noverflow = 'drop'\n[[policy]]\nmatch = '/queue/work'\nmax_length = 2",
    );
    broker.publish_texts("/queue/work,/queue/other", &["one", "two", "three"]);
    broker.expect_queued(QUEUE, ["two", "three"]);
    broker.expect_queued(OTHER_QUEUE, ["three"]);
}

#[test]
fn a_bad_value_stops_the_start_with_its_key_and_line() {
    for (key, value) in [
        ("max_rate", "0"),
        ("max_length", "-1"),
        ("max_bytes", "'huge'"),
        ("overflow", "'block'"),
        ("lifetime", "'a while'"),
        ("idle_timeout", "'a while'"),
        ("retain", "-1"),
        ("duplicate_window", "'a while'"),
    ] {
        let config = format!("[[policy]]\nmatch = '/queue/>'\n{key} = {value}");
        assert_mentions(&Launch::on_free_port().config(&config).failure(), &[key, "line 3"]);
    }
}

#[test]
fn a_message_that_could_never_fit_is_refused_and_pushes_out_no_other() {
    let broker = broker_with_policy(QUEUE, "max_bytes = 10000\noverflow = 'drop'");
    broker.publish_texts(QUEUE, &["small"]);
    assert_refused(broker.client(), numbered(QUEUE, 0, 20_000), &["max_bytes", QUEUE]);
    broker.expect_queued(QUEUE, ["small"]);
}

#[test]
fn a_burst_that_a_consumer_has_room_for_does_not_fill_the_queue() {
    let broker = broker_with_policy(QUEUE, "max_length = 10");
    let mut worker = broker.worker(QUEUE, &[]);
    broker.publish((0..300).map(|number| numbered(QUEUE, number, 10)));
    expect_numbers(&mut worker, 0..300);
}

#[test]
fn a_virtual_topics_queue_gives_its_copies_its_own_lifetime() {
    let queue = "/queue/Consumer.A.VirtualTopic.Orders";
    let broker = broker_with_policy("/queue/Consumer.>", "lifetime = '1h'");
    let mut client = broker.listener(queue, &[]);
    let start = now();
    broker.publish_texts("/topic/VirtualTopic.Orders", &["order"]);
    assert!((start..=now()).contains(&(client.message().number("expires") - HOUR)));
}
