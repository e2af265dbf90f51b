//! The engine, the broker and the store's layout, run from a seed against a simulated clock, disk and
//! clients, with faults.
//!
//! A seed draws a `plan`. The `world` plays it and records a `history` of what passed between the clients
//! and the broker, and `check` compares that history with what the manual promises.
//!
//! `SIMULATION_SEEDS` is one seed, which also prints its history, or a range:
//!
//! ```sh
//! SIMULATION_SEEDS=0..100000 cargo test --profile long --lib simulation::every -- --nocapture
//! ```

mod actions;
mod budget;
mod check;
mod client;
mod clock;
mod connections;
mod destinations;
mod ending;
mod faults;
mod history;
mod node;
mod plan;
mod requests;
mod scheduler;
mod socket;
mod workload;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::anyhow;

use self::check::Coverage;
use self::history::History;
use self::world::World;

/// The allocator that the program uses, which is also faster than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const QUICK_SEEDS: Range<u64> = 0..300;
/// Seeds that have found a bug. They run without the plan's extensions, which would change their histories.
const SEEDS_THAT_HAVE_FAILED: [u64; 5] = [698, 769, 8057, 12761, 15979];
const REPLAYED_SEEDS: Range<u64> = 0..20;
const MAX_FAILURES: usize = 10;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return QUICK_SEEDS };
    let number = |text: &str| text.parse().expect("SIMULATION_SEEDS is a number, or a range such as 0..1000");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// Plays a seed, and returns its history and whether it finished. If not, a panic has printed why.
fn play(seed: u64) -> (History, bool) {
    let mut world = World::new(seed, !SEEDS_THAT_HAVE_FAILED.contains(&seed));
    let has_ended = catch_unwind(AssertUnwindSafe(|| {
        world.play_workload();
        world.end();
    }))
    .is_ok();
    (world.history, has_ended)
}

#[test]
fn every_promise_holds() {
    let (seeds, mut coverage) = (seeds(), Coverage::default());
    let known = SEEDS_THAT_HAVE_FAILED.into_iter().filter(|_| seeds == QUICK_SEEDS);
    let failures = seeds.clone().chain(known).filter_map(|seed| {
        let (history, has_ended) = play(seed);
        if seeds.end - seeds.start == 1 {
            println!("{history}");
        }
        let outcome =
            if has_ended { check::all(&history, &mut coverage) } else { Err(anyhow!("it panicked")) };
        outcome.err().map(|violation| format!("SIMULATION_SEEDS={seed}: {violation:#}"))
    });
    let failures: Vec<_> = failures.take(MAX_FAILURES).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("seeds {seeds:?}\n{coverage}");
    if seeds.end - seeds.start >= QUICK_SEEDS.end {
        assert_eq!(coverage.gaps(), [""; 0], "the workload never came to these");
    }
}

/// Each hash map has a random seed of its own, so this fails if behaviour depends on a map's order.
#[test]
fn a_seed_plays_the_same_each_time() {
    for seed in if seeds() == QUICK_SEEDS { REPLAYED_SEEDS } else { seeds() } {
        assert!(play(seed) == play(seed), "SIMULATION_SEEDS={seed} played in two ways");
    }
}
