//! What the broker does with options that are other brokers', mistyped, or printed in unusual ways.
//! `compatibility.rs` has the long list of which are taken.

use crate::steps::*;

const TO_DEAD_LETTER_QUEUE: Headers =
    &[("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "DLQ.work")];

/// The options that the log says are ignored, once for each line.
fn ignored_options(broker: &Broker) -> Vec<String> {
    broker.events().iter().filter_map(|event| event["option"].as_str().map(String::from)).collect()
}

#[test]
fn rabbitmqs_dead_letter_key_names_a_queue_under_the_default_exchange_only() {
    let broker = Broker::start();
    let to_exchange: Headers = &[("x-dead-letter-exchange", "errors"), TO_DEAD_LETTER_QUEUE[1]];
    let outranked = [TO_DEAD_LETTER_QUEUE, &[("dead-letter-to", OTHER_QUEUE)]].concat();
    for (on_send, on_subscribe, expected) in [
        (TO_DEAD_LETTER_QUEUE, &[][..], "/queue/DLQ.work"),
        (&[], TO_DEAD_LETTER_QUEUE, "/queue/DLQ.work"),
        (to_exchange, to_exchange, DEAD_LETTERS),
        (&outranked, &[], OTHER_QUEUE),
    ] {
        let mut worker = broker.worker(QUEUE, on_subscribe);
        broker.publish([Frame::send(QUEUE, "poison").with_all(on_send)]);
        let [message] = worker.expect(["poison"]);
        assert_headers(&message, on_send);
        reject(&mut worker, &message);
        worker.disconnect();
        broker.expect_queued(expected, ["poison"]);
    }
}

#[test]
fn a_user_who_may_not_send_to_rabbitmqs_dead_letter_queue_gets_the_policys() {
    let broker = Broker::with_config(
        "[[user]]\nname = 'app'\npassword = 'secret'\nsend = ['/queue/work']\nsubscribe = ['/queue/>']",
    );
    let log_in = || broker.connect_with(&[("login", "app"), ("passcode", "secret")]);
    let mut client = log_in();
    client.request(Frame::subscribe("/queue/>").with("ack", "client").with_all(TO_DEAD_LETTER_QUEUE));
    client.request(Frame::send(QUEUE, "poison").with_all(TO_DEAD_LETTER_QUEUE));
    let [message] = client.expect(["poison"]);
    reject(&mut client, &message);
    assert_headers(&client.message(), &[("destination", DEAD_LETTERS)]);
    assert_refused(log_in(), Frame::send(QUEUE, "").with("dead-letter-to", "/queue/DLQ.work"), &["may not"]);
}

#[test]
fn an_option_with_no_counterpart_is_passed_on_and_logged_once() {
    let broker = Broker::start();
    let options = [
        ("x-queue-name", "q"),
        ("x-max-length", "1"),
        ("redelivery-count", "2"),
        ("expiration", "12/30"),
        ("schedule-id", "7"),
        ("_AMQ_ORIG_ADDRESS", "a"),
    ];
    broker.publish(
        ["one", "two"].map(|text| Frame::send(QUEUE, text).with_all(&options).with("x-request-id", text)),
    );
    for message in broker.listener(QUEUE, &[("X-Queue-Name", "q")]).expect(["one", "two"]) {
        assert_headers(&message, &options);
        assert_headers(&message, &[("expires", "0")]);
    }
    let (mut logged, mut names) = (ignored_options(&broker), options.map(|(name, _)| name));
    logged.sort();
    names.sort_unstable();
    assert_eq!(logged, names);
}

#[test]
fn the_log_of_ignored_options_is_bounded_and_keeps_names_as_text() {
    let broker = Broker::start();
    let name = |number: usize| format!("_AMQ_{number}\n\"\u{1b}{}", "é".repeat(500));
    broker.publish((0..400).map(|number| Frame::send(TOPIC, "").with(&name(number), 1)));
    let logged = ignored_options(&broker);
    assert_eq!(logged.len(), 256);
    assert!(
        logged
            .iter()
            .enumerate()
            .all(|(number, text)| (20..=100).contains(&text.len()) && name(number).starts_with(text))
    );
}

#[test]
fn auto_delete_and_exclusive_delete_nothing_from_a_queue() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["one", "two"]);
    let mut worker = broker.worker(QUEUE, &[("auto-delete", "true"), ("exclusive", "True"), (PREFETCH, "1")]);
    worker.expect(["one"]);
    worker.disconnect();
    broker.expect_queued(QUEUE, ["one", "two"]);
}

#[test]
fn rabbitmqs_single_active_consumer_is_an_exclusive_one() {
    let broker = Broker::start();
    let [mut active, mut standby] =
        [(); 2].map(|()| broker.listener(QUEUE, &[("x-single-active-consumer", "true")]));
    broker.publish_texts(QUEUE, &["one", "two"]);
    active.expect(["one", "two"]);
    standby.expect_idle();
}

#[test]
fn rabbitmqs_queue_name_names_a_durable_subscription_in_place_of_its_id() {
    let broker = Broker::start();
    let durable = [("durable", "1"), ("auto-delete", ""), ("x-queue-name", "archive")];
    broker.publish([Frame::subscribe_as("one", TOPIC).with_all(&durable), Frame::unsubscribe("one")]);
    broker.publish_texts(TOPIC, &["kept"]);
    let mut client = broker.client();
    client.request(Frame::subscribe_as("two", TOPIC).with_all(&durable));
    client.expect(["kept"]);
    client.request(Frame::unsubscribe("two").with("destination", TOPIC).with_all(&durable));
    broker.publish_texts(TOPIC, &["for nobody"]);
    assert_counted(broker, &[("unrouted", 1)]);
}

#[test]
fn a_subscription_that_is_not_durable_on_activemq_leaves_nothing_that_fills() {
    let broker = Broker::start();
    for headers in [
        &[("durable", "true")][..],
        &[("durable", "true"), ("auto-delete", "false"), ("x-queue-name", "news"), (PREFETCH, "1")],
    ] {
        broker.listener(TOPIC, headers).disconnect();
    }
    broker.publish_texts(TOPIC, &["for nobody"]);
    assert_counted(broker, &[("unrouted", 1)]);
}

#[test]
fn an_ack_or_nack_may_repeat_all_the_headers_of_its_message() {
    let broker = Broker::start();
    let mut worker = broker.worker(QUEUE, &[]);
    let own = [("redelivery-count", "2"), ("redelivery-delay", "0"), ("AMQ_SCHEDULED_ID", "a"), ("id", "42")];
    broker.publish([Frame::send_bytes(QUEUE, b"hello").with_all(&own)]);
    for command in ["NACK", "ACK"] {
        let [message] = worker.expect(["hello"]);
        assert_headers(&message, &[("content-length", "5")]);
        worker.request(Frame { headers: message.headers, ..Frame::new(command) });
    }
    worker.disconnect();
    broker.expect_queued(QUEUE, []);
    assert_counted(broker, &[("stale_acks", 0)]);
}

#[test]
fn booleans_numbers_and_times_are_read_as_languages_print_them() {
    let broker = Broker::start();
    let mut client = broker.listener(QUEUE, &[]);
    for (name, values, expected) in [
        ("persistent", &["1", "True", "yes", "None", "maybe"][..], Some("true")),
        ("persistent", &["", "0", "False", "off"], None),
        ("priority", &["7.0", "+7", "7L"], Some("7")),
        ("priority", &["", "undefined"], Some("4")),
        ("expires", &["4.1024448E12", "4102444800000.0", "2100-01-01 00:00:00 UTC"], Some("4102444800000")),
        ("expires", &["-1", "null", "9223372036854775807"], Some("0")),
    ] {
        for value in values {
            client.request(Frame::send(QUEUE, "").with(name, value));
            assert_eq!(client.message().header(name), expected, "{name}:{value}");
        }
    }
}

#[test]
fn every_numeric_option_takes_every_way_to_write_a_number() {
    let broker = Broker::start();
    let mut client = broker.client();
    for value in ["1", "+1", "1.0", "1e0", "1L"] {
        for name in ["redelivery-multiplier", "redelivery-jitter", "redelivery-limit", "redelivery-delay"] {
            client.request(Frame::send(QUEUE, "").with(name, value));
        }
        broker.listener("/queue/other", &[("consumerMaxRate", value), ("redelivery-multiplier", value)]);
    }
    let below_one = Frame::send(QUEUE, "").with("redelivery-multiplier", "0L");
    assert_refused(client, below_one, &["redelivery-multiplier", "at least 1"]);
}

#[test]
fn a_capital_m_is_refused_wherever_a_header_gives_a_duration() {
    let broker = Broker::start();
    for name in [DELAY, PERIOD, "x-delay", "expiration", "redelivery-delay", "redelivery-max-delay"] {
        assert_refused(
            broker.client(),
            Frame::send(QUEUE, "").with(name, "5M"),
            &[name, "minutes or months"],
        );
    }
}

#[test]
fn a_near_miss_is_refused_with_the_name_that_was_meant() {
    let broker = Broker::start();
    for (frame, typo, name) in [
        (Frame::send(QUEUE, ""), "AMQ-SHEDULED-DELAY", DELAY),
        (Frame::send(QUEUE, ""), "redelivery-dealy", "redelivery-delay"),
        (Frame::send(QUEUE, ""), "_AMQ_DUP_ID", DUPLICATE_ID),
        (Frame::send(QUEUE, "").with(CRON, "@daily"), "schedule-timezon", "schedule-timezone"),
        (Frame::subscribe(TOPIC), "activemq.subscription-name", SUBSCRIPTION_NAME),
        (Frame::subscribe(QUEUE), "selecter", "selector"),
    ] {
        assert_refused(broker.client(), frame.with(typo, 1), &[typo, &format!("looks like {name}")]);
    }
}

#[test]
fn a_name_with_a_prefix_of_its_own_is_a_queue_as_on_activemq() {
    let broker = Broker::start();
    broker.publish_texts("/app/orders", &["hello"]);
    let [message] = broker.expect_queued("/app/orders", ["hello"]);
    assert_headers(&message, &[("destination", "/queue//app/orders")]);
}

#[test]
fn a_step_from_a_start_fires_at_each_multiple() {
    let (broker, start) = (Broker::start(), now());
    let due = due_time(&broker, &[(CRON, "0/5 * * * *"), ("schedule-timezone", "UTC")]);
    assert!(due.is_multiple_of(5 * MINUTE) && (start..=now() + 5 * MINUTE).contains(&due), "{due}");
}
