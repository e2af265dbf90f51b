//! RECEIPTs and ERRORs.

use anyhow::{Result, ensure};

use super::Facts;
use crate::model::Overflow;
use crate::simulation::clock::Moment;
use crate::simulation::history::Incident;
use crate::simulation::plan::Feature;

pub fn come_in_order(Facts { history, .. }: &Facts) -> Result<()> {
    let mut last = vec![0; history.links.len()];
    for (id, request) in history.requests.iter().enumerate().filter(|(_, request)| request.wants_receipt) {
        let link = &history.links[request.link];
        let answered = request.answer.as_ref().map_or(Moment::NEVER, |(at, _)| *at);
        ensure!(answered.step >= last[request.link], "request {id} was answered before an earlier one");
        let was_cut_short = link.left.min(link.closed) < history.calm;
        ensure!(answered != Moment::NEVER || was_cut_short, "request {id} was never answered");
        last[request.link] = answered.step;
    }
    Ok(())
}

pub fn errors_have_reasons(Facts { history, .. }: &Facts) -> Result<()> {
    for (id, link) in history.links.iter().enumerate() {
        let Some(error) = &link.error else { continue };
        let befell =
            |wanted| history.incidents.iter().any(|&(at, it)| it == wanted && at.run == link.opened.run);
        let reasons = [
            ("is shutting down", befell(Incident::StopAsked)),
            ("has max_length", history.plan.overflow() == Some(Overflow::Refuse)),
            ("broker's disk is", befell(Incident::FullDisk)),
            ("was taken over", history.plan.has(Feature::Durables)),
            ("was deleted", history.plan.has(Feature::DurableDeletion)),
            ("does not exist", history.plan.has(Feature::DurableDeletion)),
        ];
        ensure!(
            reasons.iter().any(|&(words, holds)| holds && error.contains(words)),
            "link {id} was told: {error}"
        );
    }
    Ok(())
}
