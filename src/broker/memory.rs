//! The memory budget that all queues share for their waiting messages.

/// How many bytes a queue that is being read may keep when the budget is spent, so that it still makes
/// progress.
const RESERVE: usize = 32 << 10;
const LARGEST_PAGE: usize = 1 << 20;

pub struct Memory {
    limit: usize,
    used: usize,
}

/// How many bytes one queue may keep in memory.
#[derive(Clone, Copy)]
pub struct Allowance(pub usize);

impl Memory {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    /// How much a queue may keep now. No queue gets more than an eighth of the budget, and one that nobody
    /// reads gets nothing once half of the budget is used.
    pub fn allowance(&self, is_being_read: bool) -> Allowance {
        let share = self.limit / 8;
        Allowance(match is_being_read {
            true if self.used < self.limit => share,
            true => share.min(RESERVE),
            false if self.used < self.limit / 2 => share,
            false => 0,
        })
    }

    /// Changes what one queue is `charged` to `bytes`.
    pub fn charge(&mut self, charged: &mut usize, bytes: usize) {
        self.used = self.used - *charged + bytes;
        *charged = bytes;
    }
}

impl Allowance {
    /// The allowance, but at least [`RESERVE`].
    pub fn or_reserve(self) -> usize {
        self.0.max(RESERVE)
    }

    /// How many bytes to read from the store at a time.
    pub fn page(self) -> usize {
        (self.0 / 2).clamp(1, LARGEST_PAGE)
    }

    /// A lane reads its next page when it has fewer bytes than this in memory. It is two pages where they
    /// fit, so that the store reads one while the other is delivered.
    pub fn low_water(self) -> usize {
        self.0.saturating_sub(self.page()).clamp(self.page(), 2 * self.page())
    }
}
