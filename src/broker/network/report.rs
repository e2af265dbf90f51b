//! How each link and bridge is doing.

use itertools::Itertools;

use crate::broker::Broker;
use crate::model::{ConnectionId, LinkReport, Protocol, QueueRef};

impl Broker {
    /// One for each neighbour, and for each entry of the configuration that is not the link to one.
    pub(in crate::broker) fn links(&self) -> Vec<LinkReport> {
        let neighbours = self.edges().into_iter().filter_map(|edge| {
            let outbox = self.queues.get(self.queues.outbox(edge.peer)?)?;
            let sessions = self.network.sessions.keys().filter(|&&id| self.neighbour_at(id) == Ok(edge.peer));
            Some(LinkReport {
                broker: Some(edge.peer.to_string()),
                outbox: Some(QueueRef::Subscription(outbox.id).to_string()),
                waiting: outbox.tally.held,
                ..self.link_report(Protocol::Link, &edge.address, sessions.copied().collect())
            })
        });
        let mut reports: Vec<_> = neighbours.collect();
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
                reports.push(self.link_report(remote.protocol, &remote.url, bridging));
            }
        }
        reports
    }

    fn link_report(&self, kind: Protocol, address: &str, ids: Vec<ConnectionId>) -> LinkReport {
        let connections = || ids.iter().map(|id| &self.connections[id]);
        let has_declined =
            ids.iter().filter_map(|id| self.network.sessions.get(id)).any(|it| it.declined.is_some());
        let failure = self.network.failures.get(address).filter(|_| ids.is_empty()).map(|failure| &**failure);
        LinkReport {
            kind,
            address: address.into(),
            broker: None,
            up: !ids.is_empty(),
            error: failure.or(has_declined.then_some("this broker's disk is full")).map(Into::into),
            outbox: None,
            waiting: connections().map(|connection| connection.tickets.len() as u64).sum(),
            sent: connections().map(|connection| connection.given).sum(),
            received: connections().map(|connection| connection.taken).sum(),
        }
    }

    pub(in crate::broker) fn name_in_network(&self) -> Option<String> {
        self.network.is_joined.then(|| self.network.chart.name.to_string())
    }
}
