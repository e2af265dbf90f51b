//! Checks new messages against the limits on queues and last-value names, and against their queues'
//! policies, before any of them takes effect.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::find_targets;
use crate::broker::context::Context;
use crate::broker::queues::Queues;
use crate::broker::sessions::Sessions;
use crate::model::{BrokerError, Destination, Kind, Limit, Message, Overflow, QueueId};

/// Why messages cannot be taken now.
pub struct NoRoom {
    pub error: BrokerError,
    /// A consumer is ready for the queue's messages, and waits only for their sync or for a later turn.
    pub is_about_to_clear: bool,
}

impl From<BrokerError> for NoRoom {
    fn from(error: BrokerError) -> Self {
        Self { error, is_about_to_clear: false }
    }
}

/// Refuses messages that would together exceed `limits.queues` or `limits.last_values`, which bound the names
/// that are never paged out of memory. Discards unused queues to make room.
#[inline]
pub fn check_names<'a>(
    messages: impl Iterator<Item = &'a Message> + Clone,
    sessions: &Sessions,
    queues: &mut Queues,
    cx: &mut Context,
) -> Result<(), BrokerError> {
    let destinations = messages.clone().flat_map(Message::destinations).count();
    if surely_fit(destinations, messages.clone().any(|message| message.last_value.is_some()), queues, cx) {
        return Ok(());
    }
    let mut copies: Vec<_> = messages.flat_map(|message| cx.rules.routes.follow(message).0).collect();
    copies.retain(|copy| copy.destination.kind == Kind::Queue && !sessions.has_gone(&copy.destination));
    make_room_for_names(copies.iter().map(|copy| (&copy.destination, copy.last_value.as_deref())), queues, cx)
}

/// Whether messages with so many destinations stay within those limits even if every name is new.
#[inline]
pub fn surely_fit(destinations: usize, has_last_values: bool, queues: &Queues, cx: &Context) -> bool {
    let limits = &cx.rules.limits;
    queues.named_count() + destinations <= limits.queues
        && (!has_last_values || queues.last_value_count() + destinations <= limits.last_values)
}

/// Does what [`check_names`] does, given the queue and the last-value name of each copy.
pub fn make_room_for_names<'a>(
    copies: impl Iterator<Item = (&'a Destination, Option<&'a str>)> + Clone,
    queues: &mut Queues,
    cx: &mut Context,
) -> Result<(), BrokerError> {
    let names = copies.clone().filter_map(|(queue, name)| Some((queue, name?)));
    check_last_values(names, queues, cx.rules.limits.last_values)?;
    queues.make_room_for(&copies.map(|(queue, _)| queue).collect(), cx)
}

fn check_last_values<'a>(
    names: impl Iterator<Item = (&'a Destination, &'a str)>,
    queues: &Queues,
    limit: usize,
) -> Result<(), BrokerError> {
    let is_new = |&(destination, name): &(&Destination, &str)| {
        let queue = queues.named(destination).and_then(|id| queues.get(id));
        queue.is_none_or(|queue| !queue.has_last_value(name))
    };
    let new: HashSet<_> = names.filter(is_new).collect();
    match new.iter().min_by_key(|(_, name)| name) {
        Some((_, name)) if queues.last_value_count() + new.len() > limit => {
            Err(Limit::LastValues { new: (*name).into(), count: limit }.into())
        }
        _ => Ok(()),
    }
}

/// As [`check_names`], and also refuses messages that would together take a queue past its policy's
/// limit. It may make the queues that they name.
#[inline]
pub fn check_room<'a>(
    messages: impl Iterator<Item = &'a Arc<Message>> + Clone,
    sessions: &Sessions,
    queues: &mut Queues,
    cx: &mut Context,
) -> Result<(), NoRoom> {
    check_names(messages.clone().map(Arc::as_ref), sessions, queues, cx)?;
    if !cx.rules.policies.limits_any_queue() {
        return Ok(());
    }
    QueueTotals::default().add(messages, sessions, queues, cx)
}

/// The lengths that queues would have with some more messages.
#[derive(Default)]
pub struct QueueTotals {
    /// The number and the bytes of each queue's messages.
    lengths: HashMap<QueueId, (u64, u64)>,
    /// The size of the newest of the further messages that has each last-value name.
    last_values: HashMap<(QueueId, Arc<str>), usize>,
}

impl QueueTotals {
    /// Adds messages, and refuses them if they take a queue past its policy's limit.
    pub fn add<'a>(
        &mut self,
        messages: impl Iterator<Item = &'a Arc<Message>>,
        sessions: &Sessions,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> Result<(), NoRoom> {
        let mut targets = Vec::new();
        for message in messages {
            for copy in cx.rules.routes.follow(message).0 {
                find_targets(Arc::new(copy), &mut targets, sessions, queues, cx);
            }
        }
        for (id, message) in &targets {
            // A plain topic subscriber never holds up a sender.
            let Some(queue) = queues.get(*id).filter(|queue| queue.is_stored()) else { continue };
            let (role, policy) = (queue.role(), queue.policy());
            if let Some(limit) = policy.limit_passed_by(1, message.size() as u64) {
                return Err(BrokerError::TooLargeForQueue(role.clone().into(), limit).into());
            }
            let name = queue.last_value_name(message);
            let replaced = name.and_then(|name| {
                self.last_values.insert((*id, name.clone()), message.size()).or(queue.waiting_value(name))
            });
            let (length, bytes) = self.lengths.entry(*id).or_insert(queue.length());
            *length += u64::from(replaced.is_none());
            *bytes = *bytes + message.size() as u64 - replaced.unwrap_or(0) as u64;
            if policy.overflow.unwrap_or_default() == Overflow::Refuse
                && let Some(limit) = policy.limit_passed_by(*length, *bytes)
            {
                return Err(NoRoom {
                    error: BrokerError::QueueFull(role.clone().into(), limit),
                    is_about_to_clear: queues.is_about_to_deliver(*id),
                });
            }
        }
        Ok(())
    }
}
