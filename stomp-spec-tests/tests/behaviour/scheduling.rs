//! Delays, instants, periods and repeats.

use std::collections::HashSet;

use stomp_spec_tests::{Broker, Frame};

use crate::support::*;

#[test]
fn a_job_fires_when_its_headers_say_and_never_early() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "auto");
    for (headers, firings) in [
        (&[(DELAY, "200")][..], &[200][..]),
        (&[(DELAY, "0")], &[0]),
        (&[("amq_scheduled_delay", "100ms")], &[100]),
        (&[(PERIOD, "100")], &[100]),
        (&[(PERIOD, "100"), (REPEAT, "2")], &[100, 200, 300]),
        (&[(DELAY, "0"), (PERIOD, "100"), (REPEAT, "1")], &[100, 200]),
        (&[(DELAY, "250"), (PERIOD, "50"), (REPEAT, "2")], &[250, 300, 350]),
        (&[(DELAY, "100"), (PERIOD, "1h")], &[100]),
        (&[(REPEAT, "2")], &[0, 0, 0]),
    ] {
        println!("with {headers:?}");
        let start = now();
        client.request(Frame::send(QUEUE, "job").with_all(headers));
        for firing in firings {
            expect_not_before(&mut client, start + firing, "job");
        }
        expect_jobs(&broker, []);
        client.expect_no_more_from(QUEUE);
    }
}

#[test]
fn a_job_fires_at_its_instant_and_at_once_if_that_has_passed() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "auto");
    for due in [now() + 300, now() - DAY, 0] {
        client.request(Frame::send(QUEUE, "job").with(TIME, due));
        expect_not_before(&mut client, due, "job");
    }
}

#[test]
fn a_duration_is_milliseconds_or_text() {
    let broker = Broker::start();
    for (text, duration) in
        [("3600000", HOUR), ("2h", 2 * HOUR), ("1h 1s 500ms", HOUR + 1500), ("30days", 30 * DAY)]
    {
        let start = now();
        let due = due_time(&broker, &[(DELAY, text)]);
        assert!((start..=now() + 1).contains(&(due - duration)), "{text} is due in {} ms", due - start);
    }
}

#[test]
fn an_instant_is_epoch_milliseconds_or_rfc_3339() {
    let broker = Broker::start();
    for text in ["4102444800250", "2100-01-01T00:00:00.250Z", "2100-01-01T05:30:00.25+05:30"] {
        assert_eq!(due_time(&broker, &[(TIME, text)]), 4_102_444_800_250, "{text}");
    }
}

#[test]
fn a_bad_value_or_a_misspelt_header_is_refused_and_sends_nothing() {
    let broker = Broker::start();
    let bad = [
        (DELAY, "soon"),
        (DELAY, ""),
        (DELAY, "-5"),
        (DELAY, "1.5"),
        (DELAY, "9223372036854775807"),
        (DELAY, "99999999999999999999999"),
        (PERIOD, "18446744073709551615"),
        (TIME, "1893456000"),
        (TIME, "99999999999"),
        (TIME, "18446744073709551615"),
        (TIME, "2100-01-01"),
        (REPEAT, "-2"),
        (REPEAT, "often"),
        ("AMQ_SCHEDULED_DELY", "1000"),
        ("AMQ_SCHEDULE_DELAY", "1000"),
        ("amq_scheduled_wait", "1000"),
    ];
    assert_each_refused(&broker, &Frame::send(QUEUE, "typo"), &bad);
    expect_waiting(&broker, QUEUE, []);
    expect_jobs(&broker, []);
}

#[test]
fn headers_that_make_no_schedule_together_are_refused() {
    let broker = Broker::start();
    for headers in [
        &[(REPEAT, "-1")][..],
        &[(REPEAT, "-1"), (PERIOD, "0")],
        &[(REPEAT, "1001")],
        &[(REPEAT, "-1"), (PERIOD, "1s"), (CRON, "* * * * *")],
        &[(TIME, "4102444800000"), (CRON, "* * * * *")],
    ] {
        assert_refused(broker.connect(), Frame::send(QUEUE, "").with_all(headers), &[headers[0].0]);
    }
}

#[test]
fn each_firing_has_the_job_id_a_message_id_of_its_own_and_no_scheduling_headers() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "auto");
    let schedule = [(DELAY, "10"), (PERIOD, "10"), (REPEAT, "2"), ("schedule-id", "mine")];
    let receipt = client.request(Frame::send(QUEUE, "job").with_all(&schedule).with("colour", "red"));
    assert_eq!(&receipt[JOB_ID], "mine");
    let firings = client.expect(["job"; 3]);
    for firing in &firings {
        assert_headers(firing, &[(JOB_ID, "mine"), ("colour", "red"), ("destination", QUEUE)]);
        assert_lacks(firing, &schedule.map(|(name, _)| name));
    }
    assert_eq!(HashSet::from(firings.map(|firing| firing["message-id"].to_owned())).len(), 3);
}

#[test]
fn a_fired_message_sent_again_with_its_job_id_is_a_new_job() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let first = client.request(Frame::send(QUEUE, "first").with(DELAY, "1h"));
    let second = client.request(Frame::send(QUEUE, "second").with(DELAY, "2h").with(JOB_ID, &first[JOB_ID]));
    assert_ne!(&first[JOB_ID], &second[JOB_ID]);
    expect_jobs(&broker, ["first", "second"]);
}

#[test]
fn jobs_fire_by_due_time_and_then_in_the_order_sent() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "auto");
    let due = now() + 300;
    // The ids run against the order, and the transaction lets no job fire before all are there.
    let job = |number, due| {
        numbered(QUEUE, number, 0).with(TIME, due).with("schedule-id", 1000 - number).within("t")
    };
    client.request_all([Frame::begin("t"), job(300, due + HOUR)]);
    client.request_all((0..300).map(|number| job(number, due)).chain([Frame::commit("t")]));
    expect_numbers(&mut client, 0..300);
    client.expect_no_more_from(QUEUE);
}

#[test]
fn a_period_runs_between_due_times_and_so_does_not_drift() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "auto");
    let first = now() + 1500;
    client.request(Frame::send(QUEUE, "tick").with(TIME, first).with(PERIOD, "1h").with(REPEAT, -1));
    // A job that is overdue when it arrives has no due time to keep to.
    let arrived = now().max(first);
    client.expect(["tick"]);
    let [job] = expect_jobs(&broker, ["tick"]);
    assert!((first..=arrived).contains(&(job.number("scheduled-time") - HOUR)), "{job:?}");
}

#[test]
fn a_job_that_repeats_for_ever_ends_when_it_is_removed() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "auto");
    let receipt = client.request(Frame::send(QUEUE, "tick").with(PERIOD, 10).with(REPEAT, -1));
    client.expect(["tick"; 10]);
    client.request_all([management("REMOVE").with(JOB_ID, &receipt[JOB_ID]), Frame::send(QUEUE, "removed")]);
    while client.message().text() != "removed" {}
    expect_nothing_for(&mut client, 100, QUEUE);
}

#[test]
fn a_topic_job_goes_to_whoever_subscribes_when_it_fires() {
    let broker = Broker::start();
    broker.connect().request(Frame::send(TOPIC, "tick").with(PERIOD, 50).with(REPEAT, -1));
    for mut subscriber in [(); 2].map(|()| broker.subscriber(TOPIC, "auto")) {
        subscriber.expect(["tick"]);
    }
}

fn reminder(queue: &str, text: &str, delay: &str) -> Frame {
    Frame::send(queue, text).with("schedule-id", "reminder").with(DELAY, delay)
}

#[test]
fn sending_a_schedule_id_again_replaces_the_job() {
    let mut broker = Broker::start();
    broker.connect().request(reminder(QUEUE, "first", "1h"));
    broker.connect().request(reminder(QUEUE, "second", "2h"));
    broker.crash_and_restart();
    expect_jobs(&broker, ["second"]);

    let mut client = broker.subscriber(QUEUE, "auto");
    client.request(reminder(QUEUE, "third", "10"));
    client.expect(["third"]);
    expect_jobs(&broker, []);
}

#[test]
fn a_schedule_id_cannot_move_to_another_destination_while_its_job_waits() {
    let mut broker = Broker::start();
    broker.connect().request(reminder(QUEUE, "first", "1h"));
    broker.crash_and_restart();
    assert_refused(broker.connect(), reminder(OTHER_QUEUE, "second", "1h"), &["schedule-id", "reminder"]);
    expect_jobs(&broker, ["first"]);

    broker.connect().request_all([management("REMOVEALL"), reminder(OTHER_QUEUE, "third", "1h")]);
    expect_jobs(&broker, ["third"]);
}

#[test]
fn even_a_transient_job_is_stored() {
    let mut broker = Broker::start();
    let due = due_time(&broker, &[(DELAY, "1h"), ("persistent", "false")]);
    broker.crash_and_restart();
    let [job] = expect_jobs(&broker, ["job"]);
    assert_eq!(job.number("scheduled-time"), due);
}

#[test]
fn after_downtime_an_overdue_job_fires_once_and_its_repeats_follow_a_period_apart() {
    let mut broker = Broker::start();
    let first = now() + 500;
    broker.connect().request(Frame::send(QUEUE, "tick").with(TIME, first).with(PERIOD, 200).with(REPEAT, 3));
    broker.kill();
    // On a slow machine some firings come before the crash, and those are owed no wait.
    let early_firings = (now() + 200).saturating_sub(first) / 200;
    sleep_past(first + 3 * 200);
    let restart = now();
    broker.start_again();

    let mut client = broker.subscriber(QUEUE, "auto");
    for firing in 0..4_u64 {
        expect_not_before(&mut client, restart + firing.saturating_sub(early_firings) * 200, "tick");
    }
    expect_jobs(&broker, []);
    client.expect_no_more_from(QUEUE);
}
