//! Goes through all queues for a report, a bounded number in each turn.
//!
//! A report over very many queues therefore shows each as it was at some time during the request.

use super::Inspector;
use crate::broker::queue::Queue;
use crate::broker::work::QUEUES_PER_SCAN;
use crate::model::{QueueId, Report, Statistics, StatisticsRequest};

/// A report that is made by looking at each queue once.
pub trait Summary: Send {
    fn add(&mut self, queue: &Queue, inspector: &Inspector);

    fn finish(self: Box<Self>, inspector: &Inspector) -> Summarised;
}

/// What a finished [`Summary`] answers.
pub enum Summarised {
    Report(Box<Report>),
    Statistics(Answers),
}

/// The statistics that have yet to be sent, each as a message, to the client that has asked for them.
pub struct Answers {
    pub request: Box<StatisticsRequest>,
    pub left: Box<dyn Iterator<Item = Statistics> + Send>,
}

impl From<Report> for Summarised {
    fn from(report: Report) -> Self {
        Self::Report(report.into())
    }
}

/// A summary, and the queues that it has yet to see.
pub struct QueueScan {
    summary: Box<dyn Summary>,
    left: Vec<QueueId>,
}

impl QueueScan {
    /// Starts a scan of the queues that exist now.
    pub fn new(summary: impl Summary + 'static, inspector: &Inspector) -> Self {
        Self { summary: Box::new(summary), left: inspector.queues.ids().collect() }
    }

    /// Looks at one turn's worth of queues. Returns whether those were the last.
    pub fn advance(&mut self, inspector: &Inspector) -> bool {
        let next = self.left.drain(self.left.len().saturating_sub(QUEUES_PER_SCAN)..);
        next.filter_map(|id| inspector.queues.get(id)).for_each(|queue| self.summary.add(queue, inspector));
        self.left.is_empty()
    }

    /// How many queues the next [`Self::advance`] looks at.
    pub fn next_count(&self) -> usize {
        self.left.len().min(QUEUES_PER_SCAN)
    }

    pub fn finish(self, inspector: &Inspector) -> Summarised {
        self.summary.finish(inspector)
    }
}
