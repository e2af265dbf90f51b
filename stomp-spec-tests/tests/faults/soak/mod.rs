//! A steady mixed load, under which the broker must lose nothing and must not grow.
//!
//! `SOAK_TIME` is how long it lasts, such as `1h`, and `SOAK_SEED` chooses the load.

mod episodes;

use std::time::{Duration, Instant};
use std::{env, thread};

use stomp_spec_tests::poll;

use self::episodes::Actor;
use crate::footprint::{self, MIB};
use crate::http::Http;
use crate::steps::*;

const ACTORS: u64 = 3;
const REST_BETWEEN_EPISODES: Duration = Duration::from_millis(50);
const SAMPLES: u32 = 360;

/// It pins the oldest part of the store.
const FORGOTTEN: &str = "/queue/forgotten";

/// Whatever the broker keeps by design fills up early, so that it does not pass for growth.
const CONFIG: &str = "
limits.queue_memory = '1MiB'

[[policy]]
match = '/queue/>'
duplicate_window = '1m'

[[policy]]
match = '/queue/Consumer.>'
idle_timeout = '5s'

[[policy]]
match = '/topic/news.>'
retain = 1

[[route]]
from = '/queue/tapped.>'
set = { tapped = 'yes' }
copy_to = '/topic/tap'
";

struct Gauge {
    name: &'static str,
    read: fn(&Broker) -> u64,
    /// How far it swings by itself.
    slack: u64,
}

const GAUGES: [Gauge; 3] = [
    Gauge { name: "memory", read: footprint::memory, slack: 24 * MIB },
    Gauge { name: "descriptors", read: footprint::descriptors, slack: 4 * ACTORS },
    Gauge { name: "disk", read: footprint::disk, slack: 16 * MIB },
];

type Sample = [u64; GAUGES.len()];

#[test]
fn a_mixed_load_loses_nothing_and_leaves_nothing_behind() {
    let length = humantime::parse_duration(&env::var("SOAK_TIME").unwrap_or("4s".into())).unwrap();
    let seed: u64 = env::var("SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("SOAK_SEED={seed}");
    let broker = Broker::with_config(CONFIG);
    let (http, idle_descriptors) = (Http::of(&broker), footprint::descriptors(&broker));
    broker.publish_texts(FORGOTTEN, &["old"]);

    let actors: Vec<_> =
        (0..ACTORS).map(|number| Actor::new(&broker, &http, seed * ACTORS + number)).collect();
    let end = Instant::now() + length;
    let samples = thread::scope(|scope| {
        let actors: Vec<_> =
            actors.into_iter().map(|actor| scope.spawn(move || act_until(end, actor))).collect();
        let samples = sample_until(end, &broker, || actors.iter().any(|actor| actor.is_finished()));
        let episodes: usize = actors.into_iter().map(|actor| actor.join().unwrap()).sum();
        println!("{episodes} episodes");
        samples
    });

    broker.expect_queued(FORGOTTEN, ["old"]);
    for pointer in ["/connections", "/consumers", "/subscriptions", "/jobs", "/contents/size"] {
        http.await_view("overview", pointer, 0);
    }
    println!("{}", http.view("overview")["counters"]);
    poll("the descriptors to close", || (footprint::descriptors(&broker) <= idle_descriptors).then_some(()));
    assert_no_growth(&samples);
}

/// Returns the number of episodes.
fn act_until(end: Instant, mut actor: Actor) -> usize {
    actor.play_episode();
    while Instant::now() < end {
        thread::sleep(REST_BETWEEN_EPISODES);
        actor.play_episode();
    }
    actor.retire()
}

fn sample_until(end: Instant, broker: &Broker, has_failed: impl Fn() -> bool) -> Vec<Sample> {
    let start = Instant::now();
    println!("seconds {}", GAUGES.map(|gauge| gauge.name).join(" "));
    let instants = (0..SAMPLES).map(|number| start + end.saturating_duration_since(start) * number / SAMPLES);
    let take = |instant: Instant| {
        thread::sleep(instant.saturating_duration_since(Instant::now()));
        let sample = GAUGES.map(|gauge| (gauge.read)(broker));
        println!("{} {}", start.elapsed().as_secs(), sample.map(|value| value.to_string()).join(" "));
        sample
    };
    instants.take_while(|_| !has_failed() || Instant::now() >= end).map(take).collect()
}

/// Compares the medians of the second quarter and the last. The first is for warming up.
fn assert_no_growth(samples: &[Sample]) {
    for (index, Gauge { name, slack, .. }) in GAUGES.iter().enumerate() {
        let median = |quarter: &[Sample]| {
            let mut values: Vec<_> = quarter.iter().map(|sample| sample[index]).collect();
            *values.select_nth_unstable(quarter.len() / 2).1
        };
        let medians: Vec<_> = samples.chunks(SAMPLES as usize / 4).map(median).collect();
        println!("{name} by quarter: {medians:?}");
        assert!(medians[3] <= medians[1] + slack, "the broker's {name} grew: {medians:?}");
    }
}
