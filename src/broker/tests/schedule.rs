//! When jobs fire, and how they are replaced, browsed and removed.

use super::sim::{START, Sim, numbers};
use crate::model::RequestResult;

const HOUR: u64 = 3600 * 1000;
const MANAGE: &str = "destination:/topic/ActiveMQ.Scheduler.Management|AMQ_SCHEDULER_ACTION";

/// The headers of a job for the queue `a`. In `timing`, `DELAY:5` stands for `AMQ_SCHEDULED_DELAY:5`.
pub fn job(timing: &str) -> String {
    let expand = |header: &str| {
        if header.starts_with(char::is_uppercase) {
            format!("|AMQ_SCHEDULED_{header}")
        } else {
            format!("|{header}")
        }
    };
    format!("destination:a{}", timing.split('|').map(expand).collect::<String>())
}

#[test]
fn each_mix_of_headers_fires_when_the_manual_says() {
    let cases: [(&str, &[u64]); 12] = [
        ("DELAY:1000", &[1000]),
        ("DELAY:0", &[0]),
        ("TIME:2027-01-15T08:00:07Z", &[7000]),
        ("TIME:2020-01-01T00:00:00Z|PERIOD:1s|REPEAT:1", &[0, 1000]),
        ("PERIOD:1000", &[1000]),
        ("DELAY:0|PERIOD:2000|REPEAT:1", &[2000, 4000]),
        ("DELAY:2000|PERIOD:1000|REPEAT:2", &[2000, 3000, 4000]),
        ("DELAY:1000|REPEAT:2", &[1000, 1000, 1000]),
        ("PERIOD:50s|REPEAT:-1", &[50_000, 100_000]),
        ("CRON:* * * * *", &[60_000, 120_000]),
        ("CRON:* * * * *|DELAY:3s|PERIOD:1s|REPEAT:1", &[63_000, 64_000, 123_000, 124_000]),
        ("CRON:*/30 * * * * *|PERIOD:30s|REPEAT:1", &[60_000, 90_000, 90_000, 120_000, 120_000]),
    ];
    for (timing, expected) in cases {
        let mut sim = Sim::new();
        let client = sim.subscribe("destination:a");
        sim.send(&job(timing), "");
        sim.advance(125_000);
        assert_eq!(sim.times(client), expected, "{timing}");
    }
}

#[test]
fn a_month_of_weekday_mornings_follows_the_jobs_zone_across_restarts() {
    let mut sim = Sim::new();
    sim.send(&job("CRON:30 9 * * MON-FRI|schedule-timezone:America/New_York"), "");
    let mut firings = Vec::new();
    for _week in 0..4 {
        let client = sim.subscribe("destination:a");
        sim.advance(7 * 24 * HOUR);
        firings.extend(sim.times(client));
        sim.restart();
    }
    let weekdays = (0..28).filter(|day| !matches!(day % 7, 1 | 2));
    assert_eq!(firings, weekdays.map(|day| day * 24 * HOUR + 6 * HOUR + HOUR / 2).collect::<Vec<_>>());
}

#[test]
fn a_delay_is_never_rounded_down() {
    let mut sim = Sim::new();
    let client = sim.subscribe("destination:a");
    sim.now.0 += 999;
    sim.send(&job("DELAY:10"), "");
    sim.advance(20);
    assert_eq!(sim.times(client), [11]);
}

#[test]
fn late_timers_cause_no_drift() {
    let mut sim = Sim::new();
    let client = sim.subscribe("destination:a");
    sim.send(&job("PERIOD:100|REPEAT:2"), "");
    sim.now.0 += 170_000;
    sim.advance(1000);
    assert_eq!(sim.times(client), [170, 200, 300]);
}

#[test]
fn after_downtime_a_job_fires_once_and_its_repeats_follow_a_period_apart() {
    let cases: [(&str, u64, &[u64]); 3] = [
        ("PERIOD:10s|REPEAT:2", 95_000, &[95_000, 105_000, 115_000]),
        ("PERIOD:10s|REPEAT:1", 19_000, &[19_000, 29_000]),
        ("CRON:* * * * *", 590_000, &[590_000, 600_000]),
    ];
    for (timing, downtime, expected) in cases {
        let mut sim = Sim::new();
        sim.send(&job(timing), "");
        sim.crash(downtime);
        let client = sim.subscribe("destination:a");
        sim.advance(30_000);
        assert_eq!(sim.times(client), expected, "{timing}");
    }
}

#[test]
fn a_crash_at_either_side_of_the_sync_neither_loses_nor_doubles_a_firing() {
    for crash in [|sim: &mut Sim| sim.crash(0), Sim::crash_after_sync] {
        let mut sim = Sim::new();
        let before = sim.subscribe("destination:a");
        sim.send(&job("DELAY:10"), "once");
        sim.now.0 += 10_000;
        sim.turn();
        assert!(sim.take(before).is_empty());
        crash(&mut sim);
        let after = sim.subscribe("destination:a");
        assert_eq!(sim.bodies(after), ["once"]);
    }
}

#[test]
fn more_jobs_than_memory_holds_fire_by_due_time_and_then_as_sent() {
    let mut sim = Sim::new();
    sim.send_numbered(0..40_000, |number| {
        job(&format!("DELAY:{}", if number < 20_000 { 2000 } else { 1000 }))
    });
    let client = sim.subscribe("destination:a");
    sim.advance(2000);
    assert_eq!(sim.bodies(client), [numbers(20_000..40_000), numbers(0..20_000)].concat());
    assert!(sim.store_is_empty());
}

#[test]
fn a_lifetime_starts_again_at_each_firing() {
    let mut sim = Sim::new();
    let client = sim.subscribe("destination:a");
    sim.send(&job(&format!("PERIOD:3s|REPEAT:1|expires:{}", START.millis() + 1000)), "");
    sim.advance(HOUR);
    let expiries = sim
        .take(client)
        .into_iter()
        .map(|fired| fired.delivery.message.expires.unwrap().since(START).as_secs());
    assert_eq!(expiries.collect::<Vec<_>>(), [4, 7]);
}

#[test]
fn a_delay_counts_from_the_commit_and_the_id_from_before_it_still_finds_the_job() {
    let mut sim = Sim::new();
    let client = sim.subscribe("destination:a");
    sim.request(client, "BEGIN|transaction:x", "");
    let RequestResult::Scheduled(id) =
        sim.request(client, &format!("SEND|{}", job("PERIOD:1s|REPEAT:5|transaction:x")), "")
    else {
        panic!("no job id");
    };
    sim.advance(5000);
    sim.request(client, "COMMIT|transaction:x", "");
    sim.advance(1500);
    assert_eq!(sim.send(&format!("{MANAGE}:REMOVE|scheduledJobId:{}", id.0), ""), RequestResult::Jobs(1));
    sim.advance(HOUR);
    assert_eq!(sim.times(client), [6000]);
    assert!(sim.store_is_empty());
}

#[test]
fn two_connections_that_race_for_one_id_leave_one_job() {
    let mut sim = Sim::new();
    let senders = [sim.connect(), sim.connect()];
    for round in 0..6 {
        sim.submit(
            senders[round % 2],
            &format!("SEND|{}", job("DELAY:1s|schedule-id:reminder")),
            &round.to_string(),
        );
        if round % 3 == 0 {
            sim.sync();
        }
    }
    let client = sim.subscribe("destination:a");
    sim.advance(HOUR);
    assert_eq!(sim.take(client).len(), 1);
    assert!(sim.store_is_empty());
}

#[test]
fn a_commit_that_would_move_a_job_elsewhere_does_nothing() {
    let mut sim = Sim::new();
    sim.send(&job("DELAY:1h|schedule-id:mine"), "job");
    let sender = sim.connect();
    for head in
        ["BEGIN", "SEND|destination:a", "SEND|destination:b|AMQ_SCHEDULED_DELAY:1|schedule-id:mine", "COMMIT"]
    {
        sim.submit(sender, &format!("{head}|transaction:x"), "");
    }
    let client = sim.subscribe("destination:a");
    sim.advance(HOUR);
    assert_eq!(
        &*sim.client(sender).error.take().unwrap().message,
        "schedule-id 'mine' belongs to a job for another destination"
    );
    assert_eq!(sim.bodies(client), ["job"]);
}

#[test]
fn a_long_browse_lets_others_in_and_lists_a_job_that_fires_meanwhile_once() {
    let mut sim = Sim::new();
    sim.send(&job("DELAY:1|PERIOD:2h|REPEAT:-1"), "repeating");
    sim.send_numbered(0..5000, |_| job("DELAY:1h"));
    let (browser, worker) = (sim.subscribe("destination:/temp-queue/jobs"), sim.subscribe("destination:a"));
    sim.submit(browser, &format!("SEND|{MANAGE}:BROWSE|reply-to:/temp-queue/jobs|receipt:r"), "");
    sim.sync();
    sim.now.0 += 1000;
    sim.sync();
    sim.sync();
    assert_eq!(sim.bodies(worker), ["repeating"]);
    assert!(sim.client(browser).receipts.is_empty());

    sim.settle();
    assert_eq!(sim.bodies(browser), [vec!["repeating".into()], numbers(0..5000)].concat());
    assert_eq!(sim.client(browser).receipts[0].1, RequestResult::Jobs(5001));
}

#[test]
fn a_long_removal_spares_a_job_that_was_sent_after_it() {
    let mut sim = Sim::new();
    sim.send_numbered(0..5000, |_| job("DELAY:1h"));
    let (remover, client) = (sim.connect(), sim.subscribe("destination:a"));
    sim.submit(remover, &format!("SEND|{MANAGE}:REMOVEALL|receipt:r"), "");
    sim.submit(client, &format!("SEND|{}", job("DELAY:2h")), "later");
    sim.advance(2 * HOUR);
    assert_eq!(sim.client(remover).receipts[0].1, RequestResult::Jobs(5000));
    assert_eq!(sim.bodies(client), ["later"]);
}

#[test]
fn a_job_ends_with_its_temporary_destination() {
    let mut sim = Sim::new();
    sim.send("destination:/temp-queue/t|AMQ_SCHEDULED_PERIOD:1s|AMQ_SCHEDULED_REPEAT:-1", "");
    sim.restart();
    sim.advance(1000);
    assert!(sim.store_is_empty());
}

#[test]
fn a_removal_ends_while_jobs_keep_arriving_ahead_of_it() {
    let mut sim = Sim::new();
    let (sender, manager, body) = (sim.connect(), sim.connect(), "x".repeat(10_000));
    let burst = |sim: &mut Sim| {
        (0..100).for_each(|_| sim.submit(sender, "SEND|destination:a|AMQ_SCHEDULED_DELAY:1h", &body))
    };
    (0..3).for_each(|_| burst(&mut sim));
    sim.settle();
    sim.submit(
        manager,
        "SEND|destination:/topic/ActiveMQ.Scheduler.Management|AMQ_SCHEDULER_ACTION:REMOVEALL|receipt:r",
        "",
    );
    for _ in 0..20 {
        burst(&mut sim);
        sim.sync();
    }
    assert_eq!(sim.client(manager).receipts, [("r".into(), RequestResult::Jobs(300))]);
}

#[test]
fn a_repeating_job_that_is_sent_again_keeps_its_due_time_and_takes_the_new_message() {
    let cases: [(&str, &[(u64, &str)]); 4] = [
        ("PERIOD:1s|REPEAT:-1", &[(1000, "3"), (2000, "6")]),
        ("DELAY:500|PERIOD:2s|REPEAT:5", &[(500, "1"), (2500, "8")]),
        ("CRON:* * * * * *|DELAY:400", &[(1400, "4"), (2400, "7")]),
        ("DELAY:1s", &[]),
    ];
    for (timing, expected) in cases {
        let mut sim = Sim::new();
        let client = sim.subscribe("destination:a");
        for number in 0..9 {
            sim.send(&job(&format!("{timing}|schedule-id:j")), &number.to_string());
            sim.advance(300);
        }
        let fired = Vec::from_iter(sim.take(client).iter().map(|it| (it.at, it.body())));
        assert_eq!(
            fired,
            Vec::from_iter(expected.iter().map(|&(at, body)| (at, body.to_owned()))),
            "{timing}"
        );
        assert_eq!(sim.broker.scheduler.count(), 1);
    }
}

#[test]
fn a_repeating_job_that_is_sent_again_with_another_schedule_starts_afresh() {
    for (timing, first) in [("PERIOD:3s|REPEAT:-1", 3500), ("PERIOD:1s|REPEAT:7", 1500)] {
        let mut sim = Sim::new();
        sim.send(&job("PERIOD:1s|REPEAT:-1|schedule-id:j"), "");
        sim.advance(500);
        sim.crash(0);
        sim.send(&job(&format!("{timing}|schedule-id:j")), "");
        let client = sim.subscribe("destination:a");
        sim.advance(4000);
        assert_eq!(sim.times(client)[0], first);
    }
}
