//! The broker's main job from end to end.

use stomp_spec_tests::{Broker, Frame};

use crate::support::*;

#[test]
fn a_message_is_scheduled_listed_retried_and_dead_lettered_with_a_crash_after_each_step() {
    let mut broker = Broker::with_config(
        r#"
        [[policy]]
        match = "/queue/>"
        redelivery = { delay = "400ms", multiplier = 2, limit = 2 }
        "#,
    );
    let job = Frame::send(QUEUE, "invoice").with("schedule-id", "invoice-7").with("customer", "Ada");
    broker.connect().request(job.clone().with(DELAY, "1h"));
    broker.crash_and_restart();

    let [listed] = expect_jobs(&broker, ["invoice"]);
    assert_headers(&listed, &[(JOB_ID, "invoice-7"), ("original-destination", QUEUE)]);
    // Only now is the job brought forward, so that a slow restart cannot fire it before it is listed.
    let mut due = now() + 800;
    broker.connect().request(job.with(TIME, due));
    broker.crash_and_restart();

    let mut consumer = broker.subscriber(QUEUE, "client");
    let first = expect_not_before(&mut consumer, due, "invoice");
    let identity = [("message-id", &first["message-id"]), (JOB_ID, "invoice-7"), ("customer", "Ada")];
    broker.crash_and_restart();

    for back_off in [400, 800, 0] {
        let mut consumer = broker.subscriber(QUEUE, "client");
        let message = expect_not_before(&mut consumer, due, "invoice");
        assert_headers(&message, &identity);
        due = now() + back_off;
        consumer.nack(&message);
        broker.crash_and_restart();
    }

    let [dead_letter] = expect_waiting(&broker, DEAD_LETTERS, ["invoice"]);
    assert_headers(&dead_letter, &identity);
    assert_eq!(&dead_letter["original-destination"], QUEUE);
    broker.crash_and_restart();

    expect_jobs(&broker, []);
    expect_waiting(&broker, QUEUE, []);
    expect_waiting(&broker, DEAD_LETTERS, []);
}
