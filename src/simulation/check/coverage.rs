//! Counts how often the histories reached each checked situation, so that no check passes only because
//! its situation never arose.

use std::collections::BTreeMap;
use std::fmt;

use super::facts::Facts;
use super::tracked_messages::{Target, TrackedMessage};
use crate::simulation::history::{Answer, Incident, Mode, Operation, Request};

#[derive(Default)]
pub struct Coverage(BTreeMap<&'static str, usize>);

impl Coverage {
    pub(super) fn add(&mut self, Facts { history, effects, tracked_messages }: &Facts) {
        let incidents = |is: fn(Incident) -> bool| {
            history.incidents.iter().filter(|(at, it)| *at < history.quiesced && is(*it)).count()
        };
        let confirmed = |is: fn(&Request) -> bool| {
            effects.possible().filter(|(_, it, effect)| is(it) && effect.is_confirmed()).count()
        };
        let delivered = |is: fn(&TrackedMessage) -> bool| {
            tracked_messages.iter().filter(|it| is(it) && !it.deliveries.is_empty()).count()
        };
        let deliveries = || history.deliveries.iter();
        let in_doubt = effects
            .possible()
            .filter(|(_, it, effect)| matches!(it.operation, Operation::Commit(_)) && !effect.is_confirmed());
        let counts = [
            ("crashes", incidents(|it| it == Incident::Crash)),
            ("failed syncs", incidents(|it| it == Incident::FailedSync)),
            ("slow syncs", incidents(|it| it == Incident::SlowSync)),
            ("full disks", incidents(|it| it == Incident::FullDisk)),
            ("clean restarts", incidents(|it| it == Incident::Stopped)),
            ("clock jumps", incidents(|it| matches!(it, Incident::ClockSet { .. }))),
            ("connections", history.connections.len()),
            ("requests", history.requests.len()),
            (
                "requests refused",
                history.requests.iter().filter(|it| matches!(it.answer, Some((_, Answer::Error)))).count(),
            ),
            ("confirmed sends", confirmed(|it| matches!(it.operation, Operation::Send(_)))),
            ("confirmed settlements", confirmed(|it| matches!(it.operation, Operation::Settle(..)))),
            ("confirmed commits", confirmed(|it| matches!(it.operation, Operation::Commit(_)))),
            ("confirmed purges", confirmed(|it| matches!(it.operation, Operation::Purge(_)))),
            ("commits left in doubt", in_doubt.count()),
            ("deliveries", history.deliveries.len()),
            ("deliveries of retries", deliveries().filter(|it| it.count > 1).count()),
            (
                "deliveries at a rate",
                deliveries().filter(|it| history.subscription(it.subscription).rate.is_some()).count(),
            ),
            (
                "deliveries to browsers",
                deliveries().filter(|it| history.subscription(it.subscription).mode == Mode::Browse).count(),
            ),
            ("dead letters", delivered(|it| it.target == Target::DeadLetters)),
            ("copies of firings", delivered(|it| it.message.job.is_some())),
            ("copies for durable subscriptions", delivered(|it| matches!(it.target, Target::Durable(_)))),
            ("copies for plain subscriptions", delivered(|it| matches!(it.target, Target::Private(_)))),
        ];
        counts.into_iter().for_each(|(name, count)| *self.0.entry(name).or_default() += count);
    }

    /// The situations that no history has reached.
    pub fn gaps(&self) -> Vec<&str> {
        self.0.iter().filter(|(_, count)| **count == 0).map(|(name, _)| *name).collect()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, count)| writeln!(f, "{count:>12} {name}"))
    }
}
