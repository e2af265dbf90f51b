//! Gives the next step to whoever is due first: the engine, the store, a socket or a client.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::clock::{Clock, Micros};
use super::history::{History, Incident, LinkId, RequestId};
use super::node::Node;
use super::plan::{Dice, Plan};
use super::socket::Socket;
use crate::engine::turn::Event;
use crate::store::memory::MemoryStore;

/// Many times what any seed needs.
const MOST_STEPS: u32 = 500_000;

pub struct World {
    pub dice: Rng,
    pub clock: Clock,
    pub disk: MemoryStore,
    pub node: Node,
    pub sockets: BTreeMap<LinkId, Socket>,
    /// Connections that only wait for the answer to one request.
    pub visitors: BTreeMap<LinkId, RequestId>,
    pub history: History,
    pub has_faults: bool,
    pub is_stopping: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Actor {
    Engine,
    Store,
    Socket(LinkId),
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (mut dice, clock, disk) = (Rng::with_seed(seed), Clock::new(), MemoryStore::default());
        let plan = Plan::draw(&mut dice);
        let (node, history) = (Node::start(&disk, plan.rules(), &clock), History::new(plan));
        let (sockets, visitors) = Default::default();
        Self { dice, clock, disk, node, sockets, visitors, history, has_faults: true, is_stopping: false }
    }

    pub fn play(&mut self) {
        for _ in 0..self.history.plan.actions {
            // Now and then long enough for a sweep, a cron match or a second's worth of a rate.
            let longest = if self.dice.one_in(150) { 1_500_000 } else { self.history.plan.pause };
            let pause = self.dice.u64(..longest);
            self.wait(pause);
            self.act();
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

    /// Returns false if nobody is due by then.
    pub fn step_before(&mut self, end: Micros) -> bool {
        let sockets = self.sockets.iter().map(|(&link, socket)| (socket.due, Actor::Socket(link)));
        let actors =
            sockets.chain([(self.node.engine_due, Actor::Engine), (self.node.store_due, Actor::Store)]);
        let next = actors.filter_map(|(due, actor)| Some((due?, actor))).min();
        let Some((due, actor)) = next.filter(|&(due, _)| due < end) else { return false };
        self.clock.step_to(due);
        assert!(self.clock.now.step < MOST_STEPS, "the broker never comes to rest");
        match actor {
            Actor::Engine => self.run_engine(),
            Actor::Store => self.finish_sync(),
            Actor::Socket(link) => self.run_socket(link),
        }
        if self.node.store_is_about_to_start() {
            self.node.store_due = Some(self.clock.real + self.sync_time());
        }
        self.tempt_fate();
        true
    }

    pub fn post(&mut self, event: Event<LinkId>) {
        let due = self.clock.real + self.lateness();
        self.node.post(event, due);
    }

    pub fn note(&mut self, incident: Incident) {
        self.history.incidents.push((self.clock.now, incident));
    }

    /// How long the engine's task waits for the processor.
    fn lateness(&mut self) -> Micros {
        let longest = self.dice.pick(&[20, 20, 200, 2000]);
        self.dice.u64(1..longest)
    }

    fn run_engine(&mut self) {
        let lateness = self.lateness();
        match self.node.run_engine(&self.clock, lateness) {
            Ok(turn) => {
                turn.replies.into_iter().for_each(|(link, reply)| self.receive(link, reply));
                if turn.has_stopped {
                    self.start_again(Incident::Stopped);
                }
            }
            Err(error) => {
                assert!(self.disk.disk().failing, "a sound disk gave an error: {error}");
                self.start_again(Incident::FailedSync);
            }
        }
    }
}
