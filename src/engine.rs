//! Runs the broker against a store and the clock.
//!
//! One task owns the broker, so it has no locks. The store has a thread of its own, so a sync holds
//! up only what waits for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self as blocking, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;

use crate::broker::{Broker, Input};
use crate::model::{
    Action, Batch, ConnectionId, Counters, Epoch, Peer, Protocol, Recovered, Reply, Request, Rules, Serial,
    Timestamp,
};
use crate::store::{self, Backup, Database};

/// Timers run on the monotonic clock and due times on the wall clock. Looking this often bounds how
/// late a change of the latter is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const EVENTS_PER_TURN: usize = 64;

// The channels need no bound of their own: a connection may send only as many bytes as it has
// credit for, and the broker counts the bytes that it has sent to each.
enum Event {
    Opened(ConnectionId, Box<Peer>, UnboundedSender<Vec<Reply>>),
    Input(Input),
    Backup(Backup),
    StoreFailed(store::Error),
}

enum StoreTask {
    Execute(Batch),
    StartBackup(Backup),
}

pub struct Engine {
    broker: Broker,
    database: Database,
    events: UnboundedReceiver<Event>,
    handle: Handle,
}

/// How front ends reach the broker.
#[derive(Clone)]
pub struct Handle {
    events: UnboundedSender<Event>,
    pub epoch: Epoch,
    connections: Arc<AtomicU64>,
}

/// One connection to the broker. Dropping it tells the broker that nothing more will be written.
pub struct Link {
    pub id: ConnectionId,
    events: UnboundedSender<Event>,
    replies: UnboundedReceiver<Vec<Reply>>,
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

impl Engine {
    pub fn new(database: Database, recovered: Recovered, rules: Rules) -> Self {
        let (sender, events) = unbounded_channel();
        let handle = Handle { events: sender, epoch: recovered.epoch, connections: Arc::default() };
        Self { broker: Broker::new(recovered, rules, now()), database, events, handle }
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Ends once [`Handle::stop`] has taken effect, or as soon as the store fails. What was not yet
    /// synced is then never confirmed.
    pub async fn run(self) -> Result<Counters, store::Error> {
        let Self { mut broker, database, mut events, handle } = self;
        let (batches, inbox) = blocking::channel();
        let store_thread = std::thread::Builder::new().name("store".into());
        let store_thread = store_thread.spawn(move || serve_batches(database, &inbox, &handle.events))?;
        let (mut links, mut turn) = (HashMap::default(), Vec::new());
        loop {
            // Read after the events have arrived, so that no delay counts from before its SEND.
            let now = now();
            for event in turn.drain(..) {
                let input = match event {
                    Event::Opened(id, peer, replies) => {
                        links.insert(id, replies);
                        Input::Opened(id, peer)
                    }
                    Event::Input(input) => input,
                    Event::Backup(backup) => {
                        _ = batches.send(StoreTask::StartBackup(backup));
                        continue;
                    }
                    Event::StoreFailed(error) => return Err(error),
                };
                if let Input::Closed(id) = &input {
                    links.remove(id);
                }
                broker.handle(input, now);
            }
            broker.tick(now);
            // A failed send means that the other end has gone, which its own event reports.
            if let Some(batch) = broker.poll_batch() {
                _ = batches.send(StoreTask::Execute(batch));
            }
            for (id, replies) in broker.poll_replies() {
                if let Some(link) = links.get(&id) {
                    _ = link.send(replies);
                }
            }
            if broker.has_stopped() {
                drop(batches);
                _ = tokio::task::spawn_blocking(|| store_thread.join()).await;
                return Ok(broker.counters());
            }

            // Connections that are ready go first, so that one turn and one sync serve more of them.
            if events.is_empty() {
                tokio::task::yield_now().await;
            }
            match broker.deadline().map(|deadline| deadline.since(self::now()).min(LONGEST_SLEEP)) {
                None => _ = events.recv_many(&mut turn, EVENTS_PER_TURN).await,
                Some(Duration::ZERO) if events.is_empty() => {}
                Some(wait) => _ = timeout(wait, events.recv_many(&mut turn, EVENTS_PER_TURN)).await,
            }
        }
    }
}

fn serve_batches(
    mut database: Database,
    batches: &blocking::Receiver<StoreTask>,
    events: &UnboundedSender<Event>,
) {
    loop {
        // Even an idle store has its log to empty, which gives disk space back.
        let result =
            match batches.recv_timeout(if database.has_chores() { Duration::ZERO } else { LONGEST_SLEEP }) {
                Ok(StoreTask::StartBackup(backup)) => {
                    database.start_backup(backup);
                    continue;
                }
                Ok(StoreTask::Execute(batch)) => {
                    database.execute(batch).map(|pages| _ = events.send(Event::Input(Input::Stored(pages))))
                }
                Err(RecvTimeoutError::Timeout) => database.execute(Batch::default()).map(drop),
                Err(RecvTimeoutError::Disconnected) => return,
            };
        if let Err(error) = result {
            _ = events.send(Event::StoreFailed(error));
            return;
        }
    }
}

impl Handle {
    pub fn connect(&self, peer: Peer) -> Link {
        let number = self.connections.fetch_add(1, Ordering::Relaxed) + 1;
        let id = ConnectionId(Serial { epoch: self.epoch, number });
        let (sender, replies) = unbounded_channel();
        _ = self.events.send(Event::Opened(id, Box::new(peer), sender));
        Link { id, events: self.events.clone(), replies }
    }

    pub fn reload(&self, rules: Rules) {
        _ = self.events.send(Event::Input(Input::Reload(Box::new(rules))));
    }

    pub fn back_up(&self, backup: Backup) {
        _ = self.events.send(Event::Backup(backup));
    }

    /// Whether the broker is running and gets round to a request.
    pub async fn is_healthy(&self) -> bool {
        let mut link = self.connect(Peer { protocol: Protocol::Internal, ..Peer::default() });
        link.submit(vec![Request { action: Action::Disconnect, receipt: Some("".into()) }], 0);
        matches!(link.replies().await.as_deref(), Some([Reply::Receipt(..), ..]))
    }

    /// Closes every connection, and ends the engine once all is stored.
    pub fn stop(&self) {
        _ = self.events.send(Event::Input(Input::Stop));
    }
}

impl Link {
    /// `bytes` come back as [`Reply::Credit`]. The caller must bound how many are outstanding.
    pub fn submit(&self, requests: Vec<Request>, bytes: usize) {
        self.send(Input::Requests(self.id, requests, bytes));
    }

    pub fn report_written(&self, messages: usize) {
        self.send(Input::Written(self.id, messages));
    }

    /// `None` if the engine has failed.
    pub async fn replies(&mut self) -> Option<Vec<Reply>> {
        self.replies.recv().await
    }

    fn send(&self, input: Input) {
        _ = self.events.send(Event::Input(input));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.send(Input::Closed(self.id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Destination, Message, Step};
    use crate::store::memory::MemoryStore;

    #[tokio::test]
    async fn after_a_failed_sync_nothing_is_confirmed() {
        let store = MemoryStore::default();
        let (database, recovered) = Database::open(Box::new(store.clone())).unwrap();
        let engine = Engine::new(database, recovered, Rules::default());
        let mut link = engine.handle().connect(Peer::default());
        let running = tokio::spawn(engine.run());
        let send = || {
            let action = Action::Step(Step::Send(Message::new(Destination::queue("a"), now()).into()), None);
            vec![Request { action, receipt: Some("r".into()) }]
        };

        link.submit(send(), 0);
        assert!(matches!(link.replies().await.as_deref(), Some([Reply::Receipt(..), Reply::Credit(0)])));

        store.disk().failing = true;
        link.submit(send(), 0);
        assert!(link.replies().await.is_none());
        assert_eq!(running.await.unwrap().unwrap_err().to_string(), "the sync failed");
    }
}
