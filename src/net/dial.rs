//! Keeps each link and bridge of the configuration connected.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use itertools::Itertools;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, warn, warn_span};

use super::bridge::{Bridge, BridgeDialect, Direction};
use super::heartbeat::Heartbeat;
use super::link::{self, LinkDialect};
use super::{Context, KEEPALIVE, Socket, Wire, retire, session};
use crate::engine;
use crate::model::{Kind, Peer, Remote, Request, Timestamp};
use crate::protocol::stomp::{Command, DecodeError, Fields, Frame, LINK, Translator, Welcome, reason_of};
use crate::tls::{self, Identity};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A connection that lasts this long was not refused, so the pauses start again from the first.
const SETTLED: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
/// An end that is silent for three beats is given up.
const LINK_BEAT: Duration = Duration::from_secs(2);
/// Other brokers give up sooner, and pause for longer.
const BRIDGE_BEAT: Duration = Duration::from_secs(10);

/// A `[[link]]`, or one destination of a `[[bridge]]`. Not `Debug`, so that the password cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Call {
    /// As the configuration has it.
    pub url: Arc<str>,
    pub remote: Arc<Remote>,
    /// They are tried in turn.
    pub hosts: Vec<(String, u16)>,
    pub virtual_host: String,
    pub login: Option<(String, String)>,
    pub tls: Option<CallTls>,
    /// `None` for a link.
    pub bridge: Option<Bridge>,
}

#[derive(Clone, PartialEq)]
pub struct CallTls {
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
}

/// The calls under way. Dropping it ends them.
pub struct Calls {
    context: Arc<Context>,
    running: Vec<(Call, AbortOnDropHandle<()>)>,
    /// The latest call of each bridge that there has been. A topic's backlog crosses with its settings,
    /// also when the whole `[[bridge]]` has been removed.
    bridges: Vec<Call>,
    retiring: Option<AbortOnDropHandle<()>>,
}

/// How a connection to the other broker has ended.
enum Ending {
    /// Its work is done for good.
    Finished,
    /// Only to start again at full speed.
    Restart,
    Failed(String),
}

impl Calls {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, running: Vec::new(), bridges: Vec::new(), retiring: None }
    }

    /// Those that have not changed stay connected.
    pub fn keep_to(&mut self, calls: &[Call]) {
        self.retiring = None;
        self.running.retain(|(call, _)| calls.contains(call));
        for call in calls {
            if self.running.iter().all(|(running, _)| running != call) {
                // A pushed topic has to be collected before the other broker can be reached.
                if let Some(bridge) = call.bridge.as_ref().filter(|it| it.destination.kind == Kind::Topic) {
                    let request = Request { action: bridge.register(), receipt: None };
                    self.context.engine.connect(call.peer()).submit(vec![request], 0);
                }
                let task = call.clone().keep_up(self.context.clone());
                let task = self.spawn(task.instrument(warn_span!("remote", url = %call.remote.url)));
                self.running.push((call.clone(), task));
            }
        }
        let bridges = calls.iter().filter(|call| call.bridge.is_some()).chain(&self.bridges);
        let bridges = bridges.unique_by(|call| (&call.url, call.bridge.as_ref().map(|it| &it.client_id)));
        self.bridges = bridges.cloned().collect();
        let retiring = retire::unlisted_topics(calls.to_vec(), self.bridges.clone(), self.context.clone());
        self.retiring = Some(self.spawn(retiring));
    }

    fn spawn(&self, task: impl Future + Send + 'static) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(self.context.connections.spawn(async { _ = task.await }))
    }
}

impl Call {
    /// Reads the files.
    pub fn connector(&self) -> Result<Option<TlsConnector>, tls::Error> {
        self.tls.as_ref().map(|tls| tls::connector(tls.ca.as_deref(), tls.identity.as_ref())).transpose()
    }

    /// The call for one destination, with this one's address and login.
    pub fn for_bridge(&self, bridge: Bridge) -> Self {
        let remote = Remote {
            protocol: self.remote.protocol,
            url: bridge.name_at(&self.url).into(),
            rights: self.remote.rights.clone(),
            pushed: (bridge.direction == Direction::Push).then(|| bridge.subscription_here(None)),
        };
        Self { remote: remote.into(), bridge: Some(bridge), ..self.clone() }
    }

    /// A bridge's user is its URL. That is stored with its durable subscriptions, and so tells after a
    /// restart which broker the backlog of an unlisted topic is for.
    fn peer(&self) -> Peer {
        let user = self.bridge.as_ref().map(|_| self.url.clone());
        Peer { protocol: self.remote.protocol, remote: Some(self.remote.clone()), user, ..Peer::default() }
    }

    /// Connects again and again. Returns true when there is nothing left to do, and false when the broker stops.
    pub(super) async fn keep_up(self, context: Arc<Context>) -> bool {
        let since = engine::now();
        let (mut pause, mut last_reason, mut has_failed) = (FIRST_PAUSE, String::new(), false);
        while let Some(answer) = context.stopping.run_until_cancelled(self.reach_any(&context)).await {
            let began = Instant::now();
            let ending = match answer {
                Ok((wire, welcome)) => {
                    info!(after = Some(&*last_reason).filter(|reason| !reason.is_empty()), "connected");
                    let ending = self.converse(wire, welcome, has_failed, since, &context).await;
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
            if began.elapsed() >= SETTLED {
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

    async fn reach_any(&self, context: &Context) -> Result<(Wire<Socket>, Welcome), String> {
        let mut reasons = Vec::new();
        for (host, port) in &self.hosts {
            match timeout(PATIENCE, self.reach(host, *port, context)).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => reasons.push(format!("{error:#}")),
                Err(_) => {
                    reasons.push(format!("{host} gave no answer in {}", humantime::format_duration(PATIENCE)))
                }
            }
        }
        Err(reasons.join("; "))
    }

    async fn reach(
        &self,
        host: &str,
        port: u16,
        context: &Context,
    ) -> anyhow::Result<(Wire<Socket>, Welcome)> {
        let socket =
            TcpStream::connect((host, port)).await.with_context(|| format!("cannot reach {host}"))?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        let socket: Socket = match self.connector()? {
            Some(tls) => {
                let handshake = tls.connect(host.to_owned().try_into()?, socket).await;
                Box::new(handshake.map_err(tls::with_advice).context("TLS failed")?)
            }
            None => Box::new(socket),
        };
        let mut wire = Wire::new(socket, context.limits);
        wire.push(&self.connect_frame());
        wire.flush().await?;
        let answer = wire.read_frame().await.map_err(|error| match error {
            DecodeError::Refused(error, _) => anyhow!("{host} does not speak STOMP: {}", error.message),
            DecodeError::Io(error) => anyhow!("{host} closed the connection: {error}"),
        })?;
        if answer.command != Command::Connected {
            bail!(reason_of(Fields::new(&answer.headers)));
        }
        let welcome = Welcome::parse(&answer, self.beat())
            .context("the other broker speaks neither STOMP 1.1 nor 1.2")?;
        ensure!(welcome.is_link || self.bridge.is_some(), "the other broker has no links; use a [[bridge]]");
        wire.codec.log_in(welcome.version);
        Ok((wire, welcome))
    }

    fn beat(&self) -> Duration {
        match &self.bridge {
            None => LINK_BEAT,
            // It asks for a receipt every few seconds, which shows as much.
            Some(bridge) if bridge.is_retired_pull() => Duration::ZERO,
            Some(_) => BRIDGE_BEAT,
        }
    }

    fn connect_frame(&self) -> Frame {
        let mut frame = Frame::new(Command::Connect)
            .with("accept-version", "1.1,1.2")
            .with("host", &self.virtual_host)
            .with("heart-beat", &format!("{0},{0}", self.beat().as_millis()));
        if let Some((user, password)) = &self.login {
            frame = frame.with("login", user).with("passcode", password);
        }
        match &self.bridge {
            None => frame.with(LINK.0, LINK.1),
            Some(bridge) => {
                bridge.client_id_there().iter().fold(frame, |frame, id| frame.with("client-id", id))
            }
        }
    }

    /// Works one connection until it ends. `since` is when the call began.
    async fn converse(
        &self,
        mut wire: Wire<Socket>,
        welcome: Welcome,
        has_failed: bool,
        since: Timestamp,
        context: &Context,
    ) -> Ending {
        let line = context.engine.connect(self.peer());
        let heartbeat = Heartbeat::new(welcome.own_beat, welcome.their_beat, false);
        let ending = match &self.bridge {
            Some(bridge) => {
                // A retired topic has no careful start, since its connection does not start again.
                let has_failed = has_failed && !bridge.is_retired_pull();
                bridge.subscribe_frame(has_failed).iter().for_each(|frame| wire.push(frame));
                line.submit(bridge.subscribe_requests(has_failed), 0);
                let translator = Translator {
                    connection: line.id,
                    client_id: None,
                    max_rate: None,
                    zone: context.zone.clone(),
                };
                let delete = bridge.delete_frames(&welcome, retire::RECEIPT);
                let dialect = BridgeDialect::new(bridge, translator, welcome, has_failed);
                if bridge.is_retired_pull() {
                    let pulled = retire::pull_backlog(&mut wire, line, dialect, since, &delete).await;
                    pulled.map_or_else(|error| Ending::Failed(format!("{error:#}")), |()| Ending::Finished)
                } else {
                    let dialect = session::run(&mut wire, line, dialect, heartbeat, context).await;
                    dialect.into_failure().map_or(Ending::Restart, Ending::Failed)
                }
            }
            None => {
                wire.codec.raise_body_limit(link::OVERHEAD);
                let dialect = session::run(&mut wire, line, LinkDialect::default(), heartbeat, context).await;
                Ending::Failed(dialect.failure.unwrap_or("the connection was lost".into()))
            }
        };
        // An end that has fallen silent would hold up the next attempt.
        let stopping = context.stopping.clone();
        context.connections.spawn(async move { wire.close(&stopping).await });
        ending
    }
}
