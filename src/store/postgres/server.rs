//! Connects to whichever of the database's hosts takes writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use itertools::Itertools;
use tokio::time::timeout;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::{no_answer, tls_failure};
use super::session::{APPLICATION, Session};
use super::url::Url;
use crate::store;
use crate::tls::{self, Verification};

/// The pause before a failed connection or statement is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// The database's hosts, and the settings with which to connect to them.
#[derive(Clone)]
pub struct Server {
    hosts: Arc<[Config]>,
    /// The index of the host to try first.
    preferred: Arc<AtomicUsize>,
    tls: MakeRustlsConnect,
    verification: Verification,
    application_name: Option<String>,
    /// How long a lease lasts unless it is renewed.
    pub(super) lease: Duration,
}

impl Server {
    /// Reads the files that the URL names, and connects to nothing yet.
    pub fn new(url: &Url, lease: Duration) -> Result<Self, tls::Error> {
        let mut tls = url.tls.load()?;
        tls.enable_sni = url.sends_server_name;
        // The server demands ALPN with sslnegotiation=direct.
        tls.alpn_protocols = vec![b"postgresql".into()];
        // Send keepalives, since a firewall can silently cut one connection while the lease's own goes
        // on.
        let probe = (lease / 3).max(Duration::from_secs(1));
        let hosts = url.hosts.iter().cloned().update(|host| {
            host.application_name(APPLICATION)
                .target_session_attrs(TargetSessionAttrs::ReadWrite)
                .keepalives_idle(url.keepalive.idle.unwrap_or(probe))
                .keepalives_interval(url.keepalive.interval.unwrap_or(probe))
                .tcp_user_timeout(url.keepalive.user_timeout.unwrap_or(lease));
        });
        Ok(Self {
            hosts: hosts.collect(),
            preferred: Arc::default(),
            tls: MakeRustlsConnect::new(tls),
            verification: url.tls.verification,
            application_name: url.application_name.clone(),
            lease,
        })
    }

    /// Connects to the first host that takes writes, starting with the one that was tried last.
    pub(super) async fn connect(&self) -> store::Result<Session> {
        let (first, mut outcome) = (self.preferred.load(Relaxed), Err(no_answer()));
        for index in (0..self.hosts.len()).map(|step| (first + step) % self.hosts.len()) {
            self.preferred.store(index, Relaxed);
            let host = &self.hosts[index];
            let time_limit = host.get_connect_timeout().copied().unwrap_or(self.lease / 2);
            outcome = timeout(time_limit, self.connect_to(host)).await.unwrap_or(Err(no_answer()));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn connect_to(&self, host: &Config) -> store::Result<Session> {
        let (client, connection) = match host.connect(self.tls.clone()).await {
            Err(error) if self.may_go_without_tls(host, &error) => {
                host.clone().ssl_mode(SslMode::Disable).connect(self.tls.clone()).await.map_err(|_| error)?
            }
            outcome => outcome?,
        };
        Session::start(client, connection, self.application_name.as_deref()).await
    }

    /// With `sslmode=prefer`, libpq tries again without TLS if the handshake fails or `pg_hba.conf` has
    /// no rule for TLS. A user who has named the authorities to trust does not want that.
    fn may_go_without_tls(&self, host: &Config, error: &tokio_postgres::Error) -> bool {
        let is_unlisted = error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
        (host.get_ssl_mode(), self.verification) == (SslMode::Prefer, Verification::None)
            && (is_unlisted || tls_failure(error).is_some())
    }
}
