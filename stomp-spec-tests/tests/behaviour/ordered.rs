//! The ordered mode, in which nothing passes a message that has failed.

use stomp_spec_tests::{Broker, Frame};

use crate::support::*;

const POLICY: &str = r#"
    [[policy]]
    match = "/queue/work"
    redelivery = { ordered = true, delay = "100ms", limit = 1 }
"#;

#[test]
fn the_queue_waits_until_a_failed_message_succeeds_or_runs_out_of_retries() {
    let settings =
        &[("redelivery-ordered", "TRUE"), ("redelivery-delay", "100"), ("redelivery-limit", "1")][..];
    for (config, on_subscribe, on_send) in
        [(POLICY, &[][..], &[][..]), ("", settings, &[]), ("", &[], settings)]
    {
        let broker = Broker::with_config(config);
        let mut client = consumer_with(&broker, QUEUE, on_subscribe);
        client
            .request_all(["flaky", "doomed", "last"].map(|text| Frame::send(QUEUE, text).with_all(on_send)));
        for (text, succeeds) in
            [("flaky", false), ("flaky", true), ("doomed", false), ("doomed", false), ("last", true)]
        {
            let [message] = client.expect([text]);
            client.expect_idle();
            if succeeds { client.ack(&message) } else { client.nack(&message) }
        }
        expect_waiting(&broker, DEAD_LETTERS, ["doomed"]);
    }
}

#[test]
fn one_message_is_out_at_a_time_however_many_consumers_there_are() {
    let broker = Broker::with_config(POLICY);
    let mut holder = broker.subscriber(QUEUE, "client");
    holder.send_all(QUEUE, &["one", "two"]);
    holder.expect(["one"]);
    let mut other = broker.subscriber(QUEUE, "client");
    other.expect_idle();

    holder.disconnect();
    let [one] = other.expect(["one"]);
    other.expect_idle();
    other.ack(&one);
    other.expect(["two"]);
}

#[test]
fn each_group_waits_on_its_own_and_messages_with_no_group_form_one() {
    let broker = Broker::with_config(POLICY);
    let mut client = broker.subscriber(QUEUE, "client-individual");
    let grouped = |text: &str| Frame::send(QUEUE, text).with("JMSXGroupID", &text[..1]);
    client.request_all(["a1", "a2", "b1", "b2"].map(grouped));
    client.send_all(QUEUE, &["none1", "none2"]);
    let [a1, b1, none1] = client.expect(["a1", "b1", "none1"]);

    client.request(client.nack_for(&a1).with("redelivery-delay", "1h"));
    client.ack(&b1);
    client.expect(["b2"]);
    client.ack(&none1);
    client.expect(["none2"]);
    client.expect_idle();
}

#[test]
fn nothing_passes_a_waiting_retry_after_a_crash() {
    for (config, headers) in [(POLICY, &[][..]), ("", &[("redelivery-ordered", "true")])] {
        let mut broker = Broker::with_config(config);
        let mut client = consumer_with(&broker, QUEUE, headers);
        client.send_all(QUEUE, &["failing", "behind"]);
        let [message] = client.expect(["failing"]);
        let due = now() + 600;
        client.request(client.nack_for(&message).with("redelivery-delay", 600));
        broker.crash_and_restart();

        let mut client = consumer_with(&broker, QUEUE, headers);
        let retry = expect_not_before(&mut client, due, "failing");
        client.ack(&retry);
        client.expect(["behind"]);
    }
}
