//! Checks that requests are answered in order, and that each error has a cause and no further effect.

use anyhow::{Result, ensure};

use super::facts::Facts;
use crate::model::{BrokerError, Overflow};
use crate::simulation::clock::Moment;
use crate::simulation::history::{Answer, Connection, History, Incident, Operation};
use crate::simulation::plan::Feature;

pub fn come_in_order(Facts { history, .. }: &Facts) -> Result<()> {
    let mut last = vec![0; history.connections.len()];
    for (id, request) in history.requests.iter().enumerate().filter(|(_, request)| request.wants_result) {
        let connection = &history.connections[request.connection];
        let answered = request.answer.as_ref().map_or(Moment::NEVER, |(at, _)| *at);
        ensure!(answered.step >= last[request.connection], "request {id} was answered before an earlier one");
        let was_cut_short = connection.left.min(connection.closed) < history.quiesced;
        ensure!(answered != Moment::NEVER || was_cut_short, "request {id} was never answered");
        last[request.connection] = answered.step;
    }
    Ok(())
}

pub fn errors_have_reasons(Facts { history, effects, .. }: &Facts) -> Result<()> {
    for (id, request) in history.requests.iter().enumerate() {
        let Some((_, answer)) = &request.answer else { continue };
        let is_right = match answer {
            Answer::Result(_) => !effects.must_be_refused[id],
            Answer::Error(BrokerError::CronNeverMatches) => request.operation == Operation::InvalidStep,
            Answer::Error(BrokerError::TransactionFailed(_)) => effects.must_be_refused[id],
            Answer::Error(error) => has_reason(history, &history.connections[request.connection], error),
        };
        ensure!(is_right, "request {id} was answered with {answer:?}");
    }
    for (id, connection) in history.connections.iter().enumerate() {
        let Some(error) = &connection.error else { continue };
        ensure!(has_reason(history, connection, error), "connection {id} was told: {error:?}");
    }
    Ok(())
}

/// Whether the plan or a fault explains an error that no invalid request has caused.
fn has_reason(history: &History, connection: &Connection, error: &BrokerError) -> bool {
    let occurred = |wanted| {
        history
            .incidents
            .iter()
            .any(|&(at, it)| it == wanted && at.incarnation == connection.opened.incarnation)
    };
    match error {
        BrokerError::ShuttingDown => occurred(Incident::StopAsked),
        BrokerError::QueueFull(..) => history.plan.overflow() == Some(Overflow::Refuse),
        BrokerError::DiskFull(_) => occurred(Incident::FullDisk),
        BrokerError::DurableTakenOver(_) => history.plan.has(Feature::Durables),
        BrokerError::DurableDeleted(_) | BrokerError::UnknownDurable(_) => {
            history.plan.has(Feature::DurableDeletion)
        }
        _ => false,
    }
}

/// Checks that a connection stays open until its client leaves, an error closes it or the broker's process ends.
/// So one that continues after errors has the requests behind a refused one performed.
pub fn connections_stay_open(Facts { history, .. }: &Facts) -> Result<()> {
    for (id, Connection { left, error, closed, .. }) in history.connections.iter().enumerate() {
        let has_process_ended = || {
            history.incidents.iter().any(|(at, incident)| {
                at == closed && matches!(incident, Incident::Crash | Incident::FailedSync | Incident::Stopped)
            })
        };
        ensure!(
            left <= closed || error.is_some() || has_process_ended(),
            "connection {id} was closed for nothing"
        );
    }
    Ok(())
}
