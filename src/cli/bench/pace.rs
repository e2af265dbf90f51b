//! When each message is meant to be sent, and when sending ends.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use super::connection::POLL_INTERVAL;
use super::run::Run;
use super::stamp::Stamp;

const MICROS_IN_SECOND: u64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Pace {
    start: u64,
    end: u64,
    count: u64,
    rate: Option<NonZeroU64>,
}

impl Pace {
    pub fn new(run: &Run, start: u64) -> Self {
        let options = &run.options;
        let end = options.sending_time().map_or(u64::MAX, |time| start + time.as_micros() as u64);
        Self { start, end, count: options.count.unwrap_or(Stamp::MOST_MESSAGES), rate: options.rate }
    }

    /// Waits until messages are due, and takes the numbers of up to `most` of them. Returns `None` when the
    /// sending is over.
    pub fn claim(&self, run: &Run, most: u64) -> Option<Range<u64>> {
        loop {
            let (now, next) = (run.clock.now(), run.issued.load(SeqCst));
            if next >= self.count || now >= self.end || run.stop_sending.is_raised() {
                return None;
            }
            let numbers = next..self.due_by(now).min(self.count).min(next + most);
            if numbers.is_empty() {
                let wait = self.intended_time(next).unwrap_or(now).saturating_sub(now);
                thread::sleep(Duration::from_micros(wait).min(POLL_INTERVAL));
            } else if run.issued.compare_exchange(next, numbers.end, SeqCst, SeqCst).is_ok() {
                return Some(numbers);
            }
        }
    }

    /// Returns when a message should be sent, if the rate is fixed. This time does not move when the broker
    /// slows the senders down, so a stall counts against every message that it delays.
    pub fn intended_time(&self, number: u64) -> Option<u64> {
        self.rate.map(|rate| self.start + (number * MICROS_IN_SECOND).div_ceil(rate.get()))
    }

    fn due_by(&self, now: u64) -> u64 {
        self.rate
            .map_or(u64::MAX, |rate| (now - self.start).saturating_mul(rate.get()) / MICROS_IN_SECOND + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_falls_due_at_its_intended_time() {
        let pace = Pace { start: 500, end: u64::MAX, count: 10, rate: NonZeroU64::new(3) };
        for (number, time) in [(1, 333_834), (2, 667_167), (3, 1_000_500)] {
            assert_eq!(pace.intended_time(number), Some(time));
            assert_eq!((pace.due_by(time - 1), pace.due_by(time)), (number, number + 1));
        }
    }
}
