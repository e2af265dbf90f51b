//! Checks that requests are answered in order, and that each error has a cause.

use anyhow::{Result, ensure};

use super::facts::Facts;
use crate::model::{BrokerError, Overflow};
use crate::simulation::clock::Moment;
use crate::simulation::history::Incident;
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

pub fn errors_have_reasons(Facts { history, .. }: &Facts) -> Result<()> {
    for (id, connection) in history.connections.iter().enumerate() {
        let Some(error) = &connection.error else { continue };
        let occurred = |wanted| {
            history
                .incidents
                .iter()
                .any(|&(at, it)| it == wanted && at.incarnation == connection.opened.incarnation)
        };
        let has_reason = match error {
            BrokerError::ShuttingDown => occurred(Incident::StopAsked),
            BrokerError::QueueFull(..) => history.plan.overflow() == Some(Overflow::Refuse),
            BrokerError::DiskFull(_) => occurred(Incident::FullDisk),
            BrokerError::DurableTakenOver(_) => history.plan.has(Feature::Durables),
            BrokerError::DurableDeleted(_) | BrokerError::UnknownDurable(_) => {
                history.plan.has(Feature::DurableDeletion)
            }
            _ => false,
        };
        ensure!(has_reason, "connection {id} was told: {error:?}");
    }
    Ok(())
}
