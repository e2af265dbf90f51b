//! Cron schedules and their time zones.

use std::fs;

use stomp_spec_tests::{Broker, Frame, Launch};

use crate::support::*;

const ZONE: &str = "schedule-timezone";

/// A day in UTC.
struct Date {
    month: u64,
    day: u64,
    /// Sunday is 0.
    weekday: u64,
}

impl Date {
    fn of(instant: u64) -> Self {
        let text = rfc_3339(instant);
        // The epoch was a Thursday.
        Self {
            month: text[5..7].parse().unwrap(),
            day: text[8..10].parse().unwrap(),
            weekday: (instant / DAY + 4) % 7,
        }
    }
}

type DayFilter = fn(Date) -> bool;

/// A job with these headers is next due at `time_of_day` in UTC, on the first day that passes the filter.
#[track_caller]
fn assert_next_due(broker: &Broker, headers: Headers, time_of_day: u64, filter: DayFilter) {
    let next_after = |instant: u64| {
        let mut candidates = (instant / DAY..).map(|day| day * DAY + time_of_day);
        candidates.find(|&due| due > instant && filter(Date::of(due))).unwrap()
    };
    let start = now();
    let due = due_time(broker, headers);
    assert!([next_after(start), next_after(now())].contains(&due), "{headers:?} is due at {}", rfc_3339(due));
}

#[test]
fn an_expression_means_what_it_means_to_unix_cron() {
    let broker = Broker::with_config("timezone = 'UTC'");
    let cases: [(&str, u64, DayFilter); 8] = [
        ("30 9 * * *", 9 * HOUR + 30 * MINUTE, |_| true),
        ("15 30 9 * * *", 9 * HOUR + 30 * MINUTE + 15_000, |_| true),
        ("0 0 * * MON-wed", 0, |date| (1..=3).contains(&date.weekday)),
        ("0 0 * * 7", 0, |date| date.weekday == 0),
        ("0 0 1 JAN,JUL *", 0, |date| date.day == 1 && date.month % 6 == 1),
        ("0 0 */10 * *", 0, |date| date.day % 10 == 1),
        ("0 0 15 * FRI", 0, |date| date.day == 15 || date.weekday == 5),
        ("0 0 29 2 *", 0, |date| (date.month, date.day) == (2, 29)),
    ];
    for (expression, time_of_day, filter) in cases {
        assert_next_due(&broker, &[(CRON, expression)], time_of_day, filter);
    }
}

#[test]
fn an_expression_is_read_in_the_jobs_zone_or_else_the_brokers() {
    let by_file = Broker::with_config("timezone = 'Asia/Tokyo'");
    let by_system = Launch::on_free_port().env("TZ", "Asia/Tokyo").start();
    for broker in [by_file, by_system] {
        assert_next_due(&broker, &[(CRON, "0 12 * * *")], 3 * HOUR, |_| true);
        assert_next_due(
            &broker,
            &[(CRON, "0 12 * * *"), (ZONE, "Asia/Kolkata")],
            6 * HOUR + 30 * MINUTE,
            |_| true,
        );
    }
}

#[test]
fn a_zone_follows_its_summer_time() {
    let broker = Broker::start();
    let noon_in_new_york = |expression| [(CRON, expression), (ZONE, "America/New_York")];
    assert_next_due(&broker, &noon_in_new_york("0 12 * 1 *"), 17 * HOUR, |date| date.month == 1);
    assert_next_due(&broker, &noon_in_new_york("0 12 * 7 *"), 16 * HOUR, |date| date.month == 7);
}

#[test]
fn a_job_keeps_its_zone_when_the_brokers_changes() {
    let mut broker = Broker::with_config("timezone = 'Asia/Tokyo'");
    let hour = now() / HOUR + 9;
    let every_second_for_now = format!("* * {},{} * * *", hour % 24, (hour + 1) % 24);
    broker.connect().request(Frame::send(TOPIC, "tick").with(CRON, every_second_for_now));
    broker.kill();
    fs::write(broker.working_dir().join("stompede.toml"), "timezone = 'UTC'").unwrap();
    broker.start_again();
    // The first may be the one that was due before the restart.
    broker.subscriber(TOPIC, "auto").expect(["tick"; 2]);
}

#[test]
fn a_job_fires_at_each_match_without_its_cron_headers() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "auto");
    let first_match = now().next_multiple_of(1000);
    let receipt = client.request(Frame::send(QUEUE, "tick").with(CRON, "* * * * * *").with(ZONE, "UTC"));
    for due in [first_match, first_match + 1000] {
        let firing = expect_not_before(&mut client, due, "tick");
        assert_eq!(&firing[JOB_ID], &receipt[JOB_ID]);
        assert_lacks(&firing, &[CRON, ZONE]);
    }
}

#[test]
fn each_match_starts_a_series_by_delay_period_and_repeat() {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "auto");
    let first_match = now().next_multiple_of(1000);
    let series = [(CRON, "* * * * * *"), (DELAY, "200"), (PERIOD, "10"), (REPEAT, "19")];
    client.request(Frame::send(QUEUE, "tick").with_all(&series));
    for start in [first_match + 200, first_match + 1200] {
        for repeat in 0..20 {
            expect_not_before(&mut client, start + repeat * 10, "tick");
        }
    }
    assert!(now() < first_match + 20_000, "the matches alone would have fired this often by now");
}

#[test]
fn an_expression_that_is_malformed_or_never_matches_and_an_unknown_zone_are_refused() {
    let broker = Broker::start();
    let bad = ["", "* * * *", "60 * * * *", "*/0 * * * *", "at noon", "0 0 31 2 *"];
    assert_each_refused(&broker, &Frame::send(QUEUE, ""), &bad.map(|expression| (CRON, expression)));
    assert_each_refused(&broker, &Frame::send(QUEUE, "").with(CRON, "* * * * *"), &[(ZONE, "Mars/Olympus")]);
}
