//! Searchable lists. Only the rows of the page that is asked for are made.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::status::subscription_report;
use crate::broker::Broker;
use crate::broker::permissions::Grant;
use crate::broker::queue::Queue;
use crate::model::{
    ConnectionReport, Destination, HoldUp, Listed, Query, QueueReport, Role, Sort, TopicReport,
};

const LARGEST_PAGE: usize = 1000;

impl Query {
    fn finds(&self) -> impl Fn(&dyn Fn() -> String) -> bool {
        let wanted = self.search.trim().to_lowercase();
        move |text| wanted.is_empty() || text().to_lowercase().contains(&wanted)
    }

    /// The page of the items in the order of their keys.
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

impl Broker {
    pub(super) fn list_queues(
        &self,
        grant: &Grant,
        query: &Query,
        subscriptions: bool,
    ) -> Listed<QueueReport> {
        let finds = query.finds();
        let listed = self.queues.all().filter(|queue| match &queue.role {
            Role::Named(name) => !subscriptions && finds(&|| name.to_string()),
            Role::Browser(_) | Role::Outbox(_) => false,
            role => {
                let report = || {
                    subscription_report(role).map(|it| {
                        [Some(it.topics), it.name, it.client_id].map(Option::unwrap_or_default).join("\n")
                    })
                };
                subscriptions && finds(&|| report().unwrap_or_default())
            }
        });
        let listed = listed
            .filter(|queue| grant.may_read(&queue.role) && (queue.holds_dead_letters || !query.dead_letters));
        query
            .page(listed.map(|queue| (self.rank(queue, query.sort), queue)), |queue| self.queue_report(queue))
    }

    /// Temporary queues and plain subscriptions are left out, since each would add a series for good.
    /// An outbox has its link's.
    pub(super) fn fullest_queues(&self, count: usize) -> Listed<QueueReport> {
        let stored = self.queues.all().filter(|queue| queue.is_stored() && !queue.is_outbox());
        Query { limit: count, ..Query::default() }
            .page(stored.map(|queue| (self.rank(queue, Sort::Size), queue)), |queue| self.queue_report(queue))
    }

    fn rank<'a>(&self, queue: &'a Queue, sort: Sort) -> impl Ord + use<'a> {
        let weight = match sort {
            Sort::Name => (0, 0),
            Sort::Size => (0, queue.tally.held),
            Sort::Age => (0, self.oldest_age(queue).map_or(0, |age| age + 1)),
            Sort::Trouble => {
                let severity = match self.hold_up(queue) {
                    Some(HoldUp::OrderedRetry | HoldUp::RetryDelay) => 5,
                    _ if queue.has_failed_lately(self.now) => 4,
                    // Dead letters are meant to wait.
                    Some(HoldUp::NoConsumer) if queue.holds_dead_letters => 1,
                    Some(_) => 3,
                    None if queue.waiting_retries() > 0 => 2,
                    None => 0,
                };
                (severity, self.oldest_age(queue).unwrap_or(0))
            }
        };
        let name = match &queue.role {
            Role::Named(name) => &*name.name,
            Role::Subscription { topics, .. } => topics.first().map_or("", |topic| &topic.0.name),
            Role::Browser(_) | Role::Outbox(_) => "",
        };
        (Reverse(weight), name, queue.id)
    }

    pub(super) fn list_topics(&self, grant: &Grant, query: &Query) -> Listed<TopicReport> {
        let (finds, mut topics) = (query.finds(), HashMap::<Destination, TopicReport>::default());
        for queue in self.queues.all().filter(|queue| grant.may_read(&queue.role)) {
            for topic in queue.role.topics().into_iter().filter(|topic| finds(&|| topic.0.to_string())) {
                let report = topics.entry(topic.0).or_default();
                report.subscriptions += 1;
                report.consumers += queue.members.count();
                report.enqueued += queue.tally.enqueued;
                report.oldest_age_ms = report.oldest_age_ms.max(self.oldest_age(queue));
                queue.add_contents_to(&mut report.contents);
            }
        }
        let ranked = topics.into_iter().map(|(topic, report)| {
            let weight = match query.sort {
                Sort::Name => None,
                Sort::Size => Some(report.contents.size),
                Sort::Age | Sort::Trouble => report.oldest_age_ms,
            };
            ((Reverse(weight), topic.name.clone(), topic.owner), (topic, report))
        });
        query.page(ranked, |(topic, report)| TopicReport { topic: topic.to_string(), ..report })
    }

    /// Oldest first, or by how much they have yet to acknowledge.
    pub(super) fn list_connections(&self, query: &Query) -> Listed<ConnectionReport> {
        let finds = query.finds();
        let describe = |id| {
            let ConnectionReport { id, address, user, client_id, .. } = self.connection_report(id);
            [Some(id), address, user, client_id].map(Option::unwrap_or_default).join("\n")
        };
        let listed = self
            .connections
            .iter()
            .filter(|&(&id, connection)| connection.is_listed() && finds(&|| describe(id)));
        let ranked = listed.map(|(&id, connection)| {
            let weight =
                if matches!(query.sort, Sort::Size | Sort::Trouble) { connection.tickets.len() } else { 0 };
            ((Reverse(weight), id), id)
        });
        query.page(ranked, |id| self.connection_report(id))
    }
}
