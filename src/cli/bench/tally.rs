//! What consumers have seen.

use anyhow::Result;
use hdrhistogram::Histogram;

pub struct Tally {
    pub latency_micros: Histogram<u64>,
    pub doubled: u64,
    /// Deliveries before their due time. Their latency counts as 0.
    pub early: u64,
    pub last_arrival: u64,
}

impl Default for Tally {
    fn default() -> Self {
        let latency_micros = Histogram::new(3).expect("a histogram can have three significant digits");
        Self { latency_micros, doubled: 0, early: 0, last_arrival: 0 }
    }
}

impl Tally {
    pub fn record(&mut self, due: u64, now: u64) {
        self.latency_micros += now.saturating_sub(due);
        self.early += u64::from(now < due);
        self.last_arrival = now;
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        self.doubled += other.doubled;
        self.early += other.early;
        self.last_arrival = self.last_arrival.max(other.last_arrival);
        Ok(self.latency_micros.add(&other.latency_micros)?)
    }
}
