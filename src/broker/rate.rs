//! Rate limits, such as `consumerMaxRate`: deliveries are evenly spaced, and no second has more than the
//! rate.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::Timestamp;

/// The window in which deliveries are counted. It is a little over a second, so that a consumer which
/// receives them with some jitter still counts no excess.
const SECOND: Duration = Duration::from_millis(1005);

/// How late a timer may fire. A delivery that is late by up to this much is made up for, and a longer delay
/// counts as a pause.
const SLACK: Duration = Duration::from_millis(5);

pub struct RateLimiter {
    /// The time between two deliveries.
    gap: Duration,
    per_second: u64,
    /// The earliest time of the next delivery that keeps them evenly spaced.
    next: Timestamp,
    /// The time of the last delivery, by which a step back of the clock is noticed.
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

    /// The earliest time at which the next delivery is allowed.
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

    /// Records a delivery.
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
