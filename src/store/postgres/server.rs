//! Connections to the database, with the settings that the store rests on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use itertools::Itertools;
use tokio::time::timeout;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Url, silence};
use crate::{store, tls};

/// Whatever the server's defaults are. Of the values of `synchronous_commit`, only `remote_apply`
/// promises more than `on`. The server would keep the sessions of a broker that is cut off for hours.
/// A table that empties and fills has statistics that mislead the planner.
const SESSION: &str = "
    SELECT set_config(name, CASE setting WHEN 'remote_apply' THEN setting ELSE 'on' END, false)
    FROM pg_settings WHERE name = 'synchronous_commit';
    SET tcp_keepalives_idle = '10s';
    SET tcp_keepalives_interval = '5s';
    SET tcp_user_timeout = '30s';
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0;
    SET lock_timeout = 0;
    SET idle_in_transaction_session_timeout = 0;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET plan_cache_mode = force_generic_plan;
    SET jit = off";

/// It also tells which sessions a broker may end.
pub const APPLICATION: &str = "stompede";

#[derive(Clone)]
pub struct Server {
    hosts: Arc<[Config]>,
    /// The one to try first.
    preferred: Arc<AtomicUsize>,
    tls: MakeRustlsConnect,
    /// How long a lease lasts unless it is renewed.
    pub(super) lease: Duration,
}

/// Dropping it closes the socket, also in the midst of a statement.
pub struct Session {
    pub client: Client,
    _connection: AbortOnDropHandle<Result<(), Error>>,
}

impl Server {
    /// Reads the files that the URL names, and connects to nothing yet.
    pub fn new(url: &Url, lease: Duration) -> Result<Self, tls::Error> {
        let tls = tls::client(url.authorities.as_deref(), url.identity.as_ref(), url.scrutiny)?;
        // A firewall can cut one connection in silence, while the one that renews the lease goes on.
        let probe = (lease / 3).max(Duration::from_secs(1));
        let hosts = url.hosts.iter().cloned().update(|host| {
            host.application_name(APPLICATION).target_session_attrs(TargetSessionAttrs::ReadWrite);
            host.keepalives(true).keepalives_idle(probe).keepalives_interval(probe).tcp_user_timeout(lease);
        });
        Ok(Self {
            hosts: hosts.collect(),
            preferred: Arc::default(),
            tls: MakeRustlsConnect::new(tls),
            lease,
        })
    }

    /// To the first host that takes writes.
    pub(super) async fn connect(&self) -> store::Result<Session> {
        let (first, mut outcome) = (self.preferred.load(Relaxed), Err(silence()));
        for index in (0..self.hosts.len()).map(|step| (first + step) % self.hosts.len()) {
            self.preferred.store(index, Relaxed);
            let host = &self.hosts[index];
            let patience = host.get_connect_timeout().copied().unwrap_or(self.lease / 2);
            outcome = timeout(patience, self.connect_to(host)).await.unwrap_or(Err(silence()));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn connect_to(&self, host: &Config) -> store::Result<Session> {
        let (client, connection) = host.connect(self.tls.clone()).await?;
        let session = Session { client, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) };
        session.client.batch_execute(SESSION).await?;
        Ok(session)
    }
}

impl Session {
    /// Ends the other sessions of brokers that are in the midst of changing this table. The server
    /// keeps their locks for as long as it waits for a broker that is frozen or cut off.
    pub async fn evict_writers_of(&self, table: &str) -> Result<(), Error> {
        let statement = "
            SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE relation = to_regclass($1) AND mode = 'RowExclusiveLock' AND datname = current_database()
                AND application_name = $2 AND pid <> pg_backend_pid()";
        self.client.execute(statement, &[&table, &APPLICATION]).await.map(drop)
    }
}
