//! Accepts and dials connections, with or without TLS, and speaks STOMP over any byte stream.

mod bridge;
mod dial;
mod dialect;
mod health;
mod heartbeat;
mod link;
mod login;
mod output;
mod permits;
mod retire;
mod session;
pub mod websocket;
mod wire;

use std::net::SocketAddr;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, debug, warn, warn_span};

pub use self::bridge::{Bridge, Direction};
pub use self::dial::{Call, CallTls, Calls};
#[cfg(any(test, fuzzing))]
pub use self::dialect::Dialect;
pub use self::health::{check_health, check_standby};
use self::heartbeat::Heartbeat;
pub use self::link::LinkDialect;
pub(crate) use self::permits::ConnectionPermits;
use self::permits::{ConnectionPermit, OVERFLOW_TIMEOUT};
pub(crate) use self::wire::{Stream, Wire, out_of_patience};
use crate::auth::Users;
use crate::engine::Handle;
use crate::model::{Limits, Protocol, Zone};
use crate::tls;

/// Many clients never send heart-beats. This finds the ones whose machine has gone.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// An `accept` that fails, for want of file descriptors say, would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What every connection shares.
pub(crate) struct Context {
    pub engine: Handle,
    pub access: RwLock<Arc<Access>>,
    pub limits: Limits,
    pub permits: ConnectionPermits,
    pub zone: Zone,
    pub stopping: CancellationToken,
    pub connections: TaskTracker,
}

/// Who is let in. A reload replaces it.
pub(crate) struct Access {
    pub users: Users,
    pub tls: Option<TlsAcceptor>,
    pub allowed_origins: Vec<String>,
}

impl Context {
    pub fn access(&self) -> Arc<Access> {
        self.access.read().expect("nothing panics with the lock").clone()
    }
}

/// What is known of a client before it has said anything.
#[derive(Clone)]
pub(crate) struct Caller {
    pub address: SocketAddr,
    pub came_to_loopback: bool,
    /// The common name of its verified certificate.
    pub certificate: Option<Arc<str>>,
    /// Shared, since a WebSocket outlives the HTTP connection that it began as.
    pub permit: Arc<ConnectionPermit>,
}

pub(crate) type Socket = Box<dyn Stream + Send + Unpin>;

/// Calls `serve` for each connection, until the broker stops.
pub(crate) async fn listen<F: Future<Output = ()> + Send>(
    listener: Arc<TcpListener>,
    is_secure: bool,
    context: Arc<Context>,
    serve: impl Fn(Socket, Caller, Arc<Context>) -> F + Clone + Send + 'static,
) {
    while let Some(accepted) = context.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, peer)) => {
                let permit = context.permits.take().await;
                let (shared, serve, is_seated) = (context.clone(), serve.clone(), permit.error.is_none());
                let connection = async move {
                    let greeting = Box::pin(greet(socket, peer, permit, is_secure, &shared));
                    if let Some((socket, caller)) = greeting.await {
                        serve(socket, caller, shared).await;
                    }
                };
                let connection = connection.instrument(warn_span!("client", %peer));
                if is_seated {
                    context.connections.spawn(connection);
                } else {
                    context.connections.spawn(tokio::time::timeout(OVERFLOW_TIMEOUT, connection));
                }
            }
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn greet(
    socket: TcpStream,
    address: SocketAddr,
    permit: ConnectionPermit,
    is_secure: bool,
    context: &Context,
) -> Option<(Socket, Caller)> {
    if let Err(error) =
        socket.set_nodelay(true).and_then(|()| SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE))
    {
        debug!(%error, "cannot set socket options");
    }
    let came_to_loopback = socket.local_addr().ok()?.ip().to_canonical().is_loopback();
    let caller = Caller { address, came_to_loopback, certificate: None, permit: permit.into() };
    if !is_secure {
        return Some((Box::new(socket), caller));
    }
    let handshake =
        tokio::time::timeout(context.limits.connect_time, context.access().tls.as_ref()?.accept(socket));
    let stream = context.stopping.run_until_cancelled(handshake).await?.ok()?;
    let stream = stream
        .map_err(tls::with_advice)
        .inspect_err(|error| warn!(%error, "refused a TLS connection"))
        .ok()?;
    let certificate = tls::client_name(stream.get_ref().1);
    Some((Box::new(stream), Caller { certificate, ..caller }))
}

pub(crate) async fn serve_stomp(socket: Socket, caller: Caller, context: Arc<Context>) {
    speak_stomp(Wire::new(socket, context.limits), Protocol::Stomp, &caller, &context).await;
}

async fn speak_stomp<S: Stream>(mut wire: Wire<S>, protocol: Protocol, caller: &Caller, context: &Context) {
    if let Some((hello, peer)) = Box::pin(login::log_in(&mut wire, protocol, caller, context)).await {
        let (line, is_link) = (context.engine.connect(peer), hello.is_link);
        debug!(login = hello.login, session = %line.id.0, "connected");
        wire.codec.log_in(hello.version);
        wire.push(&hello.connected(line.id));
        let heartbeat = Heartbeat::new(hello.server_beat, hello.client_beat, wire.has_pings());
        let translator = hello.into_translator(line.id, context.zone.clone());
        if is_link {
            wire.codec.raise_body_limit(link::OVERHEAD);
            Box::pin(session::run(&mut wire, line, LinkDialect::default(), heartbeat, context)).await;
        } else {
            session::run(&mut wire, line, translator, heartbeat, context).await;
        }
    }
    Box::pin(wire.close(&context.stopping)).await;
}
