//! The memory budget that all queues share for their waiting messages.

/// How many bytes a queue that is being read may keep when the budget is spent, so that it still makes
/// progress.
const RESERVE: usize = 32 << 10;
/// Few messages take more memory than this.
const USUAL_MESSAGE: usize = 4 << 10;
const FIRST_PAGE: usize = 16 << 10;
const LARGEST_PAGE: usize = 1 << 20;

pub struct Memory {
    limit: usize,
    used: usize,
    is_short: bool,
}

/// How many bytes one queue may keep in memory.
#[derive(Clone, Copy)]
pub struct Allowance(pub usize);

impl Memory {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, is_short: false }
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

    /// Whether queues have to page messages out. That begins when the budget is exceeded, and goes on until a
    /// quarter of it is free, so that the queues which are busy get their full allowance again.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.is_short
    }

    /// Whether even the messages that consumers have given back have to be paged out. That is put off for as
    /// long as possible, since they become retries, and so go before the retries that have fallen due.
    pub fn is_exceeded(&self) -> bool {
        self.used > self.limit.max(LARGEST_PAGE)
    }

    #[cfg(test)]
    pub fn used(&self) -> usize {
        self.used
    }

    /// Changes what one queue is `charged` to `bytes`.
    #[inline]
    pub fn charge(&mut self, charged: &mut usize, bytes: usize) {
        if bytes != *charged {
            self.used = self.used - std::mem::replace(charged, bytes) + bytes;
            self.is_short = self.used > if self.is_short { self.limit - self.limit / 4 } else { self.limit };
        }
    }
}

impl Allowance {
    /// The allowance, but at least [`RESERVE`].
    pub fn or_reserve(self) -> usize {
        self.0.max(RESERVE)
    }

    /// The most bytes to read from the store at a time.
    pub fn page(self) -> usize {
        (self.0 / 2).clamp(1, LARGEST_PAGE)
    }

    /// As [`Self::page`], where there are only `count` messages to read. A read counts in full against the
    /// budget and the batch, so it should not ask for much more than it can get.
    pub fn page_of(self, count: u64) -> usize {
        self.page().min((count as usize).saturating_mul(USUAL_MESSAGE).max(FIRST_PAGE))
    }

    /// A lane reads its next page when it has fewer bytes than this in memory. It is two pages where they
    /// fit, so that the store reads one while the other is delivered.
    pub fn low_water(self) -> usize {
        self.0.saturating_sub(self.page()).clamp(self.page(), 2 * self.page())
    }
}

/// How much of a lane to read at a time. It starts small and doubles with each read, so that what is paged in
/// stays in proportion to what consumers take.
#[derive(Clone, Copy, Default)]
pub struct PageSize {
    last: usize,
}

impl PageSize {
    /// The size of the next read.
    pub fn next(&mut self, allowance: Allowance) -> usize {
        self.last = (2 * self.last).max(FIRST_PAGE).min(allowance.page());
        self.last
    }

    /// The next page is read when fewer bytes than this are in memory.
    pub fn low_water(self, allowance: Allowance) -> usize {
        if self.last < allowance.page() { (self.last / 2).max(1) } else { allowance.low_water() }
    }
}
