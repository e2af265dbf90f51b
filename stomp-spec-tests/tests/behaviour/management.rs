//! Listing and removing jobs through the management destination.

use stomp_spec_tests::{Broker, Frame};

use crate::support::*;

const START: &str = "ACTION_START_TIME";
const END: &str = "ACTION_END_TIME";

/// Schedules the jobs "a" to "d", due at 4000000000001 to 4000000000004, out of that order.
fn schedule_four_jobs(broker: &Broker) {
    let jobs = [
        ("c", "/queue/orders.us", "4000000000003"),
        ("a", "/queue/orders.eu", "4000000000001"),
        ("d", "/topic/orders.eu", "4000000000004"),
        ("b", "/queue/mail", "4000000000002"),
    ];
    let sends = jobs
        .map(|(id, destination, due)| Frame::send(destination, id).with("schedule-id", id).with(TIME, due));
    broker.connect().request_all(sends);
}

/// Filters, and which of the four jobs they match.
const FILTERS: &[(Headers, &str)] = &[
    (&[], "abcd"),
    (&[(JOB_ID, "b")], "b"),
    (&[("AMQ_SCHEDULED_ID", "b")], "b"),
    (&[(JOB_ID, "unknown")], ""),
    (&[(START, "4000000000002"), (END, "4000000000003")], "bc"),
    (&[(START, "4000000000003"), (END, "4000000000002")], ""),
    (&[(START, "4000000000003")], "cd"),
    (&[(END, "4000000000001")], "a"),
    (&[(START, "0"), (END, "2096-10-02T07:06:40.002Z")], "ab"),
    (&[("AMQ_SCHEDULER_ACTION_START_TIME", "4000000000004")], "d"),
    (&[("amq_scheduler_action_end_time", "4000000000002")], "ab"),
    (&[("job-destination", "/queue/orders.eu")], "a"),
    (&[("job-destination", "/queue/orders.*")], "ac"),
    (&[("job-destination", "/queue/>")], "abc"),
    (&[("job-destination", "/queue/orders.*"), (START, "4000000000002")], "c"),
    (&[(JOB_ID, "b"), (START, "4000000000003")], ""),
    (&[(JOB_ID, "b"), ("job-destination", "/queue/orders.*")], ""),
];

fn listed(broker: &Broker, filters: Headers) -> String {
    texts(&browse(broker, filters)).concat()
}

#[test]
fn browse_lists_the_jobs_that_match_every_filter_soonest_first() {
    let broker = Broker::start();
    schedule_four_jobs(&broker);
    for (filters, matches) in FILTERS {
        assert_eq!(listed(&broker, filters), *matches, "{filters:?}");
    }
}

#[test]
fn a_removal_takes_the_jobs_that_match_every_filter_and_no_others() {
    let broker = Broker::start();
    let suits_remove = |filters: Headers| filters.iter().any(|(name, _)| *name != "job-destination");
    for (filters, matches) in FILTERS {
        for action in ["REMOVEALL", "REMOVE"] {
            if action == "REMOVE" && !suits_remove(filters) {
                continue;
            }
            schedule_four_jobs(&broker);
            let receipt = broker.connect().request(management(action).with_all(filters));
            assert_eq!(receipt.number("job-count"), matches.len() as u64, "{action} {filters:?}");
            assert_eq!(
                listed(&broker, &[]),
                "abcd".replace(|job| matches.contains(job), ""),
                "{action} {filters:?}"
            );
        }
    }
}

#[test]
fn a_removal_is_counted_and_survives_a_crash() {
    let mut broker = Broker::start();
    schedule_four_jobs(&broker);
    broker.connect().request(management("REMOVE").with(JOB_ID, "b"));
    broker.crash_and_restart();
    assert_eq!(listed(&broker, &[]), "acd");
    broker.connect().request(management(" removeAll "));
    assert_counted(broker, &[("jobs_removed", 3)]);
}

#[test]
fn a_request_that_is_unclear_is_refused_and_removes_nothing() {
    let broker = Broker::start();
    schedule_four_jobs(&broker);
    let typos = [
        ("ACTION_START", "4000000000002"),
        ("action_end_tim", "4000000000002"),
        ("job-destinaton", QUEUE),
        ("jobId", "b"),
        ("schedule-id", "b"),
        ("scheduledJob", "b"),
        (DELAY, "1000"),
        (START, "yesterday"),
        (END, "1893456000"),
        ("job-destination", "/qeueu/mail"),
        ("job-limit", "1"),
    ];
    assert_each_refused(&broker, &management("REMOVEALL"), &typos);
    for (request, at_fault) in [
        (Frame::send(MANAGEMENT, ""), "AMQ_SCHEDULER_ACTION"),
        (management("PURGE"), "PURGE"),
        (management("REMOVE"), JOB_ID),
        (management("REMOVE").with("job-destination", "/queue/>"), JOB_ID),
        (management("BROWSE"), "reply-to"),
        (management("BROWSE").with("reply-to", QUEUE).with("job-after", "nonsense"), "job-after"),
    ] {
        assert_refused(broker.connect(), request, &[at_fault]);
    }
    assert_eq!(listed(&broker, &[]), "abcd");
}

#[test]
fn a_listed_job_has_its_body_its_headers_and_what_the_broker_knows_of_it() {
    let broker = Broker::start();
    let own =
        [("colour", "red"), ("correlation-id", "17"), ("reply-to", OTHER_QUEUE), (TIME, "4000000000000")];
    let receipt = broker.connect().request(Frame::send_bytes(QUEUE, b"a\0b").with_all(&own));
    let [job] = expect_jobs(&broker, ["a\0b"]);
    assert_headers(&job, &own);
    assert_headers(
        &job,
        &[(JOB_ID, &receipt[JOB_ID]), ("original-destination", QUEUE), ("scheduled-time", "4000000000000")],
    );
}

#[test]
fn a_job_past_its_expires_is_still_listed() {
    let broker = Broker::start();
    let expires = now() + 300;
    broker.connect().request(Frame::send(QUEUE, "job").with(DELAY, "1h").with("expires", expires));
    sleep_past(expires);
    expect_jobs(&broker, ["job"]);
}

#[test]
fn browse_may_reply_to_an_ordinary_queue_and_adds_no_end_marker_unasked() {
    let broker = Broker::start();
    schedule_four_jobs(&broker);
    broker.connect().request(management("BROWSE").with("reply-to", QUEUE));
    expect_waiting(&broker, QUEUE, ["a", "b", "c", "d"]);
}

#[test]
fn a_cursor_pages_through_jobs_that_are_due_together_even_as_they_are_removed() {
    let broker = Broker::start();
    let due = now() + HOUR;
    let mut client = broker.connect();
    client.request_all(["a", "b", "c", "d", "e"].map(|text| Frame::send(QUEUE, text).with(TIME, due)));

    let mut page = browse(&broker, &[("job-limit", "2")]);
    for expected in ["ab", "cd", "e"] {
        assert_eq!(texts(&page).concat(), expected);
        let last = page.pop().unwrap();
        client.request(management("REMOVE").with(JOB_ID, &last[JOB_ID]));
        page = browse(&broker, &[("job-limit", "2"), ("job-after", &last["job-cursor"])]);
    }
    assert!(page.is_empty(), "{page:?}");
}

#[test]
fn thousands_of_jobs_are_listed_and_removed_in_full() {
    let mut broker = Broker::with_config("limits.queue_memory = '256KiB'");
    let first = now() + HOUR;
    let jobs = (0..5000).rev().map(|number| numbered(QUEUE, number, 200).with(TIME, first + number as u64));
    broker.connect().request_all(jobs);
    broker.crash_and_restart();
    assert!(browse(&broker, &[]).iter().map(number_of).eq(0..5000));

    let receipt = broker.connect().request(management("REMOVEALL").with(START, first + 1));
    assert_eq!(receipt.number("job-count"), 4999);
    broker.crash_and_restart();
    assert!(browse(&broker, &[]).iter().map(number_of).eq([0]));
}

#[test]
fn a_message_that_waits_for_its_retry_is_not_a_job() {
    let broker = Broker::start();
    let mut client = consumer_with(&broker, QUEUE, &[("redelivery-delay", "500")]);
    client.request(Frame::send(QUEUE, "failing").with(DELAY, 1));
    let [message] = client.expect(["failing"]);
    client.nack(&message);
    expect_jobs(&broker, []);
    for removal in [management("REMOVE").with(JOB_ID, &message[JOB_ID]), management("REMOVEALL")] {
        assert_eq!(client.request(removal).number("job-count"), 0);
    }
    client.expect(["failing"]);
}
