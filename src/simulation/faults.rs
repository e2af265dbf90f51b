//! What goes wrong, and how often.

use super::clock::{MILLISECOND, Micros, SECOND};
use super::history::Incident;
use super::node::Node;
use super::plan::Dice;
use super::plan::Feature::{self, *};
use super::world::World;
use crate::broker::Input;
use crate::engine::turn::Event;

impl World {
    /// If the plan has the fault, one time in so many.
    pub fn strikes(&mut self, fault: Feature, chances: u32) -> bool {
        self.has_faults && self.dice.one_in(chances) && self.history.plan.has(fault)
    }

    /// Comes between any two steps.
    pub fn tempt_fate(&mut self) {
        if self.strikes(Crashes, 150) {
            self.next_step().start_again(Incident::Crash);
        } else if self.strikes(Restarts, 300) {
            self.next_step().ask_to_stop();
        } else if self.strikes(DroppedConnections, 80) {
            self.next_step().drop_a_connection();
        } else if self.strikes(ClockJumps, 200) {
            self.next_step().set_the_clock();
        } else if self.strikes(FullDisk, 400) {
            self.next_step().fill_the_disk();
        } else if self.strikes(FullDisk, 40) {
            self.clear_the_disk();
        } else if self.strikes(Reloads, 300) {
            self.post(Event::Input(Input::Reload(Box::new(self.history.plan.rules()))));
        }
    }

    fn next_step(&mut self) -> &mut Self {
        self.clock.step_to(self.clock.real);
        self
    }

    pub fn sync_time(&mut self) -> Micros {
        if self.strikes(SlowSyncs, 40) {
            self.note(Incident::SlowSync);
            let longest = self.dice.pick(&[50 * MILLISECOND, 50 * MILLISECOND, 2 * SECOND]);
            return self.dice.u64(..longest);
        }
        self.dice.u64(1..self.history.plan.sync)
    }

    /// A sync that fails may have kept its batch all the same.
    pub fn finish_sync(&mut self) {
        let (fails, keeps) = (self.strikes(FailedSyncs, 60), self.dice.bool());
        if fails && keeps {
            _ = self.node.finish_sync();
        }
        self.disk.disk().failing = fails;
        if let Some(event) = self.node.finish_sync() {
            self.post(event);
        }
    }

    pub fn ask_to_stop(&mut self) {
        self.note(Incident::StopAsked);
        self.is_stopping = true;
        self.post(Event::Input(Input::Stop));
    }

    /// The process has ended. Only what was synced is left.
    pub fn start_again(&mut self, cause: Incident) {
        self.note(cause);
        self.history.links.iter_mut().for_each(|link| link.closed = link.closed.min(self.clock.now));
        self.sockets.clear();
        self.is_stopping = false;
        self.disk.disk().failing = false;

        let longest = self.dice.pick(&[MILLISECOND, MILLISECOND, 100 * MILLISECOND, 3 * SECOND]);
        let downtime = self.dice.u64(..longest);
        self.clock.now.run += 1;
        self.clock.step_to(self.clock.real + downtime);
        self.node = Node::start(&self.disk, self.history.plan.rules(), &self.clock);
    }

    /// It leaves room for nothing, only for firings, or for a few messages too.
    fn fill_the_disk(&mut self) {
        self.note(Incident::FullDisk);
        let room = self.dice.pick(&[0, 1 << 20, (2 << 20) + 2000]);
        self.post(Event::Input(Input::DiskRoom(room)));
    }

    pub fn clear_the_disk(&mut self) {
        self.post(Event::Input(Input::DiskRoom(i64::MAX)));
    }

    fn drop_a_connection(&mut self) {
        let links: Vec<_> = self.clients().map(|(link, _)| link).collect();
        match self.dice.choice(links) {
            Some(link) if self.dice.bool() => self.hang_up(link),
            Some(link) => self.cut(link),
            None => {}
        }
    }

    /// In all by less than the ten minutes for which duplicate ids are kept.
    fn set_the_clock(&mut self) {
        let longest = self.dice.pick(&[2 * MILLISECOND, 100 * MILLISECOND, 2 * SECOND, 10 * SECOND]);
        let (from, by) = (self.clock.now.wall, self.dice.u64(1..longest));
        if self.dice.bool() {
            self.clock.set_forward(by)
        } else {
            self.clock.set_back(by)
        }
        self.note(Incident::ClockSet { from });
    }
}
