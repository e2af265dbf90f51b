use super::*;

#[track_caller]
fn await_hold_up(broker: &Broker, cause: impl Into<Value>) -> Value {
    Http::of(broker).await_view("queue?queue=work", "/held_up_by", cause)
}

#[test]
fn no_consumer_then_a_selector_then_a_full_prefetch_then_nothing() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["a", "b"]);
    await_hold_up(&broker, "no_consumer");
    let picky = broker.worker(QUEUE, &[("selector", "colour = 'red'")]);
    await_hold_up(&broker, "selector");
    picky.disconnect();
    let mut worker = broker.worker(QUEUE, &[(PREFETCH, "1")]);
    let first = worker.message();
    assert_eq!(await_hold_up(&broker, "prefetch_full")["consumer_list"][0]["unacknowledged"], 1);
    worker.ack(&first);
    await_hold_up(&broker, Value::Null);
}

#[test]
fn the_rate_of_the_queue_or_of_its_consumer() {
    let by_policy = (broker_with_policy(QUEUE, "max_rate = 0.01"), &[][..]);
    for (broker, headers) in [by_policy, (Broker::start(), &[("consumerMaxRate", "0.01")])] {
        broker.publish_texts(QUEUE, &["a", "b", "c"]);
        let _listener = broker.listener(QUEUE, headers);
        await_hold_up(&broker, "rate");
    }
}

#[test]
fn a_retry_that_is_not_due_or_that_keeps_the_order() {
    for (ordered, cause) in [("false", "retry_delay"), ("true", "ordered_retry")] {
        let broker = Broker::start();
        broker.publish_texts(QUEUE, &["a", "b"]);
        let mut worker = broker.worker(QUEUE, &[("redelivery-ordered", ordered), (PREFETCH, "2")]);
        let message = worker.message();
        retry_in(&mut worker, &message, HOUR);
        assert_eq!(await_hold_up(&broker, cause)["retries"], 1);
    }
}

#[test]
fn a_group_whose_consumer_is_busy() {
    let broker = Broker::start();
    let mut busy = broker.worker(QUEUE, &[(PREFETCH, "1")]);
    broker.publish(["a", "b"].map(|text| Frame::send(QUEUE, text).with(GROUP, "g")));
    busy.expect(["a"]);
    let _free = broker.worker(QUEUE, &[]);
    await_hold_up(&broker, "group");
}

#[test]
fn a_slow_connection_and_a_consumer_on_standby() {
    let broker = Broker::with_config("limits.unacknowledged = 1000");
    let _workers = [(); 2].map(|()| broker.worker(QUEUE, &[("activemq.exclusive", "true")]));
    fill(&broker, 5);
    assert_eq!(await_hold_up(&broker, "slow_connection")["consumer_list"][1]["held_up_by"], "standby");
}

#[test]
fn a_queue_that_refuses_senders_is_flagged_although_its_consumer_is_busy() {
    // A message counts as 256 bytes more than its headers and body.
    for (policy, key) in [("max_length = 2", "max_length"), ("max_bytes = 700", "max_bytes")] {
        let broker = broker_with_policy(QUEUE, policy);
        let mut worker = broker.worker(QUEUE, &[(PREFETCH, "1")]);
        broker.publish_texts(QUEUE, &["a"]);
        let first = worker.message();
        broker.publish_texts(QUEUE, &["b", "c"]);
        assert_refused(broker.client(), Frame::send(QUEUE, "d"), &["is full", key]);
        let queue = await_hold_up(&broker, "prefetch_full");
        assert_eq!((&queue["limit_reached"], &queue["severity"]), (&json!(key), &json!(6)));

        worker.ack(&first);
        worker.expect(["b"]);
        let queue = await_hold_up(&broker, "prefetch_full");
        assert_eq!((&queue["limit_reached"], &queue["severity"]), (&Value::Null, &json!(0)));
    }
}

#[test]
fn a_queue_that_drops_its_oldest_message_is_not_flagged_as_full() {
    let broker = broker_with_policy(QUEUE, "max_length = 1\noverflow = 'drop'");
    broker.publish_texts(QUEUE, &["a", "b"]);
    assert_eq!(await_hold_up(&broker, "no_consumer")["limit_reached"], Value::Null);
}

#[test]
fn what_a_bridge_pushes_waits_for_the_bridge_and_not_for_a_consumer() {
    let refusing = Broker::with_config(&user("peer", ""));
    let url = format!("stomp://{}", refusing.address());
    let broker =
        Broker::with_config(&format!("[[bridge]]\nurl = '{url}'\npush = ['{QUEUE}', '/topic/news']"));
    let http = Http::of(&broker);
    http.await_view("subscriptions", "/total", 1);
    for destination in [QUEUE, "/topic/news", "/queue/other"] {
        broker.publish_texts(destination, &["a"]);
    }
    await_hold_up(&broker, "bridge_down");
    http.await_view("subscriptions", "/items/0/held_up_by", "bridge_down");
    http.await_view("queue?queue=other", "/held_up_by", "no_consumer");
}
