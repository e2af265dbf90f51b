//! The spacing of deliveries under `consumerMaxRate`.

use std::time::Duration;

use super::sim::Sim;

fn sim_with(waiting: usize) -> Sim {
    let mut sim = Sim::new();
    sim.send_numbered(0..waiting, |_| "destination:a".into());
    sim
}

fn most_in_a_second(times: &[u64]) -> usize {
    let in_second_from = |start: usize| times[start..].partition_point(|&time| time <= times[start] + 1000);
    (0..times.len()).map(in_second_from).max().unwrap()
}

#[test]
fn a_rate_of_ten_gives_a_hundred_evenly_spaced_in_ten_seconds() {
    let mut sim = sim_with(150);
    let client = sim.subscribe("destination:a|consumerMaxRate:10");
    sim.advance(10_000);
    let times = sim.times(client);
    assert_eq!((times.len(), most_in_a_second(&times)), (100, 10));
    assert!(times.windows(2).all(|pair| (100..=102).contains(&(pair[1] - pair[0]))));
}

#[test]
fn a_pause_earns_no_burst() {
    let mut sim = sim_with(1);
    let client = sim.subscribe("destination:a|consumerMaxRate:10");
    sim.advance(60_000);
    sim.send_numbered(0..5, |_| "destination:a".into());
    sim.advance(1000);
    assert_eq!(sim.times(client), [0, 60_000, 60_100, 60_201, 60_301, 60_402]);
}

#[test]
fn a_fraction_is_a_message_every_few_seconds() {
    let mut sim = sim_with(9);
    let client = sim.subscribe("destination:a|consumerMaxRate:0.25");
    sim.advance(9000);
    assert_eq!(sim.times(client), [0, 4020, 8040]);
}

#[test]
fn coarse_timers_neither_lower_a_high_rate_nor_pass_it() {
    let mut sim = sim_with(16_000);
    let client = sim.subscribe("destination:a|consumerMaxRate:5000");
    for _ in 0..1000 {
        sim.now = sim.now + Duration::from_millis(3);
        sim.settle();
    }
    let times = sim.times(client);
    assert!(times.len() > 14_800, "{}", times.len());
    assert!(most_in_a_second(&times) <= 5000);
}

#[test]
fn a_waiting_consumer_holds_nothing_back() {
    let mut sim = Sim::new();
    let (slow, fast) = (sim.subscribe("destination:a|consumerMaxRate:1"), sim.subscribe("destination:a"));
    sim.send_numbered(0..10, |_| "destination:a".into());
    assert_eq!((sim.take(slow).len(), sim.take(fast).len()), (1, 9));
}

#[test]
fn a_clock_that_is_set_back_does_not_stall_the_consumer() {
    let mut sim = sim_with(50);
    let client = sim.subscribe("destination:a|consumerMaxRate:10");
    sim.now = sim.now.saturating_sub(Duration::from_secs(3600));
    sim.advance(1000);
    assert_eq!(sim.take(client).len(), 10);
}
