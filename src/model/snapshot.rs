//! The bound that keeps a deletion, move or replay to the messages that were counted for it.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use itertools::Itertools;

use super::{Epoch, QueueId, Seq, Serial};

/// Which messages waited in a queue at one moment. It leaves out later arrivals, and messages that
/// were out with a consumer then, even if they are given back.
///
/// The admin API hands it to the client as `as_of`, so the broker keeps no state for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// The run of the broker in which the snapshot was taken. After a crash, new messages may get the
    /// positions of lost ones.
    pub epoch: Epoch,
    /// `None` if the queue did not exist.
    pub queue: Option<QueueId>,
    /// The positions that were not in flight, in ascending order and with no overlap. They include those of
    /// messages that had already left.
    waiting: Vec<Range<Seq>>,
}

impl Snapshot {
    /// `used` has the queue's positions so far in ascending order, and `out` those that are in flight.
    pub fn new(
        epoch: Epoch,
        queue: Option<QueueId>,
        used: impl Iterator<Item = Range<Seq>>,
        out: &BTreeSet<Seq>,
    ) -> Self {
        let mut waiting = Vec::new();
        for Range { mut start, end } in used {
            for &seq in out.range(start..end).chain([&end]) {
                waiting.extend((start < seq).then_some(start..seq));
                start = seq + 1;
            }
        }
        Self { epoch, queue, waiting }
    }

    pub fn contains(&self, seq: Seq) -> bool {
        let index = self.waiting.partition_point(|seqs| seqs.end <= seq);
        self.waiting.get(index).is_some_and(|seqs| seqs.start <= seq)
    }

    /// Reads what [`fmt::Display`] writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (epoch, queue, steps) = text.split('_').collect_tuple()?;
        let (mut edges, mut last) = (Vec::new(), 0u64);
        for step in steps.split_terminator('.') {
            last = last.checked_add(step.parse().ok()?)?;
            edges.push(last);
        }
        let queue = if queue.is_empty() { None } else { Some(QueueId(Serial::parse(queue)?)) };
        let waiting = edges.iter().tuples().map(|(&start, &end)| start..end).collect();
        edges.len().is_multiple_of(2).then_some(Self { epoch: epoch.parse().ok()?, queue, waiting })
    }
}

/// Writes `EPOCH_QUEUE_STEPS`, where each step is the distance from one edge of a range to the next.
impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let edges = self.waiting.iter().flat_map(|seqs| [seqs.start, seqs.end]);
        let steps = [0].into_iter().chain(edges).tuple_windows().map(|(last, edge)| edge - last);
        let queue = self.queue.map(|queue| queue.0.to_string()).unwrap_or_default();
        write!(f, "{}_{queue}_{}", self.epoch, steps.format("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_was_used_and_not_out_and_is_read_back() {
        let queue = Some(QueueId(Serial { epoch: 1, number: 7 }));
        let snapshot = Snapshot::new(2, queue, [0..5, 8..8, 10..13].into_iter(), &[0, 2, 3, 12].into());
        assert_eq!(Vec::from_iter((0..20).filter(|&seq| snapshot.contains(seq))), [1, 4, 10, 11]);
        for snapshot in [snapshot, Snapshot::new(2, None, [].into_iter(), &[].into())] {
            assert_eq!(Snapshot::parse(&snapshot.to_string()), Some(snapshot));
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "1800000000000", "1_1-1_5", "1_x_", "1_1-1_18446744073709551615.1", "1_1-1_-1.2"] {
            assert_eq!(Snapshot::parse(text), None, "{text}");
        }
    }
}
