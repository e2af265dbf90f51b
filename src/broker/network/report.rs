//! How each link and bridge is doing.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::forwarding::Shortage;
use crate::broker::Broker;
use crate::model::{
    BrokerName, ConnectionId, Edge, LinkReport, Mode, Protocol, QueueRef, Role, Subscription,
};

impl Broker {
    /// One for each neighbour, and for each entry of the configuration that is not the link to one.
    pub(in crate::broker) fn links(&self) -> Vec<LinkReport> {
        let mut reports = Vec::from_iter(self.edges().iter().filter_map(|edge| self.neighbour_report(edge)));
        let open = self.connections.iter().filter(|(_, connection)| !connection.closing);
        let mut dialled =
            open.filter_map(|(&id, it)| Some((&it.peer.remote.as_ref()?.url, id))).into_group_map();
        for remote in &self.rules.remotes {
            let ids = dialled.remove(&remote.url).unwrap_or_default();
            let is_listed = remote.protocol == Protocol::Link
                && reports.iter().any(|it| *it.address == *remote.url)
                || ids.iter().any(|&id| self.neighbour_at(id).is_ok());
            if !is_listed {
                let bridging = if remote.protocol == Protocol::Bridge { ids } else { Vec::new() };
                let waiting = remote.pushed.as_deref().and_then(|pushed| self.held_for(pushed)).unwrap_or(0);
                reports.push(LinkReport {
                    waiting,
                    ..self.link_report(remote.protocol, &remote.url, &bridging)
                });
            }
        }
        reports
    }

    fn neighbour_report(&self, edge: &Edge) -> Option<LinkReport> {
        let outbox = self.queues.get(self.queues.outbox(edge.peer)?)?;
        let sessions = self.network.sessions.keys().filter(|&&id| self.neighbour_at(id) == Ok(edge.peer));
        let sessions = Vec::from_iter(sessions.copied());
        let report = self.link_report(Protocol::Link, &edge.address, &sessions);
        Some(LinkReport {
            broker: Some(edge.peer.to_string()),
            outbox: Some(QueueRef::Subscription(outbox.id).to_string()),
            waiting: outbox.counts.held + self.waiting_in_queues_for(edge),
            error: report.error.clone().or_else(|| self.shortage_of(edge.peer, &sessions)),
            ..report
        })
    }

    fn link_report(&self, kind: Protocol, address: &str, ids: &[ConnectionId]) -> LinkReport {
        let connections = || ids.iter().map(|id| &self.connections[id]);
        LinkReport {
            kind,
            address: address.into(),
            broker: None,
            up: !ids.is_empty(),
            error: self.network.failures.get(address).filter(|_| ids.is_empty()).map(ToString::to_string),
            outbox: None,
            waiting: 0,
            sent: connections().map(|connection| connection.given).sum(),
            received: connections().map(|connection| connection.taken).sum(),
        }
    }

    /// How many messages are in the queue or durable subscription that a bridge pushes from.
    fn held_for(&self, pushed: &Subscription) -> Option<u64> {
        let queue = match &pushed.mode {
            Mode::Durable(name) => self.queues.durable(name),
            _ => self.queues.named(&pushed.sources.first()?.0),
        };
        Some(self.queues.get(queue?)?.counts.held)
    }

    /// How many messages wait in queues whose only known consumers are cut off behind this link.
    fn waiting_in_queues_for(&self, edge: &Edge) -> u64 {
        let wants = self.network.topology.cut_off_behind(edge.peer).flat_map(|advert| &advert.queues);
        let patterns = wants.map(|want| &want.queue).unique();
        let wanted: BTreeSet<_> = patterns.flat_map(|pattern| self.queues.matching(pattern)).collect();
        let stranded = wanted.into_iter().filter_map(|id| self.queues.get(id)).filter(|queue| {
            queue.members.count() == 0 && matches!(&queue.role, Role::Named(name) if edge.carries(name))
        });
        stranded.map(|queue| queue.counts.held).sum()
    }

    /// Says what this broker has no room for, if that keeps it from serving a neighbour.
    fn shortage_of(&self, neighbour: BrokerName, sessions: &[ConnectionId]) -> Option<String> {
        let declined = sessions.iter().find_map(|id| self.network.sessions[id].declined.clone());
        let missing_queue = || {
            let (reachable, mut proxies) =
                (self.network.topology.reachable(), self.network.proxies_without_queue.iter());
            let (_, proxy) = proxies.find(|(broker, _)| reachable.get(broker) == Some(&neighbour))?;
            Some(Shortage::Queue(self.consumers[proxy].subscription.sources[0].0.clone()))
        };
        Some(match declined.or_else(missing_queue)? {
            Shortage::Disk(_) => "this broker's disk is full".into(),
            Shortage::Queue(name) => {
                format!(
                    "a new queue for {name} is over this broker's limits.queues ({})",
                    self.rules.limits.queues
                )
            }
        })
    }

    pub(in crate::broker) fn name_in_network(&self) -> Option<String> {
        self.network.is_joined.then(|| self.network.topology.name.to_string())
    }
}
