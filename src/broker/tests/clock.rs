//! Jobs, retries and timeouts when the clock is wrong for a while.

use std::time::Duration;

use super::schedule::job;
use super::sim::{START, Sim};
use crate::broker::Input;
use crate::model::{ConnectionId, RequestResult};

const MINUTE: u64 = 60_000;
const DAY: Duration = Duration::from_secs(24 * 3600);
const WORKER: &str = "destination:a|ack:client-individual";

fn jump_forward(sim: &mut Sim) {
    sim.now = sim.now + DAY;
    sim.input(Input::ClockJumped(DAY));
    sim.settle();
}

fn set_back(sim: &mut Sim) {
    sim.now = sim.now.saturating_sub(DAY);
}

/// The ways in which the broker may find that the clock has been corrected: while it runs, or around a crash.
const CORRECTIONS: [fn(&mut Sim); 4] = [
    |sim| {
        set_back(sim);
        sim.settle();
    },
    |sim| {
        set_back(sim);
        sim.advance(10);
        sim.crash(0);
    },
    |sim| {
        set_back(sim);
        sim.crash(0);
    },
    |sim| {
        sim.crash(0);
        sim.settle();
        set_back(sim);
    },
];

/// Runs the clock a day ahead for three seconds, with `meanwhile` at their start, and corrects it.
/// Returns the times of what a new consumer gets in the next `millis`.
fn times_after(correct: fn(&mut Sim), mut sim: Sim, meanwhile: impl Fn(&mut Sim), millis: u64) -> Vec<u64> {
    let listener = sim.subscribe("destination:a");
    jump_forward(&mut sim);
    meanwhile(&mut sim);
    sim.advance(3000);
    sim.request(listener, "DISCONNECT", "");
    correct(&mut sim);
    let client = sim.subscribe("destination:a");
    sim.advance(millis);
    sim.times(client)
}

/// Asserts `count` times that start at `first` and are `gap` apart. The first may be late by the three
/// seconds that the broker cannot account for after a restart.
#[track_caller]
fn assert_about(times: &[u64], first: u64, gap: u64, count: usize) {
    assert_eq!(times.len(), count, "{times:?}");
    assert!((first..=first + 3020).contains(&times[0]), "{times:?}");
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] == gap), "{times:?}");
}

#[test]
fn repeating_jobs_go_on_once_the_clock_is_corrected() {
    for correct in CORRECTIONS {
        for timing in ["CRON:* * * * *", "PERIOD:1m|REPEAT:-1"] {
            let mut sim = Sim::new();
            sim.send(&job(timing), "");
            assert_about(&times_after(correct, sim, |_| {}, 3 * MINUTE + 5000), MINUTE, MINUTE, 3);
        }
    }
}

#[test]
fn a_delay_that_began_by_the_wrong_clock_lasts_as_long_as_was_asked() {
    for correct in CORRECTIONS {
        let send = |sim: &mut Sim| _ = sim.send(&job("DELAY:10m"), "");
        assert_about(&times_after(correct, Sim::new(), send, 20 * MINUTE), 10 * MINUTE, 0, 1);
    }
}

#[test]
fn instants_and_earlier_delays_keep_their_time() {
    let two_days = 2 * 24 * 60 * MINUTE;
    for correct in CORRECTIONS {
        let mut sim = Sim::new();
        sim.send(&job("DELAY:2d"), "");
        let send = |sim: &mut Sim| _ = sim.send(&job(&format!("TIME:{}", START.millis() + two_days)), "");
        assert_eq!(times_after(correct, sim, send, two_days), [two_days; 2]);
    }
}

#[test]
fn a_period_that_the_jump_only_made_late_keeps_its_due_times() {
    let hour = 60 * MINUTE;
    let mut sim = Sim::new();
    sim.send(&job("DELAY:12h|PERIOD:2d|REPEAT:1"), "");
    assert_eq!(times_after(CORRECTIONS[0], sim, |_| {}, 70 * hour), [60 * hour]);
}

fn fail_once(sim: &mut Sim, queue: &str, count: usize) -> ConnectionId {
    sim.send_numbered(0..count, |_| format!("destination:{queue}|padding:{}", "x".repeat(2000)));
    let worker = sim.subscribe(&format!("destination:{queue}|ack:client|redelivery-delay:30s"));
    let last = sim.take(worker).pop().unwrap();
    sim.nack(worker, &last, "");
    worker
}

#[test]
fn retries_go_on_once_the_clock_is_corrected() {
    for correct in CORRECTIONS {
        let mut sim = Sim::new();
        jump_forward(&mut sim);
        // The 300 retries take several pages.
        for worker in [fail_once(&mut sim, "a", 300), fail_once(&mut sim, "b", 1)] {
            sim.request(worker, "DISCONNECT", "");
        }
        sim.advance(3000);
        correct(&mut sim);
        let client = sim.subscribe("destination:/queue/*");
        sim.advance(MINUTE);
        assert_about(&sim.times(client), 30_000, 0, 301);
        assert!(sim.store_is_empty());
    }
}

#[test]
fn a_correction_of_a_jump_shows_in_the_due_times_at_once() {
    let mut sim = Sim::new();
    jump_forward(&mut sim);
    sim.send(&job("DELAY:3d"), "");
    CORRECTIONS[0](&mut sim);
    assert_eq!(sim.broker.poll_corrected(), 1);
    let window = format!("ACTION_END_TIME:{}", (START + 3 * DAY).millis() + 1);
    let remove = "destination:/topic/ActiveMQ.Scheduler.Management|AMQ_SCHEDULER_ACTION:REMOVEALL";
    assert_eq!(sim.send(&format!("{remove}|{window}"), ""), RequestResult::Jobs(1));
}

#[test]
fn a_clock_that_is_behind_for_a_while_makes_nothing_early() {
    for restarts in [false, true] {
        let mut sim = Sim::new();
        sim.send(&job("DELAY:1h"), "");
        sim.send(&job("CRON:0 10 * * *"), "");
        let worker = fail_once(&mut sim, "a", 1);
        sim.request(worker, "DISCONNECT", "");
        for step in [set_back, jump_forward] {
            step(&mut sim);
            restarts.then(|| sim.crash(0));
            sim.advance(3000);
        }
        let client = sim.subscribe("destination:a");
        sim.advance(180 * MINUTE);
        assert_eq!(sim.times(client), [30_000, 60 * MINUTE, 120 * MINUTE]);
    }
}

#[test]
fn expiry_sweeps_and_idle_timeouts_go_on_once_the_clock_is_corrected() {
    let mut sim = Sim::with_config("policy = [{ match = '/topic/t', idle_timeout = '1m' }]");
    sim.send("destination:a", "keeps the queue");
    sim.send("destination:a|expiration:1h", "");
    jump_forward(&mut sim);
    let subscriber = sim.subscribe("destination:/topic/t|activemq.subscriptionName:d");
    sim.request(subscriber, "DISCONNECT", "");
    sim.advance(3000);
    assert_eq!(sim.broker.counters().expired, 1);
    CORRECTIONS[0](&mut sim);

    sim.send("destination:a|expiration:1s", "");
    sim.advance(2000);
    assert_eq!(sim.broker.counters().expired, 2);
    assert_eq!(sim.broker.inspect().overview().subscriptions, 1);
    sim.advance(MINUTE);
    assert_eq!(sim.broker.inspect().overview().subscriptions, 0);
    let worker = sim.subscribe(WORKER);
    assert_eq!(sim.bodies(worker), ["keeps the queue"]);
}

#[test]
fn a_message_that_is_sent_back_is_no_duplicate_after_the_clock_is_set_back() {
    let mut sim = Sim::new();
    set_back(&mut sim);
    sim.advance(1);
    sim.send("destination:a|_AMQ_DUPL_ID:7", "first");
    sim.send("destination:a|_AMQ_DUPL_ID:7|message-id:1-1", "again");
    let client = sim.subscribe("destination:a");
    assert_eq!(sim.bodies(client), ["first", "again"]);
}

#[test]
fn a_sweep_that_is_under_way_when_the_clock_is_set_back_takes_nothing_early() {
    let mut sim = Sim::with_memory(1);
    sim.send_numbered(0..100, |_| "destination:a|expiration:1h".into());
    sim.now = sim.now + DAY;
    sim.turn();
    let expired_by_the_wrong_clock = sim.broker.counters().expired;
    assert!(expired_by_the_wrong_clock < 100);
    CORRECTIONS[0](&mut sim);
    assert_eq!(sim.broker.counters().expired, expired_by_the_wrong_clock);
    sim.advance(61 * MINUTE);
    assert_eq!(sim.broker.counters().expired, 100);
}
