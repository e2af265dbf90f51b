//! What a queue offers to the consumers of other brokers.

use super::Queue;
use super::view::{ViewId, Wish};
use crate::broker::consumer::ConsumerId;
use crate::model::Filter;

pub struct Proxy {
    pub consumer: ConsumerId,
    pub filter: Filter,
    pub view: ViewId,
}

impl Queue {
    /// A message that has come from another broker stays while a consumer here would take it. Or two
    /// brokers with busy consumers would pass it to and fro.
    pub(super) fn review_proxies(&mut self) {
        if self.proxies.is_empty() {
            return;
        }
        let is_local = |id, users| users > self.proxies.iter().filter(|proxy| proxy.view == id).count();
        let local = self.views.iter_mut().filter(|(id, view)| is_local(*id, view.users));
        let local: Vec<_> = local.filter_map(|(_, view)| view.wish.filter()).collect();
        for proxy in &mut self.proxies {
            let wish = match local.as_slice() {
                [] => Wish::of(&proxy.filter),
                _ => Wish::Leaving(proxy.filter.clone(), local.clone()),
            };
            let view = self.views.open(wish, &self.front, self.stored_retries > 0);
            self.views.close(std::mem::replace(&mut proxy.view, view));
            self.members.change_view(proxy.consumer, view);
        }
        self.recheck_holds();
    }
}
