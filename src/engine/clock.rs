//! Reads the wall clock for the engine, and notices when it has been set.

use std::time::{Duration, Instant};

use tracing::warn;

use super::now;
use crate::model::Timestamp;

/// A smaller difference between the two clocks can come from reading them one after the other.
const TOLERANCE: Duration = Duration::from_secs(1);

/// The last readings of the wall clock and of the monotonic clock.
pub struct Clock {
    wall: Timestamp,
    monotonic: Instant,
}

impl Clock {
    pub fn new() -> Self {
        Self { wall: now(), monotonic: Instant::now() }
    }

    /// Returns the time, and how far the wall clock has jumped forward since the last call, if it has.
    /// The broker needs the jump to recognise a later step back as its correction. It detects steps back
    /// itself, so they are not returned. A step in either direction is logged.
    pub fn read(&mut self) -> (Timestamp, Option<Duration>) {
        let last = std::mem::replace(self, Self::new());
        let expected = last.wall + (self.monotonic - last.monotonic);
        let (ahead, behind) = (self.wall.since(expected), expected.since(self.wall));
        if ahead.max(behind) > TOLERANCE {
            let by = humantime::format_duration(Duration::from_secs(
                ahead.max(behind).as_secs_f64().round() as u64
            ));
            warn!(%by, "the clock has been set {}", if ahead > behind { "forward" } else { "back" });
        }
        (self.wall, Some(ahead).filter(|&ahead| ahead > TOLERANCE))
    }
}
