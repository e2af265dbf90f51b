//! One run of the broker's process: the engine's task and the store's thread, each with the time at
//! which it next gets the processor.

use std::collections::VecDeque;

use super::clock::{Clock, Micros};
use super::history::LinkId;
use crate::broker::Input;
use crate::engine::turn::{Core, EVENTS_PER_TURN, Event, StoreTask, store_turn};
use crate::model::{ConnectionId, DeliveryTag, Reply, Rules, Serial};
use crate::store::memory::MemoryStore;
use crate::store::{self, Database};

const MOST_IDLE_TURNS: u32 = 50;

pub struct Node {
    core: Core<LinkId>,
    database: Database,
    last_connection: Serial,
    events: VecDeque<Event<LinkId>>,
    tasks: VecDeque<StoreTask>,
    has_store_failed: bool,
    /// Turns in a row that did nothing and asked for the next at once.
    idle_turns: u32,
    pub engine_due: Option<Micros>,
    pub store_due: Option<Micros>,
}

pub struct Turn {
    /// The MESSAGEs come first, in the order in which the broker made them.
    pub replies: Vec<(LinkId, Reply)>,
    pub has_stopped: bool,
}

impl Node {
    pub fn start(disk: &MemoryStore, rules: Rules, clock: &Clock) -> Self {
        let (database, mut recovered) = Database::open(Box::new(disk.clone())).expect("the data opens");
        // It is random, and a seed has to play the same each time.
        recovered.run = 0;
        Self {
            last_connection: Serial { epoch: recovered.epoch, number: 0 },
            core: Core::new(recovered, rules, clock.timestamp()),
            database,
            events: VecDeque::new(),
            tasks: VecDeque::new(),
            has_store_failed: false,
            idle_turns: 0,
            engine_due: Some(clock.real),
            store_due: None,
        }
    }

    pub fn next_connection(&mut self) -> ConnectionId {
        ConnectionId(self.last_connection.advance())
    }

    /// The engine gets to it by the real time `due`.
    pub fn post(&mut self, event: Event<LinkId>, due: Micros) {
        self.events.push_back(event);
        self.engine_due = Some(self.engine_due.map_or(due, |earlier| earlier.min(due)));
    }

    /// If it then sleeps, it wakes `lateness` after it meant to.
    pub fn run_engine(&mut self, clock: &Clock, lateness: Micros) -> store::Result<Turn> {
        let (tasks, had_no_event) = (self.tasks.len(), self.events.is_empty());
        // The engine drops what a turn has for a connection that closes in it, and the history would miss that.
        let later = self.events.iter().take(EVENTS_PER_TURN).skip(1);
        let count = 1 + later.take_while(|event| !matches!(event, Event::Input(Input::Closed(_)))).count();
        let (events, mut replies) = (self.events.drain(..count.min(self.events.len())), Vec::new());
        let to_store = |task| self.tasks.push_back(task);
        let to_link = |&link: &_, some: Vec<_>| replies.extend(some.into_iter().map(|reply| (link, reply)));
        let has_stopped = self.core.turn(events, clock.timestamp(), to_store, to_link)?.is_break();
        replies.sort_by_key(|(link, reply)| match reply {
            Reply::Message(delivery) => (delivery.tag, *link),
            _ => (DeliveryTag::MAX, *link),
        });

        let sleep = self.core.sleep(|| clock.timestamp()).map(|sleep| sleep.as_micros() as Micros);
        let sleep = if self.events.is_empty() { sleep } else { Some(0) };

        let is_idle = replies.is_empty() && self.tasks.len() == tasks && had_no_event;
        self.idle_turns = if is_idle && sleep == Some(0) { self.idle_turns + 1 } else { 0 };
        assert!(self.idle_turns < MOST_IDLE_TURNS, "the engine spins");
        self.engine_due = sleep.map(|sleep| clock.real + sleep + lateness);
        Ok(Turn { replies, has_stopped })
    }

    pub fn store_is_about_to_start(&self) -> bool {
        self.store_due.is_none()
            && !self.has_store_failed
            && (!self.tasks.is_empty() || self.database.has_background_work())
    }

    /// Until now, a crash has lost the whole batch.
    pub fn finish_sync(&mut self) -> Option<Event<LinkId>> {
        self.store_due = None;
        let event = store_turn(&mut self.database, self.tasks.pop_front());
        self.has_store_failed = matches!(event, Some(Event::StoreFailed(_)));
        event
    }
}
