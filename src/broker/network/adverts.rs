//! Publishing this broker's advert, and hearing and passing on those of the others.

use std::sync::Arc;
use std::time::Duration;

use super::links::copy_error;
use crate::broker::Broker;
use crate::model::{Advert, Change, ConnectionId, RequestError, RunId, Signal, Timestamp};

/// An advert lists all demand, so the pause before the next grows with the broker.
const LEAST_PAUSE: Duration = Duration::from_millis(2);
const PAUSE_PER_ITEM: Duration = Duration::from_micros(10);
/// One or two adverts with this broker's name may be left over from its last run. This many from one
/// other run show that it is running now.
const ADVERTS_OF_A_COPY: u32 = 5;

#[derive(Default)]
pub struct Publishing {
    pub is_stale: bool,
    pub not_before: Timestamp,
    /// The next advert starts a new turn, even if no link has changed.
    must_turn: bool,
    last_version: u64,
    /// The other run whose adverts have last overtaken this broker's own, and how often.
    rival: Option<(RunId, u32)>,
}

impl Publishing {
    pub fn is_due(&mut self, now: Timestamp) -> bool {
        // The clock may have been set back.
        self.not_before = self.not_before.min(now + Duration::from_secs(1));
        self.is_stale && self.not_before <= now
    }

    pub fn turn_soon(&mut self) {
        (self.is_stale, self.must_turn) = (true, true);
    }

    /// Counts an advert that has overtaken this broker's own. Returns whether it shows a running copy.
    fn note_rival(&mut self, run: RunId) -> bool {
        let count = self.rival.take().filter(|&(known, _)| known == run).map_or(1, |(_, count)| count + 1);
        self.rival = (count < ADVERTS_OF_A_COPY).then_some((run, count));
        self.rival.is_none()
    }

    /// By the clock, so that a start seldom has to learn from the others how far the last run came.
    fn next_version(&mut self, now: Timestamp) -> u64 {
        self.last_version = self.last_version.max(now.0).saturating_add(2) & !1;
        self.last_version
    }
}

impl Broker {
    /// Tells the network of this broker's links and demand, if they have changed.
    pub(super) fn advertise(&mut self) {
        let (links, topics, queues) = (self.edges(), self.interests(), self.wants());
        let (old, publishing) = (self.network.topology.own(), &mut self.network.publishing);
        let items = u32::try_from(self.queues.count() + self.consumers.len()).unwrap_or(u32::MAX);
        (publishing.is_stale, publishing.not_before) =
            (false, self.now + (LEAST_PAUSE + PAUSE_PER_ITEM * items));
        let turns = std::mem::take(&mut publishing.must_turn) || links != old.links;
        if turns || topics != old.topics || queues != old.queues {
            let version = publishing.next_version(self.now);
            let turn = if turns { version } else { old.turn };
            let (broker, run) = (old.broker, Some(self.network.run));
            self.apply_advert(Arc::new(Advert { broker, run, version, turn, links, topics, queues }), None);
        }
    }

    /// Takes an advert that has come over a link, unless a later one is known.
    pub(super) fn receive_advert(
        &mut self,
        from: ConnectionId,
        advert: Arc<Advert>,
    ) -> Result<(), RequestError> {
        let (topology, known) = (&self.network.topology, self.network.topology.get(advert.broker));
        let is_own = advert.broker == topology.name;
        let is_namesake = is_own && topology.own().version == advert.version && *topology.own() != *advert;
        if known.is_some_and(|known| known.version >= advert.version) && !is_namesake {
            return Ok(());
        }
        if !is_own {
            let room = topology.check_room_for(&advert, self.rules.limits.network);
            match room {
                Ok(()) => self.apply_advert(advert, Some(from)),
                Err(_) => {
                    // Adverts of brokers that no link leads to must not keep real ones out.
                    self.network.topology.prune();
                    self.store_membership();
                }
            }
            return room;
        }
        // It is from an earlier run whose clock was not behind, or from a copy of this broker.
        let publishing = &mut self.network.publishing;
        publishing.last_version = publishing.last_version.max(advert.version);
        publishing.turn_soon();
        // The two were linked before the brokers between them had heard of both. Once this link is
        // closed, its other end can reach only one of them, and refuses the other.
        if advert.run.is_some_and(|run| publishing.note_rival(run)) {
            return Err(copy_error(advert.broker));
        }
        Ok(())
    }

    /// It is passed on before any credit that rests on it.
    fn apply_advert(&mut self, advert: Arc<Advert>, from: Option<ConnectionId>) {
        for link in self.greeted().into_iter().filter(|&link| Some(link) != from) {
            self.signal(link, Signal::Advert(advert.clone()));
        }
        let old = self.network.topology.insert(advert.clone(), self.now);
        let old = old.unwrap_or_else(|| Advert::blank(advert.broker).into());
        if old.links.iter().any(|edge| advert.edge_to(edge.peer).is_none()) {
            self.network.topology.prune();
            // Another broker may have forgotten this one too, before it heard of a further link to it.
            self.network.publishing.turn_soon();
        }
        let (before, after) = (old.lasting(), advert.lasting());
        if (before.links, before.topics) != (after.links, after.topics) {
            self.store_membership();
        }
        if (old.turn, &old.links) == (advert.turn, &advert.links) {
            self.match_proxies();
        } else {
            self.network.demand.start_round();
            self.match_proxies();
            self.reroute_proxies();
        }
    }

    pub(super) fn store_membership(&mut self) {
        self.journal.write(Change::PutMembership(self.network.topology.membership().into()));
    }
}
