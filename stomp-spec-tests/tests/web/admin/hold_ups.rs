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
