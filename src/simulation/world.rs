//! The state of one simulation: the broker's process, its disk, the clock and the connections.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::clock::{Clock, Micros};
use super::history::{ConnectionIndex, History, Incident, RequestId};
use super::node::Node;
use super::plan::{Plan, RngExt};
use super::socket::Socket;
use crate::engine::turn::Event;
use crate::store::memory::MemoryStore;

/// A simulation that takes more steps than this is in a loop. It is many times what any seed needs.
const MAX_STEPS: u32 = 500_000;

/// Everything that one seed simulates.
pub struct World {
    pub rng: Rng,
    pub clock: Clock,
    pub disk: MemoryStore,
    pub node: Node,
    pub sockets: BTreeMap<ConnectionIndex, Socket>,
    /// The connections that were opened for one request, and close once it is answered.
    pub one_shots: BTreeMap<ConnectionIndex, RequestId>,
    pub history: History,
    /// Whether faults are still injected. They stop when the workload ends.
    pub has_faults: bool,
    /// Whether the broker has been asked to stop, and has not done so yet.
    pub is_stopping: bool,
}

/// Something that can take the next step.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Actor {
    Engine,
    Store,
    Socket(ConnectionIndex),
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (mut rng, clock, disk) = (Rng::with_seed(seed), Clock::new(), MemoryStore::default());
        let plan = Plan::draw(&mut rng);
        let (node, history) = (Node::start(&disk, plan.rules(), &clock), History::new(plan));
        let (sockets, one_shots) = Default::default();
        Self { rng, clock, disk, node, sockets, one_shots, history, has_faults: true, is_stopping: false }
    }

    /// Plays the plan's workload with faults, and then lets the broker drain without them.
    pub fn play(&mut self) {
        for _ in 0..self.history.plan.actions {
            // A few pauses are long enough for an expiry sweep, a cron match or a second of a rate limit.
            let longest = if self.rng.one_in(150) { 1_500_000 } else { self.history.plan.pause };
            let pause = self.rng.u64(..longest);
            self.wait(pause);
            self.send_requests();
        }
        self.has_faults = false;
        self.end();
    }

    /// Lets real time pass, in which the clients do nothing.
    pub fn wait(&mut self, time: Micros) {
        let end = self.clock.real + time;
        while self.step_before(end) {}
        self.clock.step_to(end);
    }

    /// Gives one step to the actor that is due first. Returns false if none is due before `end`.
    pub fn step_before(&mut self, end: Micros) -> bool {
        let sockets =
            self.sockets.iter().map(|(&connection, socket)| (socket.due, Actor::Socket(connection)));
        let actors =
            sockets.chain([(self.node.engine_due, Actor::Engine), (self.node.store_due, Actor::Store)]);
        let next = actors.filter_map(|(due, actor)| Some((due?, actor))).min();
        let Some((due, actor)) = next.filter(|&(due, _)| due < end) else { return false };
        self.clock.step_to(due);
        assert!(self.clock.now.step < MAX_STEPS, "the broker never comes to rest");
        match actor {
            Actor::Engine => self.run_engine(),
            Actor::Store => self.finish_sync(),
            Actor::Socket(connection) => self.run_socket(connection),
        }
        if self.node.store_is_about_to_start() {
            self.node.store_due = Some(self.clock.real + self.sync_time());
        }
        self.inject_fault();
        true
    }

    /// Sends an event to the engine, which gets to it after a random delay.
    pub fn post(&mut self, event: Event<ConnectionIndex>) {
        let due = self.clock.real + self.lateness();
        self.node.post(event, due);
    }

    /// Records an incident in the history.
    pub fn note(&mut self, incident: Incident) {
        self.history.incidents.push((self.clock.now, incident));
    }

    /// Draws how long the engine's task waits for the processor.
    fn lateness(&mut self) -> Micros {
        let longest = self.rng.pick(&[20, 20, 200, 2000]);
        self.rng.u64(1..longest)
    }

    fn run_engine(&mut self) {
        let lateness = self.lateness();
        match self.node.run_engine(&self.clock, lateness) {
            Ok(turn) => {
                turn.replies.into_iter().for_each(|(connection, reply)| self.receive(connection, reply));
                if turn.has_stopped {
                    self.restart(Incident::Stopped);
                }
            }
            Err(error) => {
                assert!(self.disk.disk().failing, "a sound disk gave an error: {error}");
                self.restart(Incident::FailedSync);
            }
        }
    }
}
