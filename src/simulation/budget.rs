//! Checks the broker's memory against its budget. Clients cannot see that, so it is not judged by the history.

use super::plan::Feature;
use super::world::World;

/// No message takes more memory than this, since a larger body is not counted.
const LARGEST_MESSAGE: usize = 5 << 10;
/// What a queue may keep beside the budget: its reserve for returned messages, and its next few messages.
const QUEUE_ALLOWANCE: usize = (32 << 10) + 3 * LARGEST_MESSAGE;

impl World {
    /// Checks that the messages in each state stay within their share, and their holders' allowances.
    pub fn check_the_budget(&self) {
        let (plan, used) = (&self.history.plan, self.node.memory_use());
        let limits = plan.limits();
        // The connections' allowances together are less than the share, but each admits one message.
        let with_allowances = |share| 2 * share + used.connections * LARGEST_MESSAGE;
        assert!(used.unacknowledged <= with_allowances(limits.budget().unacknowledged), "{used:?}");
        assert!(used.unwritten <= with_allowances(limits.budget().unwritten), "{used:?}");
        // On a full disk, returned messages stay in memory.
        if !plan.has(Feature::FullDisk) {
            let shared: usize = used.waiting.iter().map(|bytes| bytes.saturating_sub(QUEUE_ALLOWANCE)).sum();
            assert!(shared <= limits.queue_memory, "{used:?}");
        }
    }

    /// Checks that a broker without messages has all of its budget back.
    pub fn check_that_the_memory_empties(&self) {
        let used = self.node.memory_use();
        let waiting: usize = used.waiting.iter().sum();
        assert_eq!(waiting + used.unacknowledged + used.unwritten + used.in_transactions, 0, "{used:?}");
    }
}
