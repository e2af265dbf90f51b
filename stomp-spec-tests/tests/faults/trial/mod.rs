//! Crashes one broker again and again under a seeded, mixed load, and checks its promises after each crash.
//!
//! The seed fixes what the clients ask for and where each crash is aimed, but not how threads interleave.

mod audit;
mod ledger;
mod letters;
mod load;
mod phase;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;
use std::{env, mem, thread};

use fastrand::Rng;
use stomp_spec_tests::{Client, Frame, Launch, Process, Version, poll};
use tempfile::TempDir;

use self::ledger::{Contents, Effect, Journal};
use self::letters::LARGEST_BODY;
use self::load::{Load, Plan};
pub use self::phase::Phase;

/// Enough for a few checkpoints. A round whose aim has not come by then crashes anyway.
const MOST_STEPS: usize = 4000;
const MOST_REPEATS: u64 = 100;
const ROUNDS_PER_REPORT: u64 = 50;

pub struct Trial {
    pub largest_body: usize,
    /// The phases at which crashes are aimed.
    pub phases: Vec<Phase>,
    launch: Launch,
    random: Rng,
    round: u64,
    /// What the last audit found, and what has been asked for since.
    held: Contents,
    journals: Vec<Journal>,
    tally: Tally,
}

#[derive(Debug, Default)]
struct Tally {
    crashes: u64,
    crashes_during: BTreeMap<Phase, u64>,
    confirmed_steps: usize,
    confirmed_bytes: usize,
    largest_confirmed_body: usize,
    audited_messages: usize,
}

/// A number from the environment, which sizes or seeds a long run.
pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

/// Sleeps for a time that suits the shortest phases as often as the longest.
pub fn wait_a_moment(random: &mut Rng) {
    let longest = 500 << random.u32(..9);
    thread::sleep(Duration::from_micros(random.u64(..longest)));
}

fn connect(address: SocketAddr) -> Client {
    Client::connect(address, Frame::connect(Version::V1_2))
}

impl Trial {
    pub fn new(launch: Launch) -> Self {
        let seed = setting("CRASH_SEED", 1);
        println!("CRASH_SEED={seed}");
        Self {
            largest_body: LARGEST_BODY,
            phases: Phase::ALL.into(),
            // With little memory, backlogs are read back from the disk.
            launch: launch.args(&["--log-level", "debug", "--limits-queue-memory", "8MiB"]),
            random: Rng::with_seed(seed),
            round: 0,
            held: Contents::new(),
            journals: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// Runs at least this many rounds, and until a crash has landed in each phase.
    pub fn run(mut self, rounds: u64, crash: impl Fn(&mut Process, &mut Rng)) {
        for _ in 0..rounds {
            let aim = *self.random.choice(&self.phases).unwrap();
            self.round(aim, &crash);
        }
        for aim in self.phases.clone() {
            let has_landed = |trial: &Self| trial.tally.crashes_during.contains_key(&aim);
            self.repeat_until("a crash landed there", aim, &crash, has_landed);
        }
        self.finish();
    }

    fn repeat_until(
        &mut self,
        goal: &str,
        aim: Phase,
        crash: impl Fn(&mut Process, &mut Rng),
        is_met: impl Fn(&Self) -> bool,
    ) {
        let last = self.round + MOST_REPEATS;
        while !is_met(self) {
            assert!(self.round < last, "gave up aiming at {aim:?} before {goal}");
            self.round(aim, &crash);
        }
    }

    /// Starts the broker, and calls `crash` when it gets to `aim`.
    pub fn round(&mut self, aim: Phase, crash: impl Fn(&mut Process, &mut Rng)) {
        self.round += 1;
        let mut broker = self.launch.spawn();
        let load = if aim == Phase::Recovery {
            watch(&mut broker, 0, |lines| aim.starts_in(lines));
            None
        } else {
            let address = self.check(&mut broker);
            let logged = broker.log().len();
            let drains = matches!(aim, Phase::Compaction | Phase::Reuse);
            let plan = Plan { round: self.round, drains, largest_body: self.largest_body };
            let load = Load::start(address, plan, &mut self.random);
            let steps = if aim == Phase::Serving { self.random.usize(1..300) } else { MOST_STEPS };
            watch(&mut broker, logged, |lines| aim.starts_in(lines) || load.sent() >= steps);
            Some(load)
        };
        crash(&mut broker, &mut self.random);
        let journals = load.map(Load::finish).unwrap_or_default();
        self.tally.count(&broker.log(), &journals);
        self.journals.extend(journals);
        if self.round.is_multiple_of(ROUNDS_PER_REPORT) {
            println!("so far: {:?}", self.tally);
        }
    }

    /// A round on a broker that the caller runs. `fault` has to end its connections.
    pub fn round_at(&mut self, address: SocketAddr, fault: impl FnOnce(&mut Rng)) {
        self.round += 1;
        self.audit(address);
        let plan = Plan { round: self.round, drains: self.random.bool(), largest_body: self.largest_body };
        let (load, steps) = (Load::start(address, plan, &mut self.random), self.random.usize(1..300));
        poll("the load to get going", || (load.sent() >= steps).then_some(()));
        fault(&mut self.random);
        let journals = load.finish();
        self.tally.count("", &journals);
        self.journals.extend(journals);
    }

    pub fn finish_at(mut self, address: SocketAddr) {
        self.round += 1;
        self.audit(address);
        println!("{:?}", self.tally);
    }

    /// Checks what the last crash has left.
    pub fn finish(mut self) {
        self.round += 1;
        self.check(&mut self.launch.spawn());
        println!("{:?}", self.tally);
    }

    fn check(&mut self, broker: &mut Process) -> SocketAddr {
        let round = self.round;
        let Some(address) = broker.await_address() else {
            let kept = TempDir::new().unwrap().keep();
            Command::new("cp").arg("-R").args([self.launch.data_dir(), &kept]).status().unwrap();
            panic!("no start in round {round}; a copy of the data is in {}", kept.display());
        };
        self.audit(address);
        address
    }

    fn audit(&mut self, address: SocketAddr) {
        let round = self.round;
        let (found, markers) = audit::audit(address, round);
        self.journals.push(markers);
        let faults = ledger::discrepancies(mem::take(&mut self.held), &mem::take(&mut self.journals), &found);
        let some = &faults[..faults.len().min(10)];
        assert!(faults.is_empty(), "{} broken promises before round {round}: {some:#?}", faults.len());
        self.tally.audited_messages += found.len();
        self.held = found;
    }
}

/// Looks more often than `poll` does, since a phase can be over in a few milliseconds.
fn watch(broker: &mut Process, mut logged: usize, is_time: impl Fn(&str) -> bool) {
    loop {
        let lines = broker.log_from(logged);
        if is_time(&lines) {
            return;
        }
        logged += lines.len();
        assert!(!broker.has_exited(), "the broker stopped by itself");
        thread::sleep(Duration::from_millis(1));
    }
}

impl Tally {
    fn count(&mut self, log: &str, journals: &[Journal]) {
        self.crashes += 1;
        for phase in Phase::ALL.into_iter().filter(|phase| phase.is_under_way(log)) {
            *self.crashes_during.entry(phase).or_default() += 1;
        }
        for step in journals.iter().flat_map(|journal| &journal.steps[..journal.confirmed]) {
            self.confirmed_steps += 1;
            for effect in step {
                if let Effect::Add((_, letter)) = effect {
                    self.confirmed_bytes += letter.size;
                    self.largest_confirmed_body = self.largest_confirmed_body.max(letter.size);
                }
            }
        }
    }
}
