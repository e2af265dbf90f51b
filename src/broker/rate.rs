//! `consumerMaxRate`: evenly spaced deliveries, and no second with more than the rate.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::Timestamp;

/// A little long, so that a consumer which sees deliveries with some jitter counts no excess.
const SECOND: Duration = Duration::from_millis(1005);

/// Timers are this coarse. Lateness up to it is made up for, and anything longer is a pause.
const SLACK: Duration = Duration::from_millis(5);

pub struct RateLimiter {
    gap: Duration,
    per_second: u64,
    next: Timestamp,
    last: Timestamp,
    /// The deliveries of the last second, by the millisecond in which they stop counting.
    recent: VecDeque<(Timestamp, u64)>,
    recent_total: u64,
}

impl RateLimiter {
    pub fn new(rate: f64) -> Self {
        Self {
            gap: Duration::try_from_secs_f64(SECOND.as_secs_f64() / rate).unwrap_or(Duration::MAX),
            per_second: rate.ceil() as u64,
            next: Timestamp::ZERO,
            last: Timestamp::ZERO,
            recent: VecDeque::new(),
            recent_total: 0,
        }
    }

    /// When the next delivery may be.
    pub fn not_before(&mut self, now: Timestamp) -> Timestamp {
        if now < self.last {
            let set_back = self.last.since(now);
            for instant in self.recent.iter_mut().map(|(end, _)| end).chain([&mut self.next, &mut self.last])
            {
                *instant = instant.saturating_sub(set_back);
            }
        }
        while let Some((_, count)) = self.recent.pop_front_if(|(end, _)| *end <= now) {
            self.recent_total -= count;
        }
        match self.recent.front() {
            Some(&(end, _)) if self.recent_total >= self.per_second => self.next.max(end),
            _ => self.next,
        }
    }

    pub fn is_waiting(&self, now: Timestamp) -> bool {
        self.next > now
    }

    pub fn record(&mut self, now: Timestamp) {
        self.next = if now.since(self.next) <= SLACK { self.next } else { now } + self.gap;
        self.last = now;
        let end = (now + SECOND).ceil_to_millis();
        match self.recent.back_mut() {
            Some((last_end, count)) if *last_end == end => *count += 1,
            _ => self.recent.push_back((end, 1)),
        }
        self.recent_total += 1;
    }
}
