//! The lists of queues, topics and connections, with search, sorting and paging. Reports are built only for
//! the rows of the requested page.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Inspector;
use super::in_flight::InFlight;
use super::status::{queue_ref, subscription_report};
use crate::broker::permissions::Permissions;
use crate::broker::queue::Queue;
use crate::model::{
    BrokerError, ConnectionReport, Destination, Listed, Metrics, Pattern, Query, QueueReport, Role, Search,
    Sort, TopicReport,
};

const LARGEST_PAGE: usize = 1000;

impl Query {
    /// Sorts the items by their keys, and builds a row for each one on the requested page.
    fn page<K: Ord, T, R>(&self, items: impl Iterator<Item = (K, T)>, row: impl Fn(T) -> R) -> Listed<R> {
        let mut items: Vec<_> = items.collect();
        let (total, end) = (items.len(), self.offset.saturating_add(self.limit.min(LARGEST_PAGE)));
        if end < total {
            items.select_nth_unstable_by(end, |a, b| a.0.cmp(&b.0));
            items.truncate(end);
        }
        items.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Listed { total, items: items.into_iter().skip(self.offset).map(|(_, item)| row(item)).collect() }
    }
}

impl Inspector<'_> {
    /// Lists the named queues, or with `subscriptions` the queues of subscriptions. If the query has a topic,
    /// the latter include the virtual topic's queues that it fills.
    pub(super) fn list_queues(
        &self,
        permissions: &Permissions,
        query: &Query,
        subscriptions: bool,
    ) -> Result<Listed<QueueReport>, BrokerError> {
        let (search, topic) =
            (Search::new(&query.search), query.parse_topic().map_err(BrokerError::Invalid)?);
        let listed = self.queues.all().filter(|queue| {
            let is_of_kind = match queue.role() {
                Role::Named(_) => !subscriptions || topic.is_some(),
                Role::Subscription { .. } => subscriptions,
                Role::Browser(_) | Role::Outbox(_) => false,
            };
            is_of_kind
                && topic.as_ref().is_none_or(|topic| receives(queue, topic))
                && (queue.holds_dead_letters() || !query.dead_letters)
                && is_found(queue, &search)
                && permissions.may_read(queue.role())
        });
        Ok(self.page_of_queues(query, listed, &self.in_flight()))
    }

    /// Collects the metrics, with at most `limit` queues in each list. Temporary queues and plain
    /// subscriptions are left out of the fullest, since each would add a time series for good. An outbox is
    /// reported with its link.
    pub(super) fn metrics(&self, limit: usize) -> Metrics {
        let (query, in_flight) = (Query { limit, sort: Sort::Size, ..Query::default() }, self.in_flight());
        let queues = || self.queues.all().filter(|queue| !queue.is_pass_through());
        let stalled = queues().filter(|queue| in_flight.has_stall(queue.id()));
        Metrics {
            overview: self.overview(),
            fullest: self.page_of_queues(&query, queues().filter(|queue| queue.is_stored()), &in_flight),
            stalled: self.page_of_queues(&query, stalled, &in_flight).items,
            links: self.links(),
        }
    }

    fn page_of_queues<'a>(
        &self,
        query: &Query,
        queues: impl Iterator<Item = &'a Queue>,
        in_flight: &InFlight,
    ) -> Listed<QueueReport> {
        let ranked = queues.map(|queue| {
            let age = || self.oldest_age(queue, in_flight).map_or(0, |age| age + 1);
            let weight = match query.sort {
                Sort::Name => (0, 0),
                Sort::Size => (0, queue.counts().held),
                Sort::Age => (0, age()),
                Sort::Trouble => (self.severity(queue, in_flight), age()),
            };
            let name = match queue.role() {
                Role::Named(name) => &*name.name,
                Role::Subscription { topics, .. } => topics.first().map_or("", |topic| &topic.0.name),
                Role::Browser(_) | Role::Outbox(_) => "",
            };
            ((Reverse(weight), name, queue.id()), queue)
        });
        query.page(ranked, |queue| self.queue_report(queue, in_flight))
    }

    pub(super) fn list_topics(&self, permissions: &Permissions, query: &Query) -> Listed<TopicReport> {
        let (search, in_flight) = (Search::new(&query.search), self.in_flight());
        let is_found =
            |topic: &Pattern| search.finds_words_in(|| topic.to_string()) || search.matches(&topic.0);
        let mut topics = HashMap::<Destination, TopicReport>::default();
        for queue in self.queues.all().filter(|queue| permissions.may_read(queue.role())) {
            for topic in queue.role().topics().into_iter().filter(is_found) {
                let report = topics.entry(topic.0).or_default();
                report.subscriptions += 1;
                report.consumers += self.sessions.consumer_count(queue);
                report.enqueued += queue.counts().enqueued;
                report.oldest_age_ms = report.oldest_age_ms.max(self.oldest_age(queue, &in_flight));
                queue.add_contents_to(&mut report.contents);
            }
        }
        let ranked = topics.into_iter().map(|(topic, report)| {
            let weight = match query.sort {
                Sort::Name => None,
                Sort::Size => Some(report.contents.size),
                Sort::Age | Sort::Trouble => report.oldest_age_ms,
            };
            ((Reverse(weight), topic.name.clone(), topic.owner), (Pattern(topic), report))
        });
        query.page(ranked, |(topic, report)| {
            let matching = self
                .queues
                .filled_by(&topic.0)
                .filter(|queue| receives(queue, &topic) && permissions.may_read(queue.role()));
            TopicReport { topic: topic.to_string(), matching_subscriptions: matching.count(), ..report }
        })
    }

    /// Lists the connections, oldest first or by how many messages they have yet to acknowledge.
    pub(super) fn list_connections(&self, query: &Query) -> Listed<ConnectionReport> {
        let (search, in_flight) = (Search::new(&query.search), self.in_flight());
        let describe = |id| {
            let ConnectionReport { id, address, user, client_id, protocol, .. } =
                self.connection_report(id, &in_flight);
            let name = client_id.unwrap_or("Connection".into());
            format!("{name} {id} {protocol:?} {} {}", address.unwrap_or_default(), user.unwrap_or_default())
        };
        let listed = self
            .sessions
            .connections()
            .filter(|&(id, connection)| connection.is_listed() && search.finds_words_in(|| describe(id)));
        let ranked = listed.map(|(id, connection)| {
            let weight = if matches!(query.sort, Sort::Size | Sort::Trouble) {
                connection.unacknowledged_count()
            } else {
                0
            };
            ((Reverse(weight), id), id)
        });
        query.page(ranked, |id| self.connection_report(id, &in_flight))
    }
}

/// Whether the queue gets what is sent to the topic, or to every topic that the pattern matches.
fn receives(queue: &Queue, topic: &Pattern) -> bool {
    queue.role().topics().iter().any(|own| own.0.owner == topic.0.owner && own.covers(topic))
}

/// Whether the search finds one of the names by which the console and the commands show the queue.
fn is_found(queue: &Queue, search: &Search) -> bool {
    let describe = || {
        let details = subscription_report(queue.role()).map(|it| {
            let client = it.client_id.map(|id| format!("client {id}"));
            let [name, client, selector] = [it.name, client, it.selector].map(Option::unwrap_or_default);
            format!("{} → {name} · {client} {selector}", it.topics)
        });
        format!("{} {}", queue_ref(queue), details.unwrap_or_default())
    };
    search.finds_words_in(describe)
        || match queue.role() {
            Role::Named(name) => search.matches(name),
            role => role.topics().iter().any(|topic| search.matches(&topic.0)),
        }
}
