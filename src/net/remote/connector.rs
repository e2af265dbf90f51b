//! Keeps one link, or one destination of a bridge, connected.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tracing::{info, warn};

use super::backlog::pull_backlog;
use crate::engine;
use crate::model::{Peer, Remote, Timestamp};
use crate::net::context::Context;
use crate::net::driver;
use crate::net::heartbeat::Heartbeat;
use crate::net::socket::{Socket, dial};
use crate::net::transport::Transport;
use crate::protocol::DecodeError;
use crate::protocol::bridge::{BacklogSession, Bridge, BridgeHandler, Direction};
use crate::protocol::link::{self, LinkSession};
use crate::protocol::stomp::{ClientHandshake, Codec, ConnectOptions, Connected, StompSession};
use crate::tls::{self, Identity};

/// The pause before the first retry. Each further one is twice as long, up to [`LONGEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A connection that lasts this long was not refused, so the pauses start again from the first.
const STABLE_AFTER: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A link's heart-beat interval. An end that is silent for three intervals is given up.
const LINK_HEARTBEAT: Duration = Duration::from_secs(2);
/// A bridge's heart-beat interval. It is longer than a link's, because other brokers give up sooner and pause
/// for longer.
const BRIDGE_HEARTBEAT: Duration = Duration::from_secs(10);

/// The settings for dialling a `[[link]]`, or one destination of a `[[bridge]]`. It is not `Debug`, so that
/// the password cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Connector {
    /// The URL as the configuration has it.
    pub url: Arc<str>,
    pub remote: Arc<Remote>,
    /// The other broker's hosts and ports, which are tried in turn.
    pub hosts: Vec<(String, u16)>,
    pub virtual_host: String,
    pub login: Option<(String, String)>,
    pub tls: Option<ConnectorTls>,
    /// The bridged destination, or `None` for a link.
    pub bridge: Option<Bridge>,
}

#[derive(Clone, PartialEq)]
pub struct ConnectorTls {
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
}

/// A connection that has logged in at the other broker.
struct LoggedIn {
    transport: Transport<Socket>,
    codec: Codec,
    connected: Connected,
}

/// How a connection to the other broker has ended.
enum Ending {
    /// A retired topic's backlog has crossed, and no further connection is needed.
    Finished,
    /// A bridge has passed its probation, and connects again to run at full speed.
    Restart,
    Failed(String),
}

impl Connector {
    /// Reads the certificate files, and returns the TLS connector if the URL asks for TLS.
    pub fn tls_connector(&self) -> Result<Option<TlsConnector>, tls::Error> {
        self.tls.as_ref().map(|tls| tls::connector(tls.ca.as_deref(), tls.identity.as_ref())).transpose()
    }

    /// Returns the connector for one bridged destination, with this one's address and login.
    pub fn for_bridge(&self, bridge: Bridge) -> Self {
        let remote = Remote {
            protocol: self.remote.protocol,
            url: bridge.name_at(&self.url).into(),
            rights: self.remote.rights.clone(),
            pushed: (bridge.direction == Direction::Push).then(|| bridge.local_subscription(None)),
        };
        Self { remote: remote.into(), bridge: Some(bridge), ..self.clone() }
    }

    /// Returns the identity under which the connection appears to the local broker. A bridge's user is its
    /// URL. That is stored with its durable subscriptions, and so tells after a restart which broker the
    /// backlog of a retired topic is for.
    pub(super) fn peer(&self) -> Peer {
        let user = self.bridge.as_ref().map(|_| self.url.clone());
        Peer { protocol: self.remote.protocol, remote: Some(self.remote.clone()), user, ..Peer::default() }
    }

    /// Connects, and reconnects whenever the connection ends. Returns true when there is nothing left to do,
    /// and false when the broker stops.
    pub(super) async fn run(self, context: Arc<Context>) -> bool {
        let since = engine::now();
        let (mut pause, mut last_reason, mut has_failed) = (FIRST_PAUSE, String::new(), false);
        while let Some(answer) = context.stopping.run_until_cancelled(self.connect_to_any(&context)).await {
            let began = Instant::now();
            let ending = match answer {
                Ok(logged_in) => {
                    info!(after = Some(&*last_reason).filter(|reason| !reason.is_empty()), "connected");
                    let ending = self.run_connection(logged_in, has_failed, since, &context).await;
                    has_failed = matches!(ending, Ending::Failed(_));
                    ending
                }
                Err(reason) => Ending::Failed(reason),
            };
            let reason = match ending {
                Ending::Finished => return true,
                Ending::Failed(_) if context.stopping.is_cancelled() => break,
                Ending::Failed(reason) => reason,
                Ending::Restart => {
                    (pause, last_reason) = (FIRST_PAUSE, String::new());
                    // The other broker has to let go of the client id first.
                    sleep(pause).await;
                    continue;
                }
            };
            if began.elapsed() >= STABLE_AFTER {
                (pause, last_reason) = (FIRST_PAUSE, String::new());
            }
            if reason != last_reason {
                warn!(reason, "not connected; trying again");
                context.engine.report_failure(self.remote.url.clone(), &reason);
                last_reason = reason;
            }
            context.stopping.run_until_cancelled(sleep(pause)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        false
    }

    async fn connect_to_any(&self, context: &Context) -> Result<LoggedIn, String> {
        let mut reasons = Vec::new();
        for (host, port) in &self.hosts {
            match timeout(CONNECT_TIMEOUT, self.connect(host, *port, context)).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => reasons.push(format!("{error:#}")),
                Err(_) => reasons.push(format!(
                    "{host} gave no answer in {}",
                    humantime::format_duration(CONNECT_TIMEOUT)
                )),
            }
        }
        Err(reasons.join("; "))
    }

    async fn connect(&self, host: &str, port: u16, context: &Context) -> anyhow::Result<LoggedIn> {
        let mut transport = Transport::new(dial(host, port, self.tls_connector()?).await?);
        let options = ConnectOptions {
            virtual_host: &self.virtual_host,
            login: self.login.as_ref(),
            heartbeat: self.heartbeat(),
            client_id: self.bridge.as_ref().and_then(Bridge::remote_client_id),
            link_version: self.bridge.is_none().then_some(link::VERSION),
        };
        let mut handshake = ClientHandshake::start(&options, context.limits, &mut transport.output);
        transport.flush().await?;
        let answer =
            transport.read(|input, _| handshake.decode(input)).await.map_err(|error| match error {
                DecodeError::Refused(error, _) => anyhow!("{host} does not speak STOMP: {}", error.message),
                DecodeError::Io(error) => anyhow!("{host} closed the connection: {error}"),
            })?;
        let (codec, connected) = handshake.finish(&answer).map_err(anyhow::Error::msg)?;
        if self.bridge.is_none() {
            let version =
                connected.link_version.ok_or(anyhow!("the other broker has no links; use a [[bridge]]"))?;
            link::check_version(version).map_err(|error| anyhow!(error.message))?;
        }
        Ok(LoggedIn { transport, codec, connected })
    }

    fn heartbeat(&self) -> Duration {
        match &self.bridge {
            None => LINK_HEARTBEAT,
            // Pulling a backlog asks for a receipt every few seconds, which does the work of heart-beats.
            Some(bridge) if bridge.is_retired_pull() => Duration::ZERO,
            Some(_) => BRIDGE_HEARTBEAT,
        }
    }

    /// Runs one connection until it ends. `has_failed` says that the last one failed. `since` is when this
    /// connector started: a retired topic's messages up to then count as its backlog.
    async fn run_connection(
        &self,
        LoggedIn { mut transport, codec, connected }: LoggedIn,
        has_failed: bool,
        since: Timestamp,
        context: &Context,
    ) -> Ending {
        let connection = context.engine.connect(self.peer());
        let heartbeat = Heartbeat::new(connected.heartbeats, false);
        let ending = match &self.bridge {
            Some(bridge) => {
                // A retired topic has no probation, since its connection does not restart after one.
                let is_on_probation = has_failed && !bridge.is_retired_pull();
                let zone = context.zone.clone();
                let handler =
                    BridgeHandler::new(bridge, connection.id, zone, connected, is_on_probation, engine::now);
                handler.start(&codec, &mut transport.output);
                connection.submit(bridge.subscribe_requests(is_on_probation), 0);
                let mut session = StompSession::new(codec, handler);
                if bridge.is_retired_pull() {
                    let pulled =
                        pull_backlog(&mut transport, connection, BacklogSession::new(session, since)).await;
                    pulled.map_or_else(|error| Ending::Failed(format!("{error:#}")), |()| Ending::Finished)
                } else {
                    driver::run(&mut transport, connection, &mut session, heartbeat, context).await;
                    session.handler.into_failure().map_or(Ending::Restart, Ending::Failed)
                }
            }
            None => {
                let mut session = LinkSession::new(context.limits);
                driver::run(&mut transport, connection, &mut session, heartbeat, context).await;
                Ending::Failed(session.into_failure().unwrap_or("the connection was lost".into()))
            }
        };
        // Close in the background, since a peer that has fallen silent would hold up the next attempt.
        let stopping = context.stopping.clone();
        context.connections.spawn(async move { transport.close(&stopping).await });
        ending
    }
}
