//! Gives each step to whichever is due first: the engine, the store or a socket.

use super::clock::Micros;
use super::history::{ConnectionIndex, Incident};
use super::world::World;

/// A simulation that takes more steps than this is in a loop. It is many times what any seed needs.
const MAX_STEPS: u32 = 500_000;

/// Something that can take the next step.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Actor {
    Engine,
    Store,
    Socket(ConnectionIndex),
}

impl World {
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

    fn run_engine(&mut self) {
        let lateness = self.lateness();
        match self.node.run_engine(&self.clock, lateness) {
            Ok(turn) => {
                self.check_the_budget();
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
