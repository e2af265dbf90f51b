//! Once the faults have stopped, everything has to drain.

use super::client::Client;
use super::clock::{Micros, SECOND};
use super::history::{Act, DeliveryId, Incident, Interest, LinkId, Mode, Outcome};
use super::places::{DEAD_LETTERS, DURABLES, QUEUES, VIRTUAL_QUEUE};
use super::workload::{ENDLESS_JOB_NAMES, LONGEST_JOB};
use super::world::World;

/// Longer than any sync, stall, retry or job, or the gap of any rate.
const PATIENCE: Micros = 3 * SECOND + LONGEST_JOB;
const HOUR: Micros = 3600 * SECOND;

impl World {
    pub fn end(&mut self) {
        self.calm_down();
        self.history.calm = self.clock.now;
        self.sweep_up();
        self.visit(Act::Audit);
        self.drain();
        self.check_that_the_disk_empties();
    }

    /// The clients that are left finish what they have begun, and take what they may.
    fn calm_down(&mut self) {
        self.clear_the_disk();
        for link in self.links() {
            while let Some(&begin) = self.client(link).transactions.keys().next() {
                self.perform(link, Act::Commit(begin), None);
            }
            self.flush(link);
        }
        // Long enough for a stop, and for whatever waits for a time that the clock has shown before.
        self.wait(self.clock.peak - self.clock.now.wall + PATIENCE);
        assert!(!self.is_stopping && !self.disk.disk().failing, "the broker did not stop");
        ENDLESS_JOB_NAMES.for_each(|name| self.visit(Act::RemoveJobs(Some(name))));
        self.drain();
    }

    /// A new client takes their place, and all that is left.
    fn sweep_up(&mut self) {
        self.links().into_iter().for_each(|link| self.disconnect(link));
        self.wait(PATIENCE);
        let link = self.connect(Client::default());
        let durables = DURABLES.iter().enumerate().map(|(name, &(topics, shunned))| Interest {
            mode: Mode::Durable(name),
            shunned,
            ..Interest::plain(topics)
        });
        for interest in durables.chain([QUEUES, VIRTUAL_QUEUE, DEAD_LETTERS].map(Interest::plain)) {
            self.perform(link, Act::Subscribe(interest), None);
        }
        self.flush(link);
        self.drain();
    }

    /// Acknowledges all that comes, until nothing has for a while.
    fn drain(&mut self) {
        let mut last_news = self.clock.real;
        loop {
            let before = self.history.deliveries.len();
            self.dismiss_visitors();
            while let Some((link, id)) = self.any_held() {
                self.settle(link, id, Outcome::Ack, None);
                if self.client(link).held.is_empty() {
                    self.flush(link);
                }
            }
            if !self.step_before(last_news + PATIENCE) {
                return self.clock.step_to(last_news + PATIENCE);
            }
            if self.history.deliveries.len() > before {
                last_news = self.clock.real;
            }
        }
    }

    /// The one check that clients could not make: nothing is left behind but three empty queues.
    fn check_that_the_disk_empties(&mut self) {
        let from = self.clock.now.wall;
        self.clock.set_forward(HOUR);
        self.note(Incident::ClockSet { from });
        self.wait(PATIENCE);
        let keys: Vec<_> = self.disk.disk().data.keys().map(|key| key.escape_ascii().to_string()).collect();
        let (format_version, queues) = (1, DURABLES.len() + 1);
        assert_eq!(keys.len(), format_version + queues, "the store still holds {keys:?}");
    }

    fn any_held(&self) -> Option<(LinkId, DeliveryId)> {
        self.clients().find_map(|(link, client)| Some((link, *client.held.last()?)))
    }

    fn links(&self) -> Vec<LinkId> {
        self.clients().map(|(link, _)| link).collect()
    }
}
