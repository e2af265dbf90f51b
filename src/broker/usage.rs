//! How much memory the broker's messages take, for the simulation to compare with the budget.

use super::Broker;
use super::queue::Queue;

/// The bytes of the messages in each state, and how many connections have an allowance beside the budget.
#[derive(Debug)]
pub struct MemoryUse {
    /// For each queue.
    pub waiting: Vec<usize>,
    pub unacknowledged: usize,
    pub unwritten: usize,
    pub in_transactions: usize,
    pub connections: usize,
}

impl Broker {
    pub fn memory_use(&self) -> MemoryUse {
        let (unacknowledged, unwritten) = self.sessions.memory_use();
        MemoryUse {
            waiting: self.queues.all().map(Queue::resident_bytes).collect(),
            unacknowledged,
            unwritten,
            in_transactions: self.transactions.memory_use(),
            connections: self.sessions.connections().count(),
        }
    }
}
