//! The result of a run, for people and for scripts.

use std::fmt::{self, Display};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::Serialize;

use super::run::Run;
use super::tally::Tally;
use crate::cli::output::printable;

#[derive(Serialize)]
pub struct Report {
    server: Option<String>,
    destination: String,
    sent: Option<Flow>,
    received: Option<Flow>,
    latency_ms: Option<Latency>,
    lost: u64,
    doubled: u64,
    early: u64,
}

#[derive(Serialize)]
struct Flow {
    count: u64,
    seconds: f64,
    per_second: f64,
}

#[derive(Serialize)]
struct Latency {
    min: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    /// `start` and `sent_by` are times on the run's clock. `sent_by` is when the last sender finished, or
    /// `None` if the run had no senders.
    pub fn new(run: &Run, server: Option<String>, start: u64, sent_by: Option<u64>, tally: &Tally) -> Self {
        let flow = |count, end: u64| {
            let seconds = end.saturating_sub(start).max(1) as f64 / 1e6;
            Flow { count, seconds, per_second: count as f64 / seconds }
        };
        let latency = &tally.latency_micros;
        Self {
            server,
            destination: run.destination.clone(),
            sent: sent_by.map(|end| flow(run.issued.load(SeqCst), end)),
            received: (run.options.consumers > 0).then(|| flow(latency.len(), tally.last_arrival)),
            latency_ms: (!latency.is_empty()).then(|| Latency::of(latency)),
            lost: run.missing(),
            doubled: tally.doubled,
            early: tally.early,
        }
    }

    pub fn verdict(&self) -> Result<()> {
        let Self { lost, doubled, .. } = *self;
        ensure!(lost == 0 && doubled == 0, "the check failed: {lost} lost, {doubled} doubled");
        Ok(())
    }
}

impl Latency {
    fn of(micros: &Histogram<u64>) -> Self {
        let [min, p50, p90, p99, p999, max] =
            [0.0, 0.5, 0.9, 0.99, 0.999, 1.0].map(|share| micros.value_at_quantile(share) as f64 / 1000.0);
        Self { min, p50, p90, p99, p999, max }
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(server) = &self.server {
            writeln!(out, "Broker       {}", printable(server))?;
        }
        writeln!(out, "Destination  {}", printable(&self.destination))?;
        if let Some(sent) = &self.sent {
            writeln!(out, "Sent         {sent}")?;
        }
        let Some(received) = &self.received else {
            return write!(out, "Check        none, since nothing was consumed");
        };
        writeln!(out, "Received     {received}")?;
        if let Some(latency) = &self.latency_ms {
            writeln!(out, "Latency, ms  {latency}")?;
        }
        if self.early > 0 {
            writeln!(out, "Early        {} came before they were due", HumanCount(self.early))?;
        }
        write!(out, "Check        {} lost, {} doubled", HumanCount(self.lost), HumanCount(self.doubled))
    }
}

impl Display for Flow {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [count, rate] = [self.count, self.per_second.round() as u64].map(HumanCount);
        write!(out, "{count} in {:.2} s, {rate} a second", self.seconds)
    }
}

impl Display for Latency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { min, p50, p90, p99, p999, max } = self;
        write!(out, "min {min:.2}, p50 {p50:.2}, p90 {p90:.2}, p99 {p99:.2}, p99.9 {p999:.2}, max {max:.2}")
    }
}
