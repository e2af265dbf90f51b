//! Checks messages that are to take effect together, but are too many to be in memory at once.

use std::sync::Arc;

use foldhash::HashSet;

use super::limits::{NoRoom, QueueTotals, check_names, make_room_for_names};
use crate::broker::context::Context;
use crate::broker::queues::Queues;
use crate::broker::sessions::Sessions;
use crate::model::{BrokerError, Destination, Kind, Message};

/// What the messages so far would add to the queues.
#[derive(Default)]
pub struct Admission {
    /// Each queue that they go to, with each last-value name that they have there.
    names: HashSet<(Destination, Option<Arc<str>>)>,
    totals: QueueTotals,
}

impl Admission {
    /// Refuses a message that would take a queue past its policy's limit, together with the earlier ones.
    pub fn add(
        &mut self,
        message: &Arc<Message>,
        sessions: &Sessions,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> Result<(), NoRoom> {
        check_names([&**message].into_iter(), sessions, queues, cx)?;
        let copies = cx.rules.routes.follow(message).0.into_iter();
        let to_queues = copies
            .filter(|copy| copy.destination.kind == Kind::Queue && !sessions.has_gone(&copy.destination));
        self.names.extend(to_queues.map(|copy| (copy.destination, copy.last_value)));
        self.totals.add([message].into_iter(), sessions, queues, cx)
    }

    /// Refuses the messages if they would together exceed `limits.queues` or `limits.last_values`.
    pub fn finish(self, queues: &mut Queues, cx: &mut Context) -> Result<(), BrokerError> {
        make_room_for_names(self.names.iter().map(|(queue, name)| (queue, name.as_deref())), queues, cx)
    }
}

/// Whether any limit could refuse messages that name so many destinations.
pub fn may_refuse(destinations: usize, has_last_values: bool, queues: &Queues, cx: &Context) -> bool {
    cx.rules.policies.limits_any_queue()
        || !super::limits::surely_fit(destinations, has_last_values, queues, cx)
}

/// How many queues a message goes to, but at least 1.
pub fn count_copies(message: &Arc<Message>, queues: &Queues, cx: &mut Context) -> usize {
    if message.also_to.is_none() && cx.rules.routes.is_empty() && message.destination.kind == Kind::Queue {
        return 1;
    }
    let (mut for_topics, mut for_queues) = (Vec::new(), 0);
    for copy in cx.rules.routes.follow(message).0 {
        match copy.destination.kind {
            Kind::Queue => for_queues += 1,
            Kind::Topic => queues.find_copies(&Arc::new(copy), &mut for_topics, cx),
        }
    }
    (for_queues + for_topics.len()).max(1)
}
