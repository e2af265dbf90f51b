//! The store in PostgreSQL, which any number of brokers may name. One of them holds the lease.
//!
//! A statement whose connection breaks is repeated on a new one, for as long as the lease lasts.

mod error;
mod lease;
mod parameters;
mod passfile;
mod schema;
mod search_path;
mod server;
mod session;
mod statements;
#[cfg(test)]
pub mod tests;
mod url;
mod vacuum;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, warn};

use self::error::no_answer;
pub use self::lease::{Candidate, Lease};
use self::server::RETRY_PAUSE;
pub use self::server::Server;
use self::session::Session;
use self::statements::{Fence, Slice};
pub use self::url::Url;
pub use self::vacuum::Usage;
use super::{Error, Key, Result, Store, Visitor, Writes, key};
use crate::model::Epoch;

/// The largest body that this store takes. A body is one value, and PostgreSQL takes none of a gigabyte.
pub const LARGEST_BODY: usize = 512 << 20;
pub const DEFAULT_LEASE: Duration = Duration::from_secs(6);
/// A statement may take this many lease times. A broker that renews its lease but cannot commit has to
/// make way for a standby.
const LEASES_PER_STATEMENT: u32 = 5;
/// The row and byte limits of a scan's successive fetches. They start small, since most scans end early.
const FETCHES: [(i64, i64); 4] = [(4, 32 << 10), (64, 256 << 10), (1024, 1 << 20), (4096, 1 << 20)];

/// The [`Store`] in PostgreSQL. Its methods block, so an async task must not call them. Its clones share
/// one connection and one state.
#[derive(Clone)]
pub struct PostgresStore {
    writer: Arc<Mutex<Writer>>,
    usage: Arc<Usage>,
}

struct Writer {
    server: Server,
    runtime: tokio::runtime::Handle,
    ended: CancellationToken,
    fence: Fence,
    session: Option<Session>,
    /// Whether `replace_with` is under way. Commits are then part of one transaction, which does not
    /// outlive its connection.
    is_replacing: bool,
    _vacuum: AbortOnDropHandle<()>,
}

/// The result of a statement, which is `Ok(None)` if the [`Fence`] has stopped it.
type Outcome<T> = std::result::Result<Option<T>, tokio_postgres::Error>;

impl PostgresStore {
    /// Makes the store for a lease that has been won. Call it within a runtime that has worker threads.
    pub fn new(lease: &Lease) -> Self {
        let usage = Arc::<Usage>::default();
        let writer = Writer {
            server: lease.server.clone(),
            runtime: tokio::runtime::Handle::current(),
            ended: lease.ended.clone(),
            fence: Fence { holder: lease.holder.clone(), epoch: lease.epoch.into(), commits: 0 },
            session: None,
            is_replacing: false,
            _vacuum: AbortOnDropHandle::new(tokio::spawn(vacuum::run(lease.server.clone(), usage.clone()))),
        };
        Self { writer: Arc::new(writer.into()), usage }
    }

    pub fn usage(&self) -> Arc<Usage> {
        self.usage.clone()
    }

    /// Empties the store and lets `fill` write to it, in one transaction that commits only if `fill`
    /// succeeds.
    pub fn replace_with<E: From<Error>>(
        self,
        fill: impl FnOnce(Box<dyn Store>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let mut writer = self.writer();
        // Update the fence first, so that the transaction holds its lock until the end.
        writer.run(async |session, fence| {
            session.begin().await?;
            fence.set_epoch(session).await
        })?;
        writer.is_replacing = true;
        writer.run(async |session, _| session.execute("DELETE FROM stompede_data").await.map(Some))?;
        drop(writer);
        fill(Box::new(self.clone()))?;
        let doubt = |error| {
            Error::Unavailable(format!(
                "{error}, at the very end; an export shows whether all is there or nothing"
            ))
        };
        Ok(self.writer().run(async |session, _| session.commit().await.map(Some)).map_err(doubt)?)
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().expect("nothing panics with the lock")
    }
}

impl Writer {
    /// Blocks on `work`, until it ends, times out or the lease is lost.
    fn run<T>(&mut self, work: impl AsyncFn(&mut Session, &Fence) -> Outcome<T>) -> Result<T> {
        let (runtime, ended) = (self.runtime.clone(), self.ended.clone());
        let time_limit = LEASES_PER_STATEMENT * self.server.lease;
        let outcome = async { timeout(time_limit, self.retry(work)).await.unwrap_or(Err(no_answer())) };
        runtime.block_on(ended.run_until_cancelled(outcome)).unwrap_or(Err(Error::Deposed))
    }

    /// Repeats `work` on a new connection for as long as connections break.
    async fn retry<T>(&mut self, work: impl AsyncFn(&mut Session, &Fence) -> Outcome<T>) -> Result<T> {
        let mut is_repeat = false;
        loop {
            match self.attempt(&work, is_repeat).await {
                Err(Error::Disconnected(_)) if is_repeat => sleep(RETRY_PAUSE).await,
                Err(Error::Disconnected(reason)) if !self.is_replacing => {
                    warn!(reason, "connecting to the database again")
                }
                outcome => return outcome,
            }
            is_repeat = true;
        }
    }

    /// Tries `work` once. The connection is kept only if it succeeds.
    async fn attempt<T>(
        &mut self,
        work: impl AsyncFn(&mut Session, &Fence) -> Outcome<T>,
        is_repeat: bool,
    ) -> Result<T> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None if self.is_replacing => return Err(Error::Deposed),
            None => self.server.connect().await?,
        };
        if is_repeat {
            // The server may not know that the last connection is dead.
            session.evict_writers_of("stompede_fence").await?;
        }
        if let Some(done) = work(&mut session, &self.fence).await? {
            self.session = Some(session);
            return Ok(done);
        }
        let kept = self.fence.stored_commits(&mut session).await?.ok_or(Error::Deposed)?;
        error!(
            kept,
            made = self.fence.commits,
            "the database has lost commits, as a replica that lagged would have"
        );
        Err(Error::Unavailable("it has lost commits".into()))
    }
}

impl Store for PostgresStore {
    fn acquire(&mut self, floor: Epoch) -> Result<Epoch> {
        let mut writer = self.writer();
        writer.fence.epoch = writer.fence.epoch.max(floor.into()) + 1;
        writer.run(async |session, fence| fence.set_epoch(session).await)?;
        writer.fence.epoch.try_into().map_err(super::damaged)
    }

    fn commit(&mut self, writes: Writes) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let (mut writer, slices) = (self.writer(), Slice::all_of(&writes));
        let needs_transaction = slices.len() > 1 && !writer.is_replacing;
        writer.fence.commits += 1;
        self.usage.note_commit();
        writer.run(async |session, fence| {
            if !needs_transaction {
                return fence.commit(session, &slices).await;
            }
            session.begin().await?;
            let Some(()) = fence.commit(session, &slices).await? else { return Ok(None) };
            session.commit().await.map(Some)
        })
    }

    fn scan(&self, Range { mut start, end }: Range<Key>, visit: &mut Visitor) -> Result<()> {
        for (rows, bytes) in FETCHES.into_iter().chain(std::iter::repeat(FETCHES[FETCHES.len() - 1])) {
            let found = self
                .writer()
                .run(async |session, fence| fence.values(session, [&start, &end], (rows, bytes)).await)?;
            for (key, value) in &found {
                if visit(key, value)?.is_break() {
                    return Ok(());
                }
            }
            let found_bytes: usize = found.iter().map(|(_, value)| value.len()).sum();
            match found.last() {
                Some((last, _)) if found.len() as i64 == rows || found_bytes as i64 >= bytes => {
                    start = key::after(last)
                }
                _ => break,
            }
        }
        Ok(())
    }

    fn keys(&self, Range { start, end }: Range<Key>, limit: usize) -> Result<Vec<Key>> {
        let rows = limit.try_into().unwrap_or(i64::MAX);
        self.writer().run(async |session, fence| fence.keys(session, [&start, &end], rows).await)
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.writer().run(async |session, fence| fence.value(session, key).await)
    }

    fn get_many(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.writer().run(async |session, fence| fence.values_of(session, keys).await)
    }
}
