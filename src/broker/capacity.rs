//! The limits on names, which stay in memory however much of the rest is paged: queues and last values.

use std::fmt::Display;

use foldhash::HashSet;

use super::Broker;
use crate::model::{Destination, ErrorKind, Kind, Message, RequestError};

impl Broker {
    /// Finds a limit that these messages would together pass.
    pub(super) fn check_names<'a>(
        &mut self,
        messages: impl Iterator<Item = &'a Message> + Clone,
    ) -> Result<(), RequestError> {
        let limits = self.rules.limits;
        let named = messages.clone().flat_map(Message::destinations).count();
        let has_last_value = messages.clone().any(|message| message.last_value.is_some());
        if self.queues.named_count() + named <= limits.queues
            && (!has_last_value || self.queues.last_value_count() + named <= limits.last_values)
        {
            return Ok(());
        }
        let mut copies: Vec<_> = messages.flat_map(|message| self.rules.routes.follow(message).0).collect();
        copies.retain(|copy| copy.destination.kind == Kind::Queue && !self.has_gone(&copy.destination));
        self.check_last_values(&copies)?;
        self.make_room_for(&copies.iter().map(|copy| &copy.destination).collect())
    }

    fn check_last_values(&self, copies: &[Message]) -> Result<(), RequestError> {
        let is_new = |&(destination, name): &(&Destination, &str)| {
            let queue = self.queues.named(destination).and_then(|id| self.queues.get(id));
            queue.is_none_or(|queue| !queue.has_last_value(name))
        };
        let names = copies.iter().filter_map(|copy| Some((&copy.destination, copy.last_value.as_deref()?)));
        let (new, limit) = (names.filter(is_new).collect::<HashSet<_>>(), self.rules.limits.last_values);
        match new.iter().min_by_key(|(_, name)| name) {
            Some((_, name)) if self.queues.last_value_count() + new.len() > limit => {
                let what = format!("the new _AMQ_LVQ_NAME '{name}' is");
                Err(RequestError::limit(&what, "last_values", limit).with_kind(ErrorKind::State))
            }
            _ => Ok(()),
        }
    }

    /// Sees to it that those of these queues that do not exist can be made.
    pub(super) fn make_room_for(&mut self, queues: &HashSet<&Destination>) -> Result<(), RequestError> {
        loop {
            let new = queues.iter().filter(|name| self.queues.named(name).is_none());
            let Some(first) = new.clone().map(ToString::to_string).min() else { return Ok(()) };
            if self.queues.named_count() + new.count() <= self.rules.limits.queues {
                return Ok(());
            }
            self.forget_a_queue_for(&first)?;
        }
    }

    /// As [`Self::make_room_for`], for one queue.
    pub(super) fn make_room_for_queue(&mut self, name: &Destination) -> Result<(), RequestError> {
        self.queues.named(name).map_or_else(|| self.make_room_for_one(name), |_| Ok(()))
    }

    pub(super) fn make_room_for_one(&mut self, name: &impl Display) -> Result<(), RequestError> {
        while self.queues.named_count() >= self.rules.limits.queues {
            self.forget_a_queue_for(name)?;
        }
        Ok(())
    }

    fn forget_a_queue_for(&mut self, newcomer: &impl Display) -> Result<(), RequestError> {
        let unused = self.queues.next_unused(0).ok_or_else(|| {
            let what = format!("a new queue for {newcomer} is");
            RequestError::limit(&what, "queues", self.rules.limits.queues).with_kind(ErrorKind::State)
        })?;
        self.discard_queue(unused);
        Ok(())
    }
}
