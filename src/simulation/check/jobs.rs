//! Checks how often each job fires, and when.

use anyhow::{Result, ensure};

use super::effects::Effect;
use super::facts::Facts;
use super::tracked_messages::{Target, first_to_count};
use crate::model::RequestResult;
use crate::simulation::clock::{MILLISECOND, Micros, Moment, SECOND};
use crate::simulation::destinations::PACED;
use crate::simulation::history::{Answer, History, Job, Operation, TestMessageId, Timing};

/// Without faults, a job has fired by this long after its due time.
const LATENESS: Micros = 100 * MILLISECOND;

/// A job that may have been scheduled, and the firings that consumers saw.
struct Scheduled {
    id: TestMessageId,
    job: Job,
    sent: Effect,
    /// When each firing was first seen, soonest first.
    firings: Vec<Moment>,
}

impl Scheduled {
    /// The due times, if the job was scheduled at `start`.
    fn due_times(&self, start: Micros) -> impl Iterator<Item = Micros> {
        let (first, period, repeat) = match self.job.timing {
            Timing::Once { delay } => (start + delay, 0, Some(0)),
            Timing::At(instant) => (instant.max(start), 0, Some(0)),
            Timing::Periodic { delay, period, repeat } => (start + delay, period, repeat),
            Timing::EachSecond => ((start / SECOND + 1) * SECOND, SECOND, None),
        };
        (0..=repeat.unwrap_or(u64::MAX)).map(move |index| first + index * period)
    }

    /// When the jobs that this one may have continued were scheduled, at the earliest. A repeating job takes
    /// over the due time and the remaining repeats of one with its name and schedule.
    fn inherited_start(&self, Facts { history, effects, .. }: &Facts) -> Option<Micros> {
        let repeats = matches!(self.job.timing, Timing::Periodic { .. } | Timing::EachSecond);
        let earlier = effects.possible().filter(|(_, request, effect)| {
            matches!(request.operation, Operation::Send(other)
                if other != self.id && history.messages[other].job == Some(self.job))
                && !self.sent.is_before(*effect)
        });
        let start = earlier.map(|(.., effect)| effects.earliest_time(effect)).min();
        start.filter(|_| repeats && self.job.name.is_some())
    }

    /// The earliest time from which its due times may count.
    fn earliest_start(&self, facts: &Facts) -> Micros {
        let own = facts.effects.earliest_time(self.sent);
        match self.inherited_start(facts) {
            // A cron job makes up for only one of the firings that were missed.
            Some(inherited) if self.job.timing == Timing::EachSecond => inherited.clamp(own - SECOND, own),
            inherited => inherited.map_or(own, |inherited| inherited.min(own)),
        }
    }

    fn is_ended_by(&self, operation: &Operation, history: &History) -> bool {
        match *operation {
            Operation::RemoveJobs(name) => name.is_none() || name == self.job.name,
            Operation::Send(other) if other != self.id && self.job.name.is_some() => {
                history.messages[other].job.is_some_and(|other| other.name == self.job.name)
            }
            _ => false,
        }
    }

    fn due_by(&self, start: Micros, time: Micros) -> usize {
        self.due_times(start).take_while(|&due| due <= time).count()
    }
}

fn scheduled<'f>(
    Facts { history, effects, tracked_messages }: &'f Facts,
) -> impl Iterator<Item = Scheduled> + 'f {
    history.messages.iter().enumerate().filter_map(|(id, message)| {
        let job = message.job?;
        let sends = effects.possible().filter(|(_, request, _)| request.operation == Operation::Send(id));
        let sent = first_to_count(sends.map(|(.., effect)| effect))?;
        let copies = tracked_messages
            .iter()
            .filter(|tracked| tracked.id == id && tracked.target == Target::Queue(PACED));
        let mut firings: Vec<_> = copies.map(|tracked| tracked.arrival.confirmed).collect();
        firings.sort();
        Some(Scheduled {
            id,
            job,
            sent: sent.shown_at(firings.first().copied().unwrap_or(Moment::NEVER)),
            firings,
        })
    })
}

pub fn are_never_early(facts: &Facts) -> Result<()> {
    for it in scheduled(facts) {
        for (due, &seen) in it.due_times(it.earliest_start(facts)).zip(&it.firings) {
            let latest = facts.effects.latest_time(it.sent.from, seen);
            ensure!(latest >= due, "message {} came in step {}, before {due}", it.id, seen.step);
        }
    }
    Ok(())
}

pub fn fire_as_often_as_asked(facts: &Facts) -> Result<()> {
    let Facts { history, effects, .. } = facts;
    let is_steady = history.incidents.iter().all(|(at, _)| *at > history.quiesced);
    for it in scheduled(facts) {
        let (id, fired, start) = (it.id, it.firings.len(), it.earliest_start(facts));
        let later = |wanted: &dyn Fn(&Operation) -> bool| -> Vec<_> {
            let requests = effects.possible().filter(|(_, request, _)| wanted(&request.operation));
            requests.map(|(.., effect)| effect).filter(|effect| !effect.is_before(it.sent)).collect()
        };
        let ends = later(&|operation| it.is_ended_by(operation, history));

        let ended = ends.iter().filter(|&&end| it.sent.is_before(end)).map(|end| end.confirmed);
        let most =
            it.due_by(start, effects.latest_time(it.sent.from, ended.fold(history.quiesced, Moment::min)));
        ensure!(fired <= most, "message {id} fired {fired} times, and was due {most} times");

        let least = match ends.iter().map(|end| end.from).min() {
            _ if !it.sent.is_confirmed()
                || !later(&|operation| *operation == Operation::Purge(PACED)).is_empty() =>
            {
                0
            }
            _ if it.job.timing != Timing::EachSecond && it.inherited_start(facts).is_some() => 0,
            None => most,
            Some(end) if is_steady => it.due_by(it.sent.confirmed.wall, end.wall - LATENESS),
            Some(_) => 0,
        };
        ensure!(fired >= least, "message {id} fired {fired} times, and was due {least} times");
    }
    Ok(())
}

/// Checks that an endless job exists until it is removed. Faults may make it skip firings, so only the
/// answer to its removal shows that.
pub fn endless_ones_last(facts: &Facts) -> Result<()> {
    let is_endless =
        |job: Job| matches!(job.timing, Timing::EachSecond | Timing::Periodic { repeat: None, .. });
    for it in scheduled(facts).filter(|it| it.sent.is_confirmed() && is_endless(it.job)) {
        let ends = facts.effects.possible().filter(|(_, request, effect)| {
            it.is_ended_by(&request.operation, facts.history) && !effect.is_before(it.sent)
        });
        let ends: Vec<_> = ends.collect();
        if let [(_, removal, first), others @ ..] = &ends[..]
            && it.sent.is_before(*first)
            && others.iter().all(|&(.., other)| first.is_before(other))
            && let Some((_, Answer::Result(RequestResult::Jobs(count)))) = removal.answer
        {
            ensure!(count > 0, "message {} was gone before its removal", it.id);
        }
    }
    Ok(())
}
