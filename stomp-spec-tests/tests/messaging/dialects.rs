//! The headers that Artemis's and RabbitMQ's clients send.

use crate::steps::*;

#[test]
fn a_delay_or_a_delivery_time_makes_a_job_that_survives_a_crash() {
    let mut broker = Broker::start();
    let due = now() + 300;
    broker.publish([
        Frame::send(QUEUE, "artemis").with("_AMQ_SCHED_DELIVERY", due),
        Frame::send(OTHER_QUEUE, "rabbitmq").with("x-delay", 300),
    ]);
    broker.crash_and_restart();
    for (queue, text) in [(QUEUE, "artemis"), (OTHER_QUEUE, "rabbitmq")] {
        let fired = expect_not_before(&mut broker.listener(queue, &[]), due, text);
        assert!(fired.header(JOB_ID).is_some());
        assert_lacks(&fired, &["_AMQ_SCHED_DELIVERY", "x-delay"]);
    }
}

#[test]
fn as_in_artemis_a_time_wins_over_a_delay_unless_it_is_zero() {
    let broker = Broker::start();
    let start = now();
    assert_eq!(due_time(&broker, &[(TIME, &(start + DAY).to_string()), (DELAY, "1h")]), start + DAY);
    let due = due_time(&broker, &[(TIME, "0"), (DELAY, "1h")]);
    assert!((start..=now() + 1).contains(&(due - HOUR)));
}

#[test]
fn expiration_is_a_lifetime_that_starts_after_any_delay() {
    let broker = Broker::start();
    let mut client = broker.listener(QUEUE, &[]);
    for delay in [None, Some(200)] {
        let earliest = now() + delay.unwrap_or(0);
        let send = Frame::send(QUEUE, "fresh").with("expiration", HOUR);
        broker.publish([delay.iter().fold(send, |send, delay| send.with("x-delay", delay))]);
        let [message] = client.expect(["fresh"]);
        assert!((earliest..=now()).contains(&(message.number("expires") - HOUR)), "{message:?}");
    }
}

#[test]
fn a_message_past_its_expiration_is_not_delivered() {
    let broker = Broker::start();
    broker.publish([Frame::send(QUEUE, "stale").with("expiration", 50)]);
    sleep_past(now() + 50);
    broker.expect_queued(QUEUE, []);
}

#[test]
fn artemiss_group_id_is_the_same_group_as_activemqs() {
    let broker = Broker::start();
    let mut owner = broker.listener(QUEUE, &[]);
    broker.publish([Frame::send(QUEUE, "one").with(GROUP, "a")]);
    owner.expect(["one"]);
    let _rival = broker.listener(QUEUE, &[("activemq.priority", "5")]);
    broker.publish([Frame::send(QUEUE, "two").with("_AMQ_GROUP_ID", "a")]);
    owner.expect(["two"]);
}

#[test]
fn a_window_size_limits_unacknowledged_bytes_and_always_lets_one_message_through() {
    let broker = Broker::start();
    for (window, at_once) in [("0", 1), ("100", 1), ("30000", 3)] {
        let queue = new_queue();
        broker.publish((0..5).map(|number| numbered(&queue, number, 10_000)));
        let mut worker = broker.worker(&queue, &[("consumer-window-size", window)]);
        let first = worker.message();
        expect_numbers(&mut worker, 1..at_once);
        worker.expect_idle();
        worker.ack(&first);
        expect_numbers(&mut worker, [at_once]);
    }
}

#[test]
fn a_window_size_of_minus_one_is_no_limit() {
    let broker = Broker::start();
    broker.publish((0..1500).map(|number| numbered(QUEUE, number, 100)));
    expect_numbers(&mut broker.worker(QUEUE, &[("consumer-window-size", "-1")]), 0..1500);
}

#[test]
fn a_routing_type_decides_what_a_name_with_no_prefix_is() {
    let broker = Broker::start();
    for (routing, prefixed) in [("ANYCAST", "/queue/a"), ("MULTICAST", "/topic/a"), ("multicast", "/topic/a")]
    {
        let mut client = broker.listener("a", &[("subscription-type", routing)]);
        broker.publish(["a", prefixed].map(|name| Frame::send(name, name).with("destination-type", routing)));
        for message in client.expect(["a", prefixed]) {
            assert_eq!(&message["destination"], prefixed);
        }
        client.disconnect();
    }
}

#[test]
fn a_routing_type_that_is_unknown_or_contradicts_the_prefix_is_refused() {
    let broker = Broker::start();
    for (destination, routing) in [(QUEUE, "MULTICAST"), (TOPIC, "ANYCAST"), ("a", "BROADCAST")] {
        assert_each_refused(&broker, &Frame::send(destination, ""), &[("destination-type", routing)]);
        assert_each_refused(&broker, &Frame::subscribe(destination), &[("subscription-type", routing)]);
    }
}

#[test]
fn rabbitmqs_name_for_an_existing_queue_is_that_queue() {
    let broker = Broker::start();
    broker.publish([QUEUE, "/amq/queue/work"].map(|name| Frame::send(name, name)));
    broker.expect_queued("/amq/queue/work", [QUEUE, "/amq/queue/work"]);
}

#[test]
fn rabbitmqs_durable_flag_asks_nothing_more_of_a_queue() {
    let broker = Broker::start();
    broker.listener(QUEUE, &[("durable", "true"), ("auto-delete", "false")]).expect_no_more_from(QUEUE);
}

#[test]
fn an_exchange_is_refused_by_name() {
    let broker = Broker::start();
    for frame in [Frame::send("/exchange/logs/info", ""), Frame::subscribe("/exchange/logs/info")] {
        assert_refused(broker.client(), frame, &["/exchange/logs/info"]);
    }
}

#[test]
fn a_bad_value_is_refused_under_the_name_that_the_client_used() {
    let broker = Broker::start();
    let headers = [("x-delay", "soon"), ("expiration", "5M"), ("_AMQ_SCHED_DELIVERY", "1700000000")];
    assert_each_refused(&broker, &Frame::send(QUEUE, ""), &headers);
}

#[test]
fn the_hash_wildcard_is_refused_with_its_counterpart() {
    let refusal = Broker::start().client().refusal_of(Frame::subscribe("/topic/news.#"));
    assert_mentions(refusal.text(), &["/topic/news.#", "Write >"]);
}

#[test]
fn workers_share_a_durable_subscription_in_rabbitmqs_spelling() {
    let broker = Broker::start();
    let workers = [(); 2].map(|()| broker.listener(TOPIC, &[("durable", "true"), ("auto-delete", "false")]));
    broker.publish_texts(TOPIC, &["news"; 4]);
    for mut worker in workers {
        worker.expect(["news"; 2]);
        worker.expect_idle();
    }
}
